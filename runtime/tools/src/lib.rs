//! Tools: the [`Tool`] trait, the built-in tools, the confinement of native programs, and MCP.
//!
//! Nothing here decides whether a call may run. A tool says what a call [`Needs`], and the agent's gate checks it.

mod builtin;
mod files;
mod guard;
mod host;
pub mod html;
pub mod mcp;
pub mod media;
pub mod native;
mod result;
mod schema;
pub mod text;
mod tool;

pub use builtin::builtin;
pub use files::{FileEdit, journal};
pub use host::{
    Asker, CatalogEntry, Delegation, NewTask, Screen, Selection, TaskInfo, TaskKind, TaskOutcome, TaskStatus, TaskWork,
    TurnHost,
};
pub use result::{MAX_RESULT_CHARS, ToolError, ToolResult, for_display, for_model};
pub use schema::{Schema, arguments};
pub use tool::{Ask, Needs, Prepared, Preview, Rewrite, Tool, ToolContext, ToolSpec};

/// The parsers that nothing else outside this crate calls, for the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::guard::{Line, Verdict, judge};
}
