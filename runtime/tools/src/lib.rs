//! Built-in tools and MCP.
