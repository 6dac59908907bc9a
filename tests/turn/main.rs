//! One turn through bootstrap, input and output slots: what it sends, keeps and delivers.

mod attachments;
mod examples;
mod failures;
mod fallbacks;
mod history;
mod lanes;
mod long_conversations;
mod model_calls;
mod prompt;
mod replies;
mod sdks;
mod senders;
mod summaries;
mod tool_results;
