//! The sets of built-in tools that a core can choose.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Toolset {
    /// Files, the terminal, the web, skills, and the tools that keep a task on course.
    Coding,
    /// Child agents, background tasks, and changes to the core itself.
    DemiurgeControl,
    /// Managing schedules.
    Schedule,
    /// Running Python in the sandbox.
    Python,
    /// Sending files to the user, and the time of day.
    Conversation,
}

impl Toolset {
    pub const ALL: [Self; 5] = [Self::Coding, Self::DemiurgeControl, Self::Schedule, Self::Python, Self::Conversation];

    pub fn tools(self) -> &'static [&'static str] {
        match self {
            Self::Coding => &[
                "read_file",
                "write_file",
                "patch",
                "search_files",
                "terminal",
                "web_extract",
                "skills_list",
                "skill_view",
                "skill_manage",
                "todo",
                "clarify",
                "session_search",
            ],
            Self::DemiurgeControl => &[
                "tools_list",
                "task_list",
                "delegate_task",
                "task_status",
                "task_control",
                "yield_until",
                "evolve_core",
                "rollback_core",
            ],
            Self::Schedule => &["schedule_manage"],
            Self::Python => &["run_python"],
            Self::Conversation => &["send_file", "current_time"],
        }
    }

    /// The set that holds the built-in tool of this name.
    pub fn of(tool: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|set| set.tools().contains(&tool))
    }

    /// The set that keeps this name from a core's own tools. Many cores have their own `send_file` or `current_time`, so
    /// those two give way instead.
    pub fn reserving(tool: &str) -> Option<Self> {
        Self::of(tool).filter(|set| *set != Self::Conversation)
    }
}

impl fmt::Display for Toolset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
