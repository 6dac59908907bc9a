//! `todo`: the session's list of steps.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_store::Todo;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

const MAX_ITEMS: usize = 100;

pub(super) struct TodoTool(ToolSpec);

#[derive(Deserialize)]
struct Args {
    #[serde(default)]
    action: Action,
    text: Option<String>,
    index: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Add,
    #[default]
    List,
    Complete,
    Clear,
}

pub(super) fn tool() -> TodoTool {
    let parameters = json!({
        "action": {"type": "string", "enum": ["add", "list", "complete", "clear"], "default": "list"},
        "text": {"type": "string", "maxLength": 400, "description": "The step to add."},
        "index": {"type": "integer", "minimum": 0, "description": "The number of the step to complete, as listed."},
    });
    let description =
        "Keep track of the steps of a longer job. The list lasts for the session, and every call returns it.";
    TodoTool(
        ToolSpec::new("todo", description, Schema::object(parameters, &[])).labelled(Labels::trusted(Effect::Read)),
    )
}

#[async_trait]
impl Tool for TodoTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        let summary = match args.action {
            Action::Add => format!("Add a step: {}", args.text.as_deref().unwrap_or_default()),
            Action::Complete => format!("Complete step {}", args.index.unwrap_or_default()),
            Action::List => "List the steps".to_owned(),
            Action::Clear => "Clear the steps".to_owned(),
        };
        let session = cx.session_id.to_owned();
        Ok(Prepared::new(Needs::new(summary), async move {
            if args.action == Action::List {
                return Ok(listing(&cx.store.read(|view| view.todos(&session)).map_err(ToolError::failed)?));
            }
            // One transaction, since parallel slots may call this at once.
            let change = cx.store.write(move |tx| {
                let changed = args.apply(tx.todos(&session)?);
                if let Ok(todos) = &changed {
                    tx.set_todos(&session, todos.clone())?;
                }
                Ok(changed)
            });
            Ok(listing(&change.await.map_err(ToolError::failed)??))
        }))
    }
}

impl Args {
    fn apply(&self, mut todos: Vec<Todo>) -> Result<Vec<Todo>, ToolError> {
        match self.action {
            Action::Add if todos.len() >= MAX_ITEMS => {
                return Err(ToolError::Invalid(format!("The list holds at most {MAX_ITEMS} steps. Clear it first.")));
            }
            Action::Add => {
                let text = self.text.as_deref().map(str::trim).filter(|text| !text.is_empty());
                todos.push(Todo {
                    text: text.ok_or_else(|| ToolError::invalid("add needs a text."))?.to_owned(),
                    done: false,
                });
            }
            Action::Complete => {
                let count = todos.len();
                let step = self.index.and_then(|number| todos.get_mut(number.checked_sub(1)?));
                step.ok_or_else(|| {
                    ToolError::Invalid(format!("complete needs the index of one of the {count} steps, counted from 1."))
                })?
                .done = true;
            }
            Action::Clear => todos.clear(),
            Action::List => {}
        }
        Ok(todos)
    }
}

fn listing(todos: &[Todo]) -> ToolResult {
    let line =
        |(todo, number): (&Todo, usize)| format!("{number}. [{}] {}", if todo.done { 'x' } else { ' ' }, todo.text);
    let lines: Vec<String> = todos.iter().zip(1..).map(line).collect();
    let content = if lines.is_empty() { "The list is empty.".to_owned() } else { lines.join("\n") };
    ToolResult::text(content).with_data(json!({"todos": todos}))
}
