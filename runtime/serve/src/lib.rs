//! A core served to other programs: its tools over MCP, and its conversations over ACP.

pub mod acp;
pub mod mcp;
