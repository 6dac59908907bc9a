//! A reminder that has come due: what its turn is told, and what its sender is told if it is late or fails.

use demiurge_agent::{Cause, Marks, TurnRequest};
use demiurge_store::Reminder;
use demiurge_surface::Zone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::message::entries;

/// A running gateway's reminder may wait this long for its conversation before it counts as late.
const ON_TIME: SignedDuration = SignedDuration::from_mins(2);

/// It is stored with its message in the inbox, so a field may only be added.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fired {
    id: String,
    due: Timestamp,
    marks: Marks,
}

impl Fired {
    /// With the text of its turn. That starts with our words, so no prompt can pass for a command or an approval.
    pub fn of(reminder: &Reminder) -> (Self, String) {
        let Reminder { id, due, marks, prompt, .. } = reminder.clone();
        let text = format!(
            "[The reminder `{id}`, which you set for this user, is due. They did not write this message and cannot \
             see it. Do what it says now, without setting it again. Your reply is sent to them.]\n\n{prompt}"
        );
        (Self { id, due, marks }, text)
    }

    /// Makes `request`, which has its sender, this reminder's. It gives the notice for that sender if the reminder is late.
    pub fn shape(&self, request: &mut TurnRequest, zone: &Zone, gateway_started: Timestamp) -> Option<String> {
        (request.cause, request.is_typed, request.marks) = (Cause::Schedule, false, self.marks.clone());
        // They may have been one when they set it.
        if !request.sender.operator {
            let source = format!("a reminder of {}, who is not an operator", request.sender.key());
            request.marks.add(&Marks::untrusted(&source));
        }
        request.metadata.extend(entries(json!({"trigger": "schedule", "schedule_id": self.id, "due_at": self.due})));
        let now = Timestamp::now();
        if self.due >= gateway_started && now.duration_since(self.due) < ON_TIME {
            return None;
        }
        let notice = format!("This reminder is late: it was due on {}.", zone.in_words(self.due));
        request.speaker = format!("[{notice} It is now {}.]", zone.in_words(now));
        Some(notice)
    }

    /// The prompt is left out, since the model's words reach a user through the output slots alone.
    pub fn apology(&self) -> String {
        format!("Your reminder `{}` is due, but I could not work on it.", self.id)
    }
}
