//! What a mail says. Only its sender's own words are its text, so nothing quoted can be a command or an approval.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use demiurge_tools::html::{self, Link};
use mail_parser::{Address, Message, MessagePart, MimeHeaders, PartType};
use serde_json::json;

use super::quotation;
use crate::context::{self, Context, Incoming};
use crate::message::{FileSource, Inbound, InboundFile, Route, conversation_key, entries};

/// For all the HTML of one mail.
const HTML_TIME: Duration = Duration::from_secs(20);
/// A mail that is attached to more mails than this is passed on only as a file.
const DEEPEST_FORWARD: usize = 4;
const MOST_FORWARDS: usize = 20;
const MOST_LINKS: usize = 100;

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

/// `last_answer` is what the sender's session last told them, if that is known.
pub fn inbound(mail: &Message<'_>, sender: String, last_answer: Option<&str>) -> Incoming {
    let mut reader = Reader { files: Vec::new(), forwards: 0, deadline: Instant::now() + HTML_TIME };
    let (body, further_notes) = reader.read(mail, 0);
    let (own_words, quoted) = quotation::split(&body);
    let subject = mail.subject().unwrap_or_default().trim();
    // The subject of a reply or a forward is someone else's.
    let is_all = body.trim().is_empty() && reader.forwards == 0 && mail.in_reply_to().is_empty();
    let mut notes = Vec::new();
    if !is_all && !subject.is_empty() {
        notes.push(format!("[The mail's subject: {}]", json!(subject)));
    }
    let is_known = |quoted: &quotation::Quotation<'_>| {
        !own_words.is_empty() && last_answer.is_some_and(|answer| quoted.repeats(answer))
    };
    if let Some(quoted) = quoted.filter(|quoted| !is_known(quoted)) {
        notes.push(context::quotation("The mail quotes or forwards this", quoted.whole));
    }
    notes.extend(further_notes);
    let text = if is_all { subject } else { own_words };
    if text.is_empty() && notes.is_empty() && reader.files.is_empty() {
        notes.push("[The mail is empty]".into());
    }
    let message = Inbound {
        service_id: mail.message_id().map(|id| format!("{sender} {id}")),
        conversation: conversation_key("email:sender", &[&sender], None),
        sender_name: mail.from().and_then(|from| from.first()?.name()).map(str::to_owned),
        text: text.to_owned(),
        files: reader.files,
        metadata: entries(json!({
            "email_sender": sender, "email_subject": mail.subject(), "email_message_id": mail.message_id(),
        })),
        route: route(mail, &sender),
        sender,
    };
    Incoming { message, context: Context { notes, ..Context::default() } }
}

/// Goes through a mail and the mails that are attached to it.
struct Reader {
    files: Vec<InboundFile>,
    forwards: usize,
    deadline: Instant,
}

impl Reader {
    /// The body of one mail, and notes on what else it holds.
    fn read(&mut self, mail: &Message<'_>, depth: usize) -> (String, Vec<String>) {
        let (mut notes, mut links) = (Vec::new(), Vec::new());
        // Apple Mail writes a part for the text on each side of an attachment.
        let plain: Vec<_> = mail.text_bodies().filter(|part| part.is_text()).collect();
        let has_plain = plain.iter().all(|part| !part.is_text_html() && !is_blank(part));
        let html: Vec<_> = mail.html_bodies().filter(|part| part.is_text()).collect();
        let mut rendered = Vec::new();
        for part in &html {
            let PartType::Html(source) = &part.body else {
                rendered.extend(part.text_contents().map(str::to_owned));
                continue;
            };
            match html::text_and_links(source, self.deadline) {
                Ok((text, found)) => {
                    rendered.push(text);
                    links.extend(found);
                }
                Err(error) => {
                    notes.push(format!("[The mail's HTML {error}. It is attached as mail.html]"));
                    self.files.push(InboundFile::new(
                        Some("mail.html"),
                        Some("text/html"),
                        FileSource::of(part.contents()),
                    ));
                }
            }
        }
        let body = if !plain.is_empty() && has_plain || html.is_empty() {
            plain.iter().filter_map(|part| part.text_contents()).collect::<Vec<_>>().join("\n")
        } else {
            rendered.join("\n")
        };
        notes.extend(hidden_links(&links, &body));
        if is_encrypted(mail) {
            notes.push("[The mail is encrypted, and cannot be read]".into());
        }
        for part in mail.attachments() {
            let media_type = part.content_type().and_then(|kind| Some(format!("{}/{}", kind.ctype(), kind.subtype()?)));
            let name = part.attachment_name().or(part.is_message().then_some("forwarded.eml"));
            self.files.push(InboundFile::new(name, media_type.as_deref(), FileSource::of(part.contents())));
            notes.extend(part.message().map(|attached| self.forward(attached, depth + 1)));
        }
        (body.replace("\r\n", "\n"), notes)
    }

    fn forward(&mut self, mail: &Message<'_>, depth: usize) -> String {
        self.forwards += 1;
        if depth > DEEPEST_FORWARD || self.forwards > MOST_FORWARDS {
            return "[One more mail is attached, as a file only]".into();
        }
        let fields = [
            ("From", mail.from().map(people)),
            ("To", mail.to().map(people)),
            ("Date", mail.date().map(|date| date.to_rfc822())),
            ("Subject", mail.subject().map(str::to_owned)),
        ];
        let head: String =
            fields.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}\n", value?))).collect();
        let (body, notes) = self.read(mail, depth);
        context::quotation("The mail forwards this one", &format!("{head}\n{}\n{}", body.trim(), notes.join("\n")))
    }
}

fn is_blank(part: &MessagePart<'_>) -> bool {
    part.contents().trim_ascii().is_empty()
}

fn is_encrypted(mail: &Message<'_>) -> bool {
    mail.content_type().is_some_and(|kind| {
        kind.subtype() == Some("encrypted")
            || kind.attribute("smime-type").is_some_and(|kind| kind.to_ascii_lowercase().ends_with("enveloped-data"))
    })
}

fn people(addresses: &Address<'_>) -> String {
    let written = addresses.iter().map(|one| format!("{} <{}>", one.name().unwrap_or(""), one.address().unwrap_or("")));
    written.map(|one| one.trim().to_owned()).collect::<Vec<_>>().join(", ")
}

/// A note for each address that the body does not show. Many programs leave them out of a mail's plain form.
fn hidden_links(links: &[Link], body: &str) -> Vec<String> {
    let words = body.split(|c: char| c.is_whitespace() || "<>[]()\"".contains(c));
    let mut known: HashSet<&str> = words.map(bare_address).collect();
    let mut hidden =
        links.iter().filter(|link| !link.address.starts_with('#') && known.insert(bare_address(&link.address)));
    let mut notes: Vec<_> =
        hidden.by_ref().take(MOST_LINKS).map(|link| context::link(link.label.trim(), &link.address)).collect();
    if let more @ 1.. = hidden.count() {
        notes.push(format!("[The mail has {more} more links, which are not shown]"));
    }
    notes
}

fn bare_address(address: &str) -> &str {
    address.trim_start_matches("mailto:").trim_end_matches(['/', '.', ','])
}
