//! Watching turns as they are recorded. Telemetry is made from this, so it says what the trace says.

use std::sync::Arc;

use crate::{Event, Message, Turn};

/// Hears of each turn that begins in this process. See [`crate::Store::observe`].
pub trait Observer: Send + Sync {
    /// Gives what is to hear of the rest of the turn, if anything is.
    fn began(self: Arc<Self>, turn: &Turn) -> Option<Box<dyn TurnObserver>>;
}

/// Both methods are called in the turn's own task, and so must never wait.
pub trait TurnObserver: Send + Sync {
    /// Something has just ended. That of a parallel slot may come after the turn's own end.
    fn event(&self, event: &Event);

    /// The turn has ended with this record, and these messages. Nothing has been delivered of a final reply yet.
    fn ended(&self, turn: &Turn, messages: &[Message]);
}
