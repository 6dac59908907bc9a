//! Anthropic's Messages protocol.

mod reply;
mod request;

pub(crate) use request::Anthropic;
