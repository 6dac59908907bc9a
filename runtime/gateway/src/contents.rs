//! Fetching all that a message holds, when its turn starts. What cannot be had is named to the model instead.

use base64::Engine;
use demiurge_agent::{Attachment, AttachmentContent};
use demiurge_surface::policy::cite_limit;
use tokio_util::sync::CancellationToken;

use crate::backoff::retrying;
use crate::channel::ChannelError;
use crate::context;
use crate::message::{FileSource, InboundFile};
use crate::outbox::Replies;
use crate::records::Received;

/// The parts of a turn's request that a message fills.
pub struct Contents {
    pub text: String,
    /// Whether `text` is the sender's own words, and not what they quoted or forwarded.
    pub is_typed: bool,
    pub speaker: String,
    pub context: String,
    pub attachments: Vec<Attachment>,
}

/// `is_first` says that the sender has no session in this place yet.
pub async fn gather(received: &Received, replies: &Replies, cancel: &CancellationToken, is_first: bool) -> Contents {
    let Received { channel, message, context, .. } = received;
    let (mut speaker, mut notes, mut quoted_files) = (None, Vec::new(), Vec::new());
    if let Some(ready) = replies.outbox.channels.get(channel) {
        if context.in_group {
            speaker = ready.channel.speaker(message).await.map(|who| format!("[In a group, from {who}]"));
        }
        if let Some(earlier) = context.replies_to.as_ref().filter(|earlier| is_first || !earlier.starts_thread) {
            match ready.channel.quoted(&message.route, &earlier.id).await {
                Ok(quoted) => {
                    let (note, pictures) = quoted.replied_to();
                    notes.push(note);
                    quoted_files = pictures;
                }
                Err(error) => {
                    tracing::warn!("{channel}: cannot fetch the message that {} replied to: {error}", message.sender);
                    notes.push(earlier.unfetched(&error.to_string()));
                }
            }
        }
    }
    notes.extend_from_slice(&context.notes);

    let mut attachments = Vec::new();
    for file in message.files.iter().chain(&quoted_files) {
        let cause = match cancel.run_until_cancelled(attachment(replies, file)).await {
            Some(Ok(attachment)) => {
                attachments.push(attachment);
                continue;
            }
            Some(Err(cause)) => {
                let notice = format!("I could not get {}: {cause}", context::name(&file.name));
                replies.notify(notice);
                cause.to_string()
            }
            None => "the turn was stopped".into(),
        };
        notes.push(format!(
            "[The file {} could not be received: {}]",
            context::name(&file.name),
            context::name(&cause)
        ));
    }

    let has_nothing_else = message.text.is_empty() && attachments.is_empty();
    if has_nothing_else && notes.is_empty() {
        notes.push("[The message calls on you, and says nothing more]".into());
    }
    let (speaker, context) = (speaker.unwrap_or_default(), notes.join("\n"));
    // Slots count on a message having text or a file.
    if has_nothing_else {
        let text = [speaker, context].join("\n").trim().to_owned();
        return Contents { text, is_typed: false, speaker: String::new(), context: String::new(), attachments };
    }
    Contents { text: message.text.clone(), is_typed: true, speaker, context, attachments }
}

async fn attachment(replies: &Replies, file: &InboundFile) -> Result<Attachment, ChannelError> {
    let bytes = match &file.source {
        FileSource::Base64(text) => base64::engine::general_purpose::STANDARD
            .decode(text)
            .map_err(|error| ChannelError::Refused(error.to_string()))?,
        FileSource::Remote(locator) => {
            let ready = replies.outbox.channels.get(&replies.channel).ok_or(ChannelError::NotSetUp)?;
            retrying(|| ready.channel.download(locator)).await?
        }
    };
    // Checked here so that only the file is refused. The turn would refuse the whole message.
    let limit = replies.outbox.hub.runtime.config().limits.artifact;
    if bytes.len() > limit.bytes() {
        return Err(ChannelError::Refused(format!("it is larger than {limit} ({})", cite_limit("artifact"))));
    }
    let (filename, media_type, details) = (file.name.clone(), file.media_type.clone(), file.details.clone());
    Ok(Attachment { filename, media_type, content: AttachmentContent::Bytes(bytes), details })
}
