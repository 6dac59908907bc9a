//! What a Slack message shows besides its `text`: blocks, attachments and files.

use serde_json::{Value, json};

use super::mrkdwn;
use crate::context;
use crate::message::{FileSource, InboundFile, items};

/// The fields of a block or an element that a reader sees, in the order shown.
const SHOWN: [&str; 14] = [
    "title",
    "title_url",
    "label",
    "text",
    "description",
    "alt_text",
    "fields",
    "elements",
    "blocks",
    "rows",
    "accessory",
    "url",
    "image_url",
    "video_url",
];

/// The name in a user or a profile.
pub fn name(profile: &Value) -> Option<String> {
    let mut names = ["display_name", "real_name", "name"].into_iter().filter_map(|field| profile[field].as_str());
    names.find(|name| !name.is_empty()).map(str::to_owned)
}

/// The notes and files of a message.
pub fn extras(message: &Value) -> (Vec<String>, Vec<InboundFile>) {
    let text = mrkdwn::read(message["text"].as_str().unwrap_or_default());
    let (mut notes, mut files) = (Vec::new(), Vec::new());
    for block in items(&message["blocks"]) {
        match shown(block) {
            // What a person types comes both as `text` and as this block.
            _ if block["type"] == "rich_text" && !text.trim().is_empty() => links(block, &text, &mut notes),
            _ if block["type"] == "divider" => {}
            words if words.is_empty() => notes.push(context::description("a block that you cannot open", block)),
            words if words == text => {}
            words => notes.push(context::quotation("The message shows", &words)),
        }
    }
    let attachments = items(&message["attachments"]);
    notes.extend(attachments.iter().map(attachment));
    for file in [message].into_iter().chain(attachments).flat_map(|holder| items(&holder["files"])) {
        let name = file["name"].as_str().or(file["title"].as_str());
        match file["url_private"].as_str() {
            Some(url) => files.push(InboundFile::new(name, file["mimetype"].as_str(), FileSource::Remote(url.into()))),
            None => {
                let details = json!({"name": name, "mode": file["mode"], "file_access": file["file_access"]});
                notes.push(context::description("a file for which Slack gave no address", &details));
            }
        }
    }
    (notes, files)
}

/// The note for a forwarded message, a link's preview or an app's card. Mattermost has the same format.
pub fn attachment(attachment: &Value) -> String {
    let field = |name: &str| mrkdwn::read(attachment[name].as_str().unwrap_or_default());
    let mut body = vec![field("text"), shown(&attachment["blocks"])];
    if body.iter().all(String::is_empty) {
        body.extend(items(&attachment["message_blocks"]).iter().map(|held| shown(&held["message"])));
    }
    body.extend(items(&attachment["fields"]).iter().map(|pair| {
        let value = pair["value"].as_str().map_or_else(|| pair["value"].to_string(), mrkdwn::read);
        format!("{}: {value}", shown(&pair["title"]))
    }));
    if body.iter().all(String::is_empty) {
        body.push(field("fallback"));
    }
    let (above, below) =
        (["pretext", "title", "title_link"].map(field), ["image_url", "footer", "from_url"].map(field));
    let is_forwarded = attachment["is_share"] == true || attachment["is_msg_unfurl"] == true;
    let kind = if is_forwarded { "Forwarded" } else { "An attachment" };
    let author = ["author_name", "author_id", "service_name"].into_iter().find_map(|name| attachment[name].as_str());
    let heading = author.map_or(kind.into(), |author| format!("{kind} from {}", context::name(author)));
    context::quotation(&heading, &lines(above.into_iter().chain(body).chain(below)))
}

/// Blocks as plain text. One of an unknown type gives the fields that it shares with the known ones.
fn shown(part: &Value) -> String {
    let field = |name: &str| part[name].as_str().unwrap_or_default();
    match part {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            let line = |part: &Value| match part {
                Value::Array(cells) => cells.iter().map(shown).collect::<Vec<_>>().join(" | "),
                _ => shown(part),
            };
            lines(parts.iter().map(line))
        }
        Value::Object(_) => match field("type") {
            "mrkdwn" => mrkdwn::read(field("text")),
            "link" if !["", field("url")].contains(&field("text")) => format!("{} ({})", field("text"), field("url")),
            "link" => field("url").into(),
            "user" => format!("@{}", field("user_id")),
            "usergroup" => format!("@{}", field("usergroup_id")),
            "broadcast" => format!("@{}", field("range")),
            "channel" => format!("#{}", field("channel_id")),
            "emoji" => format!(":{}:", field("name")),
            "date" => field("fallback").into(),
            "rich_text_section" | "rich_text_quote" | "rich_text_preformatted" => {
                items(&part["elements"]).iter().map(shown).collect()
            }
            _ => lines(SHOWN.iter().map(|name| shown(&part[name]))),
        },
        _ => String::new(),
    }
}

/// Adds a note for each link in rich text that `text` leaves out.
fn links(part: &Value, text: &str, notes: &mut Vec<String>) {
    if let Some(url) = part["url"].as_str().filter(|_| part["type"] == "link")
        && !text.contains(url.trim_start_matches("http://").trim_start_matches("mailto:").trim_start_matches("tel:"))
    {
        notes.push(context::link(part["text"].as_str().unwrap_or(url), url));
    }
    items(&part["elements"]).iter().for_each(|element| links(element, text, notes));
}

fn lines(parts: impl Iterator<Item = String>) -> String {
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
