//! `read_file`: a window of a text file, or a picture.

use std::io::{self, BufRead, BufReader, Read};

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{Reach, blocking};
use crate::media::{self, Media};
use crate::{Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments, text};

const MAX_CHARS: usize = 20_000;

pub(super) struct ReadFile(ToolSpec);

#[derive(Deserialize)]
struct Args {
    path: String,
    start_line: Option<usize>,
    end_line: Option<usize>,
    /// From the start of `start_line`.
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

pub(super) fn tool() -> ReadFile {
    let parameters = json!({
        "path": {"type": "string", "minLength": 1, "description": "Relative to the workspace, or absolute."},
        "start_line": {"type": "integer", "minimum": 1},
        "end_line": {"type": "integer", "minimum": 1, "description": "Inclusive."},
        "offset": {"type": "integer", "minimum": 0, "description": "Characters to skip."},
        "limit": {"type": "integer", "minimum": 1, "default": MAX_CHARS, "description": "In characters."},
    });
    let description = "Read a text file, a PDF or a picture. A long file comes in parts. \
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
        if let Some((start, end)) = args.start_line.zip(args.end_line).filter(|(start, end)| end < start) {
            return Err(ToolError::Invalid(format!("end_line ({end}) is before start_line ({start}).")));
        }
        let place = Reach::with_attachments(cx)?.resolve(&args.path)?;
        let mut needs = place.needs("Read", Name::FsRead);
        match (args.start_line, args.end_line) {
            (start, Some(end)) => needs.summary += &format!(", lines {} to {end}", start.unwrap_or(1)),
            (Some(start), None) => needs.summary += &format!(", from line {start}"),
            (None, None) => {}
        }
        Ok(Prepared::new(needs, async move {
            let decoded = match media::of_file(&place).await? {
                Some(Media::Picture(result)) => return Ok(result),
                Some(Media::Text(text)) => Some(text),
                None => None,
            };
            blocking(move || {
                let window = match decoded {
                    Some(text) => read(text.as_bytes(), &place.name, &args),
                    None => place.open().and_then(|file| read(BufReader::new(file), &place.name, &args)),
                };
                window.map_err(|error| place.fault(error))
            })
            .await
        }))
    }
}

fn read(mut file: impl BufRead, name: &str, args: &Args) -> io::Result<ToolResult> {
    let start = file.fill_buf()?;
    if start.contains(&0) {
        return Err(io::Error::other("it is a binary file, and only text, a PDF or a picture can be read"));
    }
    if start.starts_with("\u{feff}".as_bytes()) {
        file.consume(3);
    }
    let (first, offset) = (args.start_line.unwrap_or(1), args.offset);
    go_to_line(&mut file, first)?;
    let (skipped, skipped_lines) = skip(&mut file, offset)?;
    if skipped < offset {
        return Err(io::Error::other(format!("the offset {offset} is past its end, at {skipped} characters")));
    }
    // Four bytes hold any character, and one character more shows whether the file goes on.
    let (limit, mut bytes) = (args.limit.unwrap_or(MAX_CHARS).min(MAX_CHARS), Vec::new());
    file.take(4 * (limit as u64 + 1)).read_to_end(&mut bytes)?;
    let decoded = String::from_utf8_lossy(&bytes);
    let line = first + skipped_lines;
    let lines = args.end_line.map_or(usize::MAX, |last| last.saturating_add(1).saturating_sub(line));
    let wanted = &decoded[..decoded.split_inclusive('\n').take(lines).map(str::len).sum::<usize>()];
    let mut part = text::head(wanted, limit);
    let more = part.len() < wanted.len();
    let by_lines = args.start_line.or(args.end_line).is_some();
    let next = match part.rfind('\n').filter(|_| more && by_lines) {
        Some(end) => {
            part = &part[..=end];
            format!("start_line={}", line + part.matches('\n').count())
        }
        None if by_lines => format!("start_line={first} and offset={}", offset + part.chars().count()),
        None => format!("offset={}", offset + part.chars().count()),
    };
    let end = offset + part.chars().count();
    let mut content = part.to_owned();
    if part.contains('\u{fffd}') && str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_some()) {
        content += media::NOT_UTF_8;
    }
    if more {
        content += &format!("\n[The file goes on: read it again with {next}.]");
    }
    let mut result =
        ToolResult::text(content).with_data(json!({"path": name, "offset": offset, "end": end, "truncated": more}));
    result.model_output = part.is_empty().then(|| "[There is no text here.]".to_owned());
    Ok(result)
}

/// Passes over the lines before `wanted` without holding them.
fn go_to_line(file: &mut impl BufRead, wanted: usize) -> io::Result<()> {
    for line in 1..wanted {
        let is_there = file.skip_until(b'\n')? > 0;
        if file.fill_buf()?.is_empty() {
            let lines = text::counted((line - usize::from(!is_there)) as u64, "line", "lines");
            return Err(io::Error::other(format!("start_line {wanted} is past its end, since it has {lines}")));
        }
    }
    Ok(())
}

/// Passes over up to `chars` characters without holding them, and counts those and the line ends among them.
fn skip(file: &mut impl BufRead, chars: usize) -> io::Result<(usize, usize)> {
    let (mut skipped, mut lines) = (0, 0);
    loop {
        let buffer = file.fill_buf()?;
        let (length, mut used) = (buffer.len(), 0);
        for byte in buffer {
            let starts_character = byte & 0xC0 != 0x80;
            if starts_character && skipped == chars {
                break;
            }
            skipped += usize::from(starts_character);
            lines += usize::from(*byte == b'\n');
            used += 1;
        }
        file.consume(used);
        if length == 0 || used < length {
            return Ok((skipped, lines));
        }
    }
}
