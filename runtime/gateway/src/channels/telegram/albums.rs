//! Waiting for the rest of an album. Telegram sends each part as a message, and does not say which is the last.

use std::time::{Duration, Instant};

use crate::context::Incoming;

/// While an update is unconfirmed, Telegram answers every poll at once.
pub const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// An album that has not grown for this long is whole.
const QUIET: Duration = Duration::from_millis(1500);
const MOST_PARTS: usize = 10;

/// The albums that may still grow. Their updates stay unconfirmed, so after a crash Telegram sends them again.
#[derive(Default)]
pub struct Albums(Vec<Album>);

struct Album {
    first_update: i64,
    grew: Instant,
    /// In a group, only the part with the caption names the bot.
    is_for_bot: bool,
    parts: Vec<Incoming>,
}

impl Albums {
    /// Takes in a message, and gives those that are ready. A sender's next message ends their album.
    pub fn pass(&mut self, update: i64, incoming: Incoming, is_for_bot: bool) -> Vec<Incoming> {
        let Incoming { message, context } = &incoming;
        let mut ready = self.release(|album| {
            let first = &album.parts[0];
            (&first.message.conversation, &first.message.sender) == (&message.conversation, &message.sender)
                && first.context.album != context.album
        });
        match self.0.iter_mut().find(|album| album.parts[0].context.album == context.album) {
            Some(album) => {
                album.grew = Instant::now();
                album.is_for_bot |= is_for_bot;
                album.parts.push(incoming);
            }
            None if context.album.is_some() => {
                self.0.push(Album { first_update: update, grew: Instant::now(), is_for_bot, parts: vec![incoming] });
            }
            None => ready.push(incoming),
        }
        ready
    }

    /// Gives the parts of the albums that are whole.
    pub fn complete(&mut self) -> Vec<Incoming> {
        self.release(|album| album.parts.len() >= MOST_PARTS || album.grew.elapsed() >= QUIET)
    }

    pub fn first_update(&self) -> Option<i64> {
        self.0.iter().map(|album| album.first_update).min()
    }

    fn release(&mut self, is_whole: impl Fn(&Album) -> bool) -> Vec<Incoming> {
        let whole = self.0.extract_if(.., |album| is_whole(album));
        whole.filter(|album| album.is_for_bot).flat_map(|album| album.parts).collect()
    }
}
