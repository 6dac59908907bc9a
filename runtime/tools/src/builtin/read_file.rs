//! `read_file`: a window of a text file.

use std::io::{self, BufRead, BufReader, Read};

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{Place, Reach, blocking};
use crate::{Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments, text};

const MAX_CHARS: usize = 20_000;

pub(super) struct ReadFile(ToolSpec);

#[derive(Deserialize)]
struct Args {
    path: String,
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

pub(super) fn tool() -> ReadFile {
    let parameters = json!({
        "path": {"type": "string", "minLength": 1, "description": "Relative to the workspace, or absolute."},
        "offset": {"type": "integer", "minimum": 0, "default": 0, "description": "How many characters (not lines) to skip."},
        "limit": {"type": "integer", "minimum": 1, "default": MAX_CHARS, "description": "The most characters to return."},
    });
    let description = "Read a text file. A long file comes in parts, each ending with the offset of the next. \
        The user is asked first if the file is outside the workspace or may hold credentials.";
    ReadFile(
        ToolSpec::new("read_file", description, Schema::object(parameters, &["path"]))
            .labelled(Labels::private(Effect::Read))
            .needing(Capability::bare(Name::FsRead)),
    )
}

#[async_trait]
impl Tool for ReadFile {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        let place = Reach::of(cx)?.resolve(&args.path)?;
        let limit = args.limit.unwrap_or(MAX_CHARS).min(MAX_CHARS);
        let needs = place.needs("Read", Name::FsRead);
        Ok(Prepared::new(needs, blocking(move || read(&place, args.offset, limit).map_err(|error| place.fault(error)))))
    }
}

fn read(place: &Place, offset: usize, limit: usize) -> io::Result<ToolResult> {
    let mut file = BufReader::new(place.open()?);
    let start = file.fill_buf()?;
    if start.contains(&0) {
        return Err(io::Error::other("it is a binary or UTF-16 file, and only UTF-8 text can be read"));
    }
    if start.starts_with("\u{feff}".as_bytes()) {
        file.consume(3);
    }
    let skipped = skip(&mut file, offset)?;
    if skipped < offset {
        return Err(io::Error::other(format!("the offset {offset} is past its end, at {skipped} characters")));
    }
    // Four bytes hold any character, and one character more shows whether the file goes on.
    let mut bytes = Vec::new();
    file.take(4 * (limit as u64 + 1)).read_to_end(&mut bytes)?;
    let decoded = String::from_utf8_lossy(&bytes);
    let part = text::head(&decoded, limit);
    let end = offset + part.chars().count();
    let more = part.len() < decoded.len();
    let content =
        if more { format!("{part}\n[The file goes on: read it again with offset={end}.]") } else { part.to_owned() };
    let mut result = ToolResult::text(content)
        .with_data(json!({"path": place.name, "offset": offset, "end": end, "truncated": more}));
    result.model_output = part.is_empty().then(|| "[There is no text here.]".to_owned());
    Ok(result)
}

/// Passes over up to `chars` characters without holding them, and returns how many there were.
fn skip(file: &mut impl BufRead, chars: usize) -> io::Result<usize> {
    let mut skipped = 0;
    loop {
        let buffer = file.fill_buf()?;
        let (length, mut used) = (buffer.len(), 0);
        for byte in buffer {
            let starts_character = byte & 0xC0 != 0x80;
            if starts_character && skipped == chars {
                break;
            }
            skipped += usize::from(starts_character);
            used += 1;
        }
        file.consume(used);
        if length == 0 || used < length {
            return Ok(skipped);
        }
    }
}
