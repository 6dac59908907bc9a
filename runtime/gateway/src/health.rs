//! What the health route says. It is served without a token, so it gives states and counts, never causes.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelState {
    Starting,
    Up,
    Failing,
}

#[derive(Clone, Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub stopping: bool,
    /// Whether a message could not be stored, and no write has succeeded since.
    pub store_failing: bool,
    pub channels: BTreeMap<String, ChannelState>,
    pub schedules: usize,
    /// Messages that are accepted and not yet answered.
    pub inbox: usize,
    /// Messages that are not yet sent.
    pub outbox: usize,
}

#[derive(Default)]
pub struct Health(Mutex<Report>);

impl Health {
    pub fn update<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut self.0.lock())
    }

    /// Answers with the state that the channel had before.
    pub fn set(&self, channel: &str, state: ChannelState) -> Option<ChannelState> {
        self.update(|report| report.channels.insert(channel.to_owned(), state))
    }

    pub fn report(&self) -> Report {
        let report = self.0.lock().clone();
        let channels_up = report.channels.values().all(|state| *state == ChannelState::Up);
        Report { ok: channels_up && !report.stopping && !report.store_failing, ..report }
    }
}
