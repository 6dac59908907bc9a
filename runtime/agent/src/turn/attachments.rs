//! Files that come with a message or a tool's result: their copies in the session's folder, and how slots and the model hear of them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use demiurge_providers::Image;
use demiurge_store::{Artifact, new_id};
use demiurge_surface::policy::cite_limit;
use demiurge_surface::{ATTACHMENT, Home, Size, create_private_dir};
use demiurge_tools::media;
use demiurge_tools::text::fenced;
use serde_json::{Value, json};

use crate::error::Error;
use crate::history::{LARGEST_IMAGE, RESULT_IMAGES, picture};
use crate::request::{Attachment, AttachmentContent, Sender};
use crate::runtime::Runtime;

const LONGEST_NAME_BYTES: usize = 120;
/// Enough of a file's start to tell its type.
const MAGIC_BYTES: u64 = 256;
/// How much of one message's text files goes in the prompt.
const QUOTED_BYTES: u64 = 16 << 10;

pub(super) async fn receive(
    runtime: &Runtime,
    session: &str,
    attachments: Vec<Attachment>,
) -> Result<Vec<Artifact>, Error> {
    if attachments.is_empty() {
        return Ok(Vec::new());
    }
    let (home, limit) = (runtime.home().clone(), runtime.config().limits.artifact);
    let folder = home.session_dir(session);
    let copying = tokio::task::spawn_blocking(move || {
        let copy = |attachment: Attachment| {
            let name = safe_name(&attachment.filename);
            keep(attachment, &name, &folder, &home, limit).map_err(|cause| format!("cannot attach {name}: {cause}"))
        };
        attachments.into_iter().map(copy).collect::<Result<_, _>>()
    });
    copying.await.unwrap_or_else(|stopped| Err(stopped.to_string())).map_err(Error::Refused)
}

fn keep(attachment: Attachment, name: &str, folder: &Path, home: &Home, limit: Size) -> io::Result<Artifact> {
    let source: Box<dyn Read> = match attachment.content {
        AttachmentContent::File(path) => Box::new(File::open(path)?),
        AttachmentContent::Bytes(bytes) => Box::new(io::Cursor::new(bytes)),
    };
    let id = new_id(ATTACHMENT);
    let path = folder.join(format!("{id}-{name}"));
    create_private_dir(folder)?;
    let most = limit.bytes() as u64;
    let copied = io::copy(&mut source.take(most + 1), &mut File::create_new(&path)?).and_then(|bytes| {
        if bytes <= most {
            Ok(bytes)
        } else {
            Err(io::Error::other(format!("it is larger than {limit} ({})", cite_limit("artifact"))))
        }
    });
    let bytes = copied.inspect_err(|_| _ = std::fs::remove_file(&path))?;

    let mut start = Vec::new();
    File::open(&path)?.take(MAGIC_BYTES).read_to_end(&mut start)?;
    let stated = Image::type_of(&start).map(str::to_owned).or(attachment.media_type);
    let stated = stated.and_then(|stated| stated.parse::<mime_guess::Mime>().ok());
    let media_type = stated.unwrap_or_else(|| mime_guess::from_path(name).first_or_octet_stream());
    let kind = Some(media_type.type_().as_str()).filter(|kind| matches!(*kind, "image" | "audio" | "video"));
    Ok(Artifact {
        id,
        kind: kind.unwrap_or("file").into(),
        name: Some(name.into()),
        media_type: Some(media_type.essence_str().into()),
        path: Some(in_home(&path, home)),
        bytes: Some(bytes),
        metadata: attachment.details,
        ..Artifact::default()
    })
}

/// A path as the store records it, so that it still leads to the file after the home has moved.
pub(super) fn in_home(path: &Path, home: &Home) -> String {
    path.strip_prefix(home.root()).unwrap_or(path).to_string_lossy().into_owned()
}

/// The last part of a sender's name for a file, with its extension, and with nothing that a path or a prompt could
/// take for more than a name.
fn safe_name(given: &str) -> String {
    let last = given.rsplit(['/', '\\']).next().unwrap_or_default();
    let plain = |c: char| if c.is_alphanumeric() || " .-_()+,".contains(c) { c } else { '_' };
    let name: String = last.trim().chars().map(plain).collect();
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(LONGEST_NAME_BYTES))..];
    if name.trim_matches('.').is_empty() { "attachment".into() } else { name.into() }
}

/// An item of `ctx.input.attachments`.
pub(super) fn for_slots(file: &Artifact, home: &Home, sender: &Sender) -> Value {
    let mut item = Value::Object(file.metadata.clone());
    item["id"] = json!(file.id);
    item["kind"] = json!(file.kind);
    item["filename"] = json!(file.name);
    item["media_type"] = json!(file.media_type);
    item["path"] = json!(file.path.as_ref().map(|path| home.root().join(path).to_string_lossy().into_owned()));
    item["size_bytes"] = json!(file.bytes);
    item["source"] = json!(sender.channel);
    item
}

/// The short text files, whole. Each is in a fence that it cannot close, so that it cannot pass for the sender's words.
pub(super) fn short_texts(files: &[Artifact], home: &Home) -> String {
    let mut room = QUOTED_BYTES;
    let quoted = files.iter().filter_map(|file| {
        let rest = room.checked_sub(file.bytes.filter(|bytes| *bytes > 0)?)?;
        let text = media::plain_text(&std::fs::read(home.root().join(file.path.as_ref()?)).ok()?)?;
        room = rest;
        let block = fenced("", text.replace("\r\n", "\n").trim_end());
        Some(format!("[The attached file {} reads:]\n{block}", json!(file.name)))
    });
    quoted.collect::<Vec<_>>().join("\n")
}

/// The pictures that the model is shown, and a line for each file that says where its tools find it.
pub(super) fn for_model(files: &[Artifact], home: &Home) -> (Vec<Image>, String) {
    let (mut images, mut lines) = (Vec::new(), Vec::new());
    for file in files {
        let image = picture(file, home.root());
        let unseen = if image.is_none() && file.kind == "image" { ", which cannot be shown as a picture" } else { "" };
        images.extend(image);
        lines.push(format!(
            "[Attached: {} ({}, {} bytes{unseen}), at the path {}]",
            json!(file.name),
            file.media_type.as_deref().unwrap_or_default(),
            file.bytes.unwrap_or_default(),
            json!(home.root().join(file.path.as_deref().unwrap_or_default()).to_string_lossy()),
        ));
    }
    (images, lines.join("\n"))
}

/// Keeps the pictures of a tool's result with the session, and adds to its `text` why any cannot be shown.
pub(super) async fn of_result(
    runtime: &Runtime,
    session: &str,
    pictures: Vec<Vec<u8>>,
    text: &mut String,
) -> (Vec<Artifact>, Vec<Image>) {
    let (mut files, mut images) = (Vec::new(), Vec::new());
    let left_out = pictures.len().saturating_sub(RESULT_IMAGES);
    for (index, bytes) in pictures.into_iter().take(RESULT_IMAGES).enumerate() {
        let number = index + 1;
        let image = match Image::from_bytes(bytes) {
            Some(image) if image.bytes.len() as u64 <= LARGEST_IMAGE => image,
            unusable => {
                let cause = if unusable.is_some() { "too large" } else { "not a PNG, JPEG, GIF or WebP file" };
                text.push_str(&format!("\n[Picture {number} cannot be shown: it is {cause}.]"));
                continue;
            }
        };
        let filename = format!("picture-{number}.{}", image.media_type.trim_start_matches("image/"));
        let file = Attachment::from_bytes(filename, None, image.bytes.to_vec());
        match receive(runtime, session, vec![file]).await {
            Ok(kept) => files.extend(kept),
            Err(error) => text.push_str(&format!("\n[Picture {number} is shown in this turn only: {error}]")),
        }
        images.push(image);
    }
    if left_out > 0 {
        text.push_str(&format!("\n[{left_out} more pictures are not shown: a result shows at most {RESULT_IMAGES}.]"));
    }
    (files, images)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_senders_file_name_becomes_one_plain_component() {
        let names = ["../../.env", "C:\\Users\\x\\报告 1.pdf", "..", "", "a\nb\u{202e}.txt"].map(safe_name);
        assert_eq!(names, [".env", "报告 1.pdf", "attachment", "attachment", "a_b_.txt"]);
        let long = safe_name(&format!("{}.png", "图".repeat(500)));
        assert!(long.len() <= LONGEST_NAME_BYTES && long.ends_with("图.png"));
    }
}
