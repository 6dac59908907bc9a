//! Files that arrive with a message: their copies in the session's folder, and how slots and the model hear of them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use demiurge_store::{Artifact, new_id};
use demiurge_surface::{Home, Size, create_private_dir};
use serde_json::{Value, json};

use crate::history::is_picture;
use crate::{Attachment, AttachmentContent, Error, Runtime, Sender};

const LONGEST_NAME_BYTES: usize = 120;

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
    let id = new_id("attachment");
    let path = folder.join(format!("{id}-{name}"));
    create_private_dir(folder)?;
    let most = limit.bytes() as u64;
    let copied = io::copy(&mut source.take(most + 1), &mut File::create_new(&path)?).and_then(|bytes| {
        if bytes <= most {
            Ok(bytes)
        } else {
            Err(io::Error::other(format!("it is larger than {limit} (limits.artifact)")))
        }
    });
    let bytes = copied.inspect_err(|_| _ = std::fs::remove_file(&path))?;

    let stated = attachment.media_type.and_then(|stated| stated.parse::<mime_guess::Mime>().ok());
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

/// Names the files that the model is not shown, so that it does not answer as if there were none.
pub(super) fn unseen_note(files: &[Artifact]) -> Option<String> {
    let unseen: Vec<_> =
        files.iter().filter(|file| !is_picture(file)).filter_map(|file| file.name.as_deref()).collect();
    (!unseen.is_empty()).then(|| {
        format!(
            "The message came with these files, which you cannot open; you know only what this prompt says of them: {}",
            json!(unseen)
        )
    })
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
