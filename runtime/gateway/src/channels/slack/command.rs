//! Answering a slash command. It works in every conversation, but the bot can post only where it is a member.

use std::collections::HashMap;

use demiurge_agent::DeliveryKind;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use super::{Slack, text_message};
use crate::api;
use crate::channel::ChannelError;
use crate::message::{Outbound, Route};

/// Slack's limits for one `response_url`.
const MOST_USES: usize = 5;
const VALID_FOR: SignedDuration = SignedDuration::from_mins(30);
/// Notices may take only this many of those uses, so that some are left for the answer.
const MOST_NOTICES: usize = 2;

/// When each `response_url` ends, and how often it has been used. It is not stored: Slack refuses a used-up one.
#[derive(Default)]
pub struct Responses(Mutex<HashMap<String, (Timestamp, usize)>>);

impl Responses {
    fn uses(&self, address: &str) -> usize {
        self.0.lock().get(address).map_or(0, |(_, uses)| *uses)
    }

    fn count(&self, address: &str, ends: Timestamp) {
        let (mut all, now) = (self.0.lock(), Timestamp::now());
        all.retain(|_, (ends, _)| *ends > now);
        all.entry(address.to_owned()).or_insert((ends, 0)).1 += 1;
    }
}

/// Sends text by the first way that works: the `response_url`, the conversation, or a direct message to `user`.
pub async fn answer(slack: &Slack, message: &Outbound, user: &str, given: Timestamp) -> Result<(), ChannelError> {
    let allowed = match message.kind {
        DeliveryKind::Message => MOST_USES,
        DeliveryKind::Notice => MOST_NOTICES,
        DeliveryKind::Progress => 0,
    };
    let (ends, mut temporary) = (given + VALID_FOR, None);
    if let Some(address) = &message.route.callback
        && Timestamp::now() < ends
        && slack.responses.uses(address) < allowed
    {
        match respond(slack, address, &message.text).await {
            Ok(()) => {
                slack.responses.count(address, ends);
                return Ok(());
            }
            Err(ChannelError::Refused(cause)) => tracing::warn!("cannot use a Slack command's response_url: {cause}"),
            Err(error) => temporary = Some(error),
        }
    }
    match (slack.post(&message.route, &message.text).await, temporary) {
        (Err(ChannelError::Refused(_)), _) if message.kind == DeliveryKind::Progress => Ok(()),
        (Err(ChannelError::Refused(_)), Some(temporary)) => Err(temporary),
        (Err(ChannelError::Refused(_)), None) => slack.post(&Route::to(user), &message.text).await,
        (sent, _) => sent,
    }
}

/// The address is itself the credential: no error shows it, and it is sent no token.
async fn respond(slack: &Slack, address: &str, markdown: &str) -> Result<(), ChannelError> {
    let url = Url::parse(address).ok().filter(|url| slack.is_slacks(url));
    let url = url.ok_or_else(|| ChannelError::Refused("it does not lead to Slack".into()))?;
    let mut payload = text_message(markdown);
    payload["response_type"] = "in_channel".into();
    let response = api::send(slack.client.post(url).json(&payload)).await?;
    let answer: Value = serde_json::from_slice(&api::content(response).await?).unwrap_or_default();
    if answer["ok"] == false {
        return Err(ChannelError::Refused(format!("Slack answered {}", answer["error"].as_str().unwrap_or("no"))));
    }
    Ok(())
}
