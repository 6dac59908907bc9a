//! What a turn did, in the shape that `run --json` prints.

use demiurge_ctx::{Delivery, Status};
use demiurge_grants::Phase;
use demiurge_store::Tokens;
use serde::Serialize;
use serde_json::Value;

#[derive(Debug, Clone, Default, Serialize)]
pub struct TurnReport {
    pub ok: bool,
    pub session_id: String,
    pub turn_id: String,
    /// The model's final text, whether or not an output slot sent it.
    pub response: String,
    /// What output slots put in `ctx.result`.
    pub result: Option<Value>,
    pub error: Option<String>,
    /// Everything that was shown to the user, in order.
    pub deliveries: Vec<Delivery>,
    pub slots: Vec<SlotReport>,
    /// The model's calls, in order.
    pub tool_calls: Vec<CallReport>,
    /// The tokens of the turn's steps, of any summary, and of what its slots and tools asked the model.
    pub usage: Tokens,
    #[serde(skip)]
    pub cancelled: bool,
    /// The turn ended on a question, or an approval was wanted and nobody could give it.
    #[serde(skip)]
    pub needs_user: bool,
    #[serde(skip)]
    pub cut_short: Option<CutShort>,
}

/// The limit that ended a turn before the model had finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CutShort {
    Tokens,
    Steps,
}

#[derive(Debug, Clone, Serialize)]
pub struct CallReport {
    pub name: String,
    /// What the model wrote, as a string if that is not JSON.
    pub arguments: Value,
    /// The audit's verdict, or `invalid` for a call that failed before the gate could give one.
    pub verdict: &'static str,
    pub is_error: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct SlotReport {
    pub id: String,
    pub phase: Phase,
    pub status: Status,
    /// A Python traceback of the author's frames.
    pub error: Option<String>,
    pub millis: f64,
}
