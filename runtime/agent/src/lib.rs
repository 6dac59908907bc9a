//! The turn: pipelines, prompt, tool loop, approvals, skills and children.
#![forbid(unsafe_code)]
