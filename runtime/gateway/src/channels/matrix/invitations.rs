//! Joining rooms, beside the sync: a join can take minutes, and fails for as long as the inviter's server is down.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use serde_json::json;
use tokio::task::JoinSet;

use super::Matrix;
use crate::api;
use crate::backoff::Backoff;
use crate::channel::ChannelError;
use crate::inbox::Inbox;

const TRIED_FOR: SignedDuration = SignedDuration::from_hours(72);

/// Who invited the bot and when, by room.
type Open = BTreeMap<String, (String, Timestamp)>;

/// The invitations that are being taken up. They are stored, since a sync shows each only once.
pub struct Invitations {
    matrix: Arc<Matrix>,
    inbox: Inbox,
    open: Open,
    stored: Open,
    /// Each task returns the id of its room.
    joins: JoinSet<String>,
}

impl Invitations {
    pub fn resume(matrix: &Arc<Matrix>, inbox: &Inbox) -> demiurge_store::Result<Self> {
        let stored: Open = inbox.pending()?;
        let (matrix, inbox) = (matrix.clone(), inbox.clone());
        let mut invitations = Self { matrix, inbox, open: Open::new(), stored: stored.clone(), joins: JoinSet::new() };
        for (room, (inviter, invited)) in stored {
            invitations.consider(room, inviter, invited);
        }
        Ok(invitations)
    }

    pub fn consider(&mut self, room: String, inviter: String, invited: Timestamp) {
        self.forget_ended();
        if !self.matrix.admits(&room, &inviter) {
            self.inbox.log_ignored(&format!("an invitation from {inviter} to {room}"));
        } else if !self.open.contains_key(&room) {
            self.open.insert(room.clone(), (inviter, invited));
            self.joins.spawn(join(self.matrix.clone(), room, invited));
        }
    }

    /// To be called before the cursor moves past the invitations.
    pub async fn save(&mut self) -> demiurge_store::Result<()> {
        self.forget_ended();
        if self.open != self.stored {
            self.inbox.keep_pending(&self.open).await?;
            self.stored = self.open.clone();
        }
        Ok(())
    }

    fn forget_ended(&mut self) {
        while let Some(Ok(room)) = self.joins.try_join_next() {
            self.open.remove(&room);
        }
    }
}

async fn join(matrix: Arc<Matrix>, room: String, invited: Timestamp) -> String {
    let mut backoff = Backoff::default();
    loop {
        let request = matrix.request(Method::POST, "client/v3", &["rooms", &room, "join"]).json(&json!({}));
        let Err(error) = api::bytes(request).await else { return room };
        if matches!(error, ChannelError::Refused(_)) || Timestamp::now() > invited + TRIED_FOR {
            tracing::warn!("cannot join the Matrix room {room}: {error}");
            return room;
        }
        let pause = backoff.after(&error);
        if backoff.failures().is_power_of_two() {
            tracing::warn!("cannot join the Matrix room {room} yet: {error}");
        }
        tokio::time::sleep(pause).await;
    }
}
