//! Background tasks. They are looked up by session, so that nobody reaches another's by its id.

pub use demiurge_grants::TaskStatus;
use demiurge_grants::flow::Marks;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Result, Store, Table, Tx, View, new_id};

/// By `(session, id)`.
pub(crate) const TASKS: Table<Task> = Table::new("tasks");

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: String,
    pub session: String,
    /// The turn that started it.
    pub turn: String,
    /// Such as `terminal` or `agent`.
    pub kind: String,
    /// The command or the goal.
    pub title: String,
    pub status: TaskStatus,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub result: Value,
    /// The session of the child agent that does the work.
    #[serde(default)]
    pub child_session: Option<String>,
    /// Whether the session has been told that it ended.
    #[serde(default)]
    pub notified: bool,
    /// The marks that come with its summary.
    #[serde(default = "Marks::unknown")]
    pub marks: Marks,
    /// See [`Store::process`].
    pub process: String,
}

impl Store {
    /// A task that starts now in this process, to be stored with [`Tx::put_task`].
    pub fn new_task(&self, session: &str, turn: &str, kind: &str, title: &str) -> Task {
        Task {
            id: new_id("task"),
            session: session.into(),
            turn: turn.into(),
            kind: kind.into(),
            title: title.into(),
            status: TaskStatus::Running,
            started: Timestamp::now(),
            finished: None,
            summary: String::new(),
            result: Value::Null,
            child_session: None,
            notified: false,
            marks: Marks::default(),
            process: self.process().into(),
        }
    }
}

impl View<'_> {
    pub fn task(&self, session: &str, id: &str) -> Result<Option<Task>> {
        self.get(TASKS, (session, id))?.map(|task| self.lost_if_orphaned(task)).transpose()
    }

    /// The session's tasks, oldest first.
    pub fn tasks(&self, session: &str) -> Result<Vec<Task>> {
        self.all(TASKS, session)?.into_iter().map(|task| self.lost_if_orphaned(task)).collect()
    }

    fn lost_if_orphaned(&self, mut task: Task) -> Result<Task> {
        if task.status == TaskStatus::Running && !self.is_locked(&task.process)? {
            task.status = TaskStatus::Lost;
        }
        Ok(task)
    }
}

impl Tx<'_> {
    pub fn put_task(&mut self, task: &Task) -> Result<()> {
        self.put(TASKS, (&task.session, &task.id), task)
    }
}
