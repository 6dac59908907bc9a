//! Whether a mail is to be answered, and what it says.

use mail_parser::{Message, MimeHeaders};
use serde_json::json;

use super::authenticity::vouches_for;
use crate::message::{FileSource, Inbound, InboundFile, Route, conversation_key, entries};

pub struct Screen {
    pub own_address: String,
    pub allowed: Vec<String>,
    pub authserv_id: Option<String>,
    pub trusts_from: bool,
}

impl Screen {
    /// The sender's address, or what the mail is instead. It needs the headers only.
    pub fn sender(&self, mail: &Message<'_>) -> Result<String, String> {
        let authors: Vec<_> = mail.from().into_iter().flat_map(|from| from.iter()).collect();
        let address = match (&authors[..], headers(mail, "from").count()) {
            ([author], 1) => author.address().unwrap_or_default().to_lowercase(),
            _ => return Err("a mail that does not name one author".into()),
        };
        if address == self.own_address || is_automatic(mail) {
            return Err(format!("an automatic mail from {address}"));
        }
        if !self.allowed.contains(&address) {
            return Err(address);
        }
        let domain = address.rsplit('@').next().unwrap_or_default();
        let is_proven = match &self.authserv_id {
            Some(server) => vouches_for(domain, server, headers(mail, "authentication-results")),
            None => self.trusts_from,
        };
        if is_proven { Ok(address) } else { Err(format!("a mail from {address} that passed neither DMARC nor DKIM")) }
    }
}

fn headers<'a>(mail: &'a Message<'_>, name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = mail.headers().iter().filter(move |header| header.name().eq_ignore_ascii_case(name));
    // A value that is not UTF-8 still counts as there, so that it cannot make way for one below it.
    named.map(|header| {
        let raw = mail.raw_message().get(header.offset_start as usize..header.offset_end as usize).unwrap_or_default();
        raw.utf8_chunks().next().map_or("", |chunk| chunk.valid().trim())
    })
}

/// Out-of-office replies, bounces and lists (RFC 3834): an answer to one could start a loop.
fn is_automatic(mail: &Message<'_>) -> bool {
    let has = |name, test: fn(&str) -> bool| headers(mail, name).any(|value| test(&value.to_ascii_lowercase()));
    has("auto-submitted", |value| value.split([';', ' ', '(']).next() != Some("no"))
        || has("precedence", |value| ["bulk", "junk", "list", "auto_reply"].contains(&value))
        || has("return-path", |value| value == "<>")
        || has("content-type", |value| value.starts_with("multipart/report"))
        || ["list-id", "x-autoreply", "x-autorespond"].into_iter().any(|name| has(name, |_| true))
}

/// Where the answer goes: always to the address that was checked, never to `Reply-To`.
pub fn route(mail: &Message<'_>, sender: &str) -> Route {
    let first = mail.references().as_text_list().and_then(|ids| ids.first()).map(|id| id.to_string());
    Route {
        thread: first,
        reply_to: mail.message_id().map(str::to_owned),
        title: mail.subject().map(str::to_owned),
        ..Route::to(sender)
    }
}

pub fn inbound(mail: &Message<'_>, sender: String) -> Option<Inbound> {
    let body = mail.body_text(0).unwrap_or_default().replace("\r\n", "\n");
    let own_words = if mail.in_reply_to().is_empty() { body.trim() } else { without_quote(&body) };
    let text = if own_words.is_empty() { mail.subject().unwrap_or_default().trim() } else { own_words };
    let files: Vec<_> = mail
        .attachments()
        .map(|part| {
            let media_type = part.content_type().and_then(|kind| Some(format!("{}/{}", kind.ctype(), kind.subtype()?)));
            InboundFile::new(part.attachment_name(), media_type.as_deref(), FileSource::of(part.contents()))
        })
        .collect();
    (!text.is_empty() || !files.is_empty()).then(|| Inbound {
        service_id: mail.message_id().map(|id| format!("{sender} {id}")),
        conversation: conversation_key("email:sender", &[&sender], None),
        sender_name: mail.from().and_then(|from| from.first()?.name()).map(str::to_owned),
        text: text.to_owned(),
        files,
        metadata: entries(json!({
            "email_sender": sender, "email_subject": mail.subject(), "email_message_id": mail.message_id(),
        })),
        route: route(mail, &sender),
        sender,
    })
}

/// A reply without the quotation at its end, which the session already holds, or the line that introduces it.
fn without_quote(body: &str) -> &str {
    let mut rest = body.trim();
    let whole = rest.len();
    while let Some((before, _)) = rest.rsplit_once('\n').filter(|(_, line)| line.starts_with('>')) {
        rest = before.trim_end();
    }
    match rest.rsplit_once('\n') {
        Some((before, line)) if rest.len() < whole && line.ends_with([':', '：']) => before.trim_end(),
        _ => rest,
    }
}
