//! The list of channels, and making one from its settings.

mod callback;
pub(crate) mod email;
pub(crate) mod matrix;
mod mattermost;
pub(crate) mod openai;
mod setup;
pub(crate) mod slack;
pub(crate) mod telegram;
mod webhook;

use std::sync::Arc;

use demiurge_agent::Runtime;
use demiurge_egress::Secrets;
use demiurge_surface::channels::ChannelSettings;

pub use self::setup::Purpose;
use self::setup::{Setup, SetupError};
use crate::channel::{Channel, Ready};

/// Makes a channel without contacting its service.
pub fn open(
    name: &str,
    settings: &ChannelSettings,
    runtime: &Runtime,
    secrets: &Secrets,
    purpose: Purpose,
) -> Result<Ready, OpenError> {
    let channel = build(settings, &Setup::of(runtime, secrets, purpose))
        .map_err(|cause| OpenError { name: name.to_owned(), cause })?;
    Ok(Ready { channel, operators: settings.rules().operators(), receives: purpose == Purpose::ReceiveAndSend })
}

#[derive(Debug, thiserror::Error)]
#[error("channels.{name}: {cause}")]
pub struct OpenError {
    name: String,
    cause: SetupError,
}

fn build(settings: &ChannelSettings, setup: &Setup) -> Result<Arc<dyn Channel>, SetupError> {
    if let Some(cause) = settings.rules().missing().into_iter().next() {
        return Err(SetupError::Invalid(cause));
    }
    Ok(match settings {
        ChannelSettings::Telegram(settings) => Arc::new(telegram::Telegram::new(settings, setup)?),
        ChannelSettings::Webhook(settings) => Arc::new(webhook::Webhook::new(settings, setup)?),
        ChannelSettings::Slack(settings) => Arc::new(slack::Slack::new(settings, setup)?),
        ChannelSettings::Mattermost(settings) => Arc::new(mattermost::Mattermost::new(settings, setup)?),
        ChannelSettings::Matrix(settings) => Arc::new(matrix::Matrix::new(settings, setup)?),
        ChannelSettings::Email(settings) => Arc::new(email::Email::new(settings, setup)?),
        ChannelSettings::OpenAi(settings) => Arc::new(openai::OpenAi::new(settings, setup)?),
    })
}
