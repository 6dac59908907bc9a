//! The built-in tools. Each is a module with a `tool()` function, and one line in the list below.

mod clarify;
mod current_time;
mod delegate_task;
mod patch;
mod read_file;
mod schedule_manage;
mod search_files;
mod send_file;
mod session_search;
mod skill_manage;
mod skill_view;
mod skills_list;
mod task_control;
mod task_list;
mod task_status;
mod terminal;
mod todo;
mod tools_list;
mod web_extract;
mod write_file;
mod yield_until;

use std::sync::{Arc, LazyLock};

use crate::Tool;

static TOOLS: LazyLock<Vec<Arc<dyn Tool>>> = LazyLock::new(|| {
    vec![
        Arc::new(clarify::tool()),
        Arc::new(current_time::tool()),
        Arc::new(delegate_task::tool()),
        Arc::new(patch::tool()),
        Arc::new(read_file::tool()),
        Arc::new(schedule_manage::tool()),
        Arc::new(search_files::tool()),
        Arc::new(send_file::tool()),
        Arc::new(session_search::tool()),
        Arc::new(skill_manage::tool()),
        Arc::new(skill_view::tool()),
        Arc::new(skills_list::tool()),
        Arc::new(task_control::tool()),
        Arc::new(task_list::tool()),
        Arc::new(task_status::tool()),
        Arc::new(terminal::tool()),
        Arc::new(todo::tool()),
        Arc::new(tools_list::tool()),
        Arc::new(web_extract::tool()),
        Arc::new(write_file::tool()),
        Arc::new(yield_until::tool()),
    ]
});

/// The built-in tool of this name. `evolve_core` and `rollback_core` run turns, so the agent crate has them.
pub fn builtin(name: &str) -> Option<Arc<dyn Tool>> {
    TOOLS.iter().find(|tool| tool.spec().name == name).cloned()
}
