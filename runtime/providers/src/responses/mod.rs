//! OpenAI's Responses protocol. The server stores nothing, so each request holds the whole conversation.

mod options;
pub(crate) mod reply;
mod request;

pub(crate) use request::Responses;
