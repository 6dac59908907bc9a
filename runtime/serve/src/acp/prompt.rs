//! A prompt's blocks as a turn's text and attachments.

use agent_client_protocol::Result;
use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource as Resource};
use demiurge_agent::{Attachment, Marks, Runtime, TurnRequest};
use demiurge_tools::media::from_base64;
use url::Url;

use super::invalid;

const MOST_FILES: usize = 100;

/// A link is only named, so that the model reads it through the gate. A file's content is an attachment, so that it
/// cannot pass for the person's words, and only those words vouch.
pub(super) fn read(runtime: &Runtime, blocks: Vec<ContentBlock>, request: &mut TurnRequest) -> Result<()> {
    let mut typed = Vec::new();
    for block in blocks {
        let (words, file) = match block {
            ContentBlock::Text(content) => {
                typed.push(content.text.clone());
                (content.text, None)
            }
            ContentBlock::ResourceLink(link) => (place(&link.uri), None),
            ContentBlock::Image(image) => (String::new(), Some(unnamed(image.mime_type, &image.data)?)),
            ContentBlock::Audio(audio) => (String::new(), Some(unnamed(audio.mime_type, &audio.data)?)),
            ContentBlock::Resource(embedded) => {
                let (uri, media_type, bytes) = match embedded.resource {
                    Resource::TextResourceContents(file) => {
                        (file.uri, Some("text/plain".into()), file.text.into_bytes())
                    }
                    Resource::BlobResourceContents(file) => (file.uri, file.mime_type, decoded(&file.blob)?),
                    _ => return Err(invalid("a resource must hold text or a blob")),
                };
                request.marks.add(&Marks::both("a file that the editor sent"));
                let place = place(&uri);
                let name = place.split('#').next().unwrap_or_default().to_owned();
                (place, Some(Attachment::from_bytes(name, media_type, bytes)))
            }
            _ => return Err(invalid("a prompt may hold text, pictures, audio, resources and links to them")),
        };
        // An editor cuts a sentence into blocks at each mention, and keeps the spaces around it.
        let is_apart = request.text.ends_with(char::is_whitespace) || words.starts_with(char::is_whitespace);
        if !is_apart && !request.text.is_empty() && !words.is_empty() {
            request.text.push(' ');
        }
        request.text += &words;
        request.attachments.extend(file);
    }
    request.typed_part = Some(typed.join("\n")).filter(|typed| *typed != request.text);
    check(runtime, request)
}

fn check(runtime: &Runtime, request: &TurnRequest) -> Result<()> {
    if request.text.trim().is_empty() && request.attachments.is_empty() {
        return Err(invalid("the prompt is empty"));
    }
    if request.attachments.len() > MOST_FILES {
        return Err(invalid(format!("a prompt is limited to {MOST_FILES} files")));
    }
    runtime.admit_message(&request.text).map_err(invalid)?;
    runtime.admit_files(&request.attachments).map_err(invalid)
}

/// A file's path, with any lines that are selected in it. Anything else stays an address.
fn place(uri: &str) -> String {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
    let path = url.and_then(|url| {
        let lines = url.fragment().map(|lines| format!("#{lines}")).unwrap_or_default();
        Some(format!("{}{lines}", url.to_file_path().ok()?.display()))
    });
    path.unwrap_or_else(|| uri.to_owned())
}

fn unnamed(media_type: String, base64: &str) -> Result<Attachment> {
    Ok(Attachment::from_bytes(media_type.replace('/', "."), Some(media_type), decoded(base64)?))
}

fn decoded(base64: &str) -> Result<Vec<u8>> {
    from_base64(base64).map_err(|error| invalid(format!("a file of the prompt is not in base64: {error}")))
}
