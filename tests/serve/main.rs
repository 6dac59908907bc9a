//! Other programs as clients: the OpenAI API, MCP and ACP.

mod acp;
mod mcp;
mod mcp_http;
mod official;
mod openai;
mod openai_refusals;
