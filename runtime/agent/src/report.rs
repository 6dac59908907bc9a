//! What a turn did, in the shape that `run --json` prints.

use demiurge_ctx::{Delivery, Status};
use demiurge_grants::Phase;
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
    #[serde(skip)]
    pub cancelled: bool,
    /// The turn ended on a question, or an approval was wanted and nobody could give it.
    #[serde(skip)]
    pub needs_user: bool,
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
