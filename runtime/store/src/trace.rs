//! The trace of a turn: what ran, when, for how long, and what came of it.

use serde::{Deserialize, Serialize};

use crate::{Result, Table, Tokens, View};

/// By `(turn, number of the first event)`: one record for each commit, not for each event.
pub(crate) const EVENTS: Table<Vec<Event>> = Table::new("events");

/// A trace shows what happened; the whole of a long text is in the history.
const LONGEST_TEXT: usize = 16 << 10;
const MOST_FRAGMENTS: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Microseconds from the start of the turn to the start of this.
    pub at: u64,
    /// How many microseconds it took.
    pub micros: u64,
    pub what: Activity,
}

/// A `component` or `caller` is a path in the core, such as `agent/input/hint`, or `model`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Slot {
        component: String,
        /// `bootstrap`, `input` or `output`.
        phase: String,
        parallel: bool,
        /// `ok`, `failed`, `timeout` or `out_of_memory`.
        status: String,
        error: Option<String>,
        /// What it put in the prompt.
        prompt: Vec<Fragment>,
        /// What it printed.
        printed: String,
    },
    /// One step of the tool loop, or a request of the slot or tool `caller`, whose step is 0.
    Model {
        step: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        caller: Option<String>,
        provider: String,
        model: String,
        tokens: Tokens,
        error: Option<String>,
    },
    Tool {
        name: String,
        caller: String,
        arguments: String,
        result: String,
        is_error: bool,
    },
    Child {
        core: String,
        caller: String,
        session: String,
        turn: Option<String>,
        error: Option<String>,
    },
    /// `kind` is `message`, `progress` or `notice`.
    Delivery {
        component: String,
        kind: String,
        text: String,
    },
    /// [`crate::OpenTurn::audit`] adds these by itself.
    Denial {
        component: String,
        action: String,
        target: String,
    },
    /// Anything else that explains the turn, such as an approval or a history that was cut to fit.
    Note {
        text: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fragment {
    /// `system`, `user`, `bootstrap`, `skill` or `rewrite`.
    pub role: String,
    pub text: String,
}

impl Activity {
    pub(crate) fn clip(&mut self) {
        match self {
            Self::Slot { error, prompt, printed, .. } => {
                if prompt.len() > MOST_FRAGMENTS {
                    let text = format!("… and {} more", prompt.len() - MOST_FRAGMENTS);
                    prompt.truncate(MOST_FRAGMENTS + 1);
                    prompt[MOST_FRAGMENTS].text = text;
                }
                let fragments = prompt.iter_mut().map(|fragment| &mut fragment.text);
                fragments.chain(error).chain([printed]).for_each(clip);
            }
            Self::Model { error, .. } | Self::Child { error, .. } => error.iter_mut().for_each(clip),
            Self::Tool { name, arguments, result, .. } => [name, arguments, result].into_iter().for_each(clip),
            Self::Denial { action, target, .. } => [action, target].into_iter().for_each(clip),
            Self::Delivery { text, .. } | Self::Note { text } => clip(text),
        }
    }
}

pub(crate) fn clip(text: &mut String) {
    if text.len() > LONGEST_TEXT {
        let kept = text.floor_char_boundary(LONGEST_TEXT);
        *text = format!("{}… ({} more bytes)", &text[..kept], text.len() - kept);
    }
}

impl View<'_> {
    /// The turn's events, by the time they began.
    pub fn events(&self, turn: &str) -> Result<Vec<Event>> {
        let mut events: Vec<Event> = self.all(EVENTS, turn)?.into_iter().flatten().collect();
        events.sort_by_key(|event| event.at);
        Ok(events)
    }
}
