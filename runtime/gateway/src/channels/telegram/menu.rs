//! The menu of commands that Telegram shows. It refuses the whole list for one entry that breaks its rules.

use demiurge_surface::Slash;
use serde_json::{Value, json};

const MOST_COMMANDS: usize = 100;
const LONGEST_NAME: usize = 32;
const SHORTEST_DESCRIPTION: usize = 3;
/// Telegram states no such limit, but bots report that it refuses a list of about 8 KB.
const MOST_BYTES: usize = 7000;

/// The parameters of `setMyCommands`, with as many of the commands as fit. The rest still work when they are typed.
pub fn parameters(commands: Vec<(String, String)>) -> Value {
    let entries = commands.into_iter().filter(|(name, _)| name.len() <= LONGEST_NAME).map(|(name, summary)| {
        let is_too_short = summary.chars().count() < SHORTEST_DESCRIPTION;
        let description = if is_too_short { format!("Run {name}") } else { summary };
        json!({"command": Slash::key(&name), "description": description})
    });
    let mut bytes = 0;
    let fitting = entries.take(MOST_COMMANDS).take_while(|entry| {
        bytes += entry.to_string().len() + 1;
        bytes <= MOST_BYTES
    });
    json!({"commands": fitting.collect::<Vec<_>>()})
}
