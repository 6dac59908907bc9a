//! What the model gets of a file that is not UTF-8 text: a picture as it is, and the text of a PDF or a UTF-16 file.

mod pdf;

use std::io::{self, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
pub use pdf::PDF_READER;

use crate::files::{Place, blocking};
use crate::{ToolError, ToolResult};

/// The largest such file that is read. It is held in memory whole.
const LARGEST_BYTES: u64 = 64 << 20;
/// Enough of a file's start to tell its kind.
const MAGIC_BYTES: u64 = 32;

/// It is told from a file's first bytes, since names and content types are often wrong.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// One of the types that every provider takes.
    Picture,
    Pdf,
    Utf16,
}

pub(crate) enum Media {
    /// The whole result of the call.
    Picture(ToolResult),
    Text(String),
}

impl Kind {
    pub(crate) fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x89, b'P', b'N', b'G', ..]
            | [0xff, 0xd8, 0xff, ..]
            | [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..]
            | [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::Picture),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some(Self::Utf16),
            _ => without_bom(start).trim_ascii_start().starts_with(b"%PDF-").then_some(Self::Pdf),
        }
    }
}

/// `name` is what the result, or an error, calls the file.
pub(crate) async fn read(kind: Kind, name: &str, bytes: Vec<u8>) -> Result<Media, ToolError> {
    let text = match kind {
        Kind::Picture => {
            let text = format!("{name} is a picture of {} bytes.", bytes.len());
            return Ok(Media::Picture(ToolResult { images: vec![bytes], ..ToolResult::text(text) }));
        }
        Kind::Pdf => pdf::text(bytes).await,
        Kind::Utf16 => plain_text(&bytes).ok_or_else(|| "it is a binary file".into()),
    };
    text.map(Media::Text).map_err(|cause| ToolError::Failed(format!("{name} cannot be read: {cause}.")))
}

/// `None` means that the file is of none of these kinds, and only its start was read.
pub(crate) async fn of_file(place: &Place) -> Result<Option<Media>, ToolError> {
    let file = place.clone();
    let Some((kind, bytes)) = blocking(move || load(&file).map_err(|error| file.fault(error))).await? else {
        return Ok(None);
    };
    read(kind, &place.name, bytes).await.map(Some)
}

fn load(place: &Place) -> io::Result<Option<(Kind, Vec<u8>)>> {
    let (mut file, mut bytes) = (place.open()?, Vec::new());
    file.by_ref().take(MAGIC_BYTES).read_to_end(&mut bytes)?;
    let Some(kind) = Kind::of(&bytes) else { return Ok(None) };
    if file.metadata()?.len() > LARGEST_BYTES {
        let limit = LARGEST_BYTES >> 20;
        return Err(io::Error::other(format!("it is over the limit of {limit} MiB for a picture, a PDF or UTF-16")));
    }
    file.take(LARGEST_BYTES).read_to_end(&mut bytes)?;
    Ok(Some((kind, bytes)))
}

/// Follows text in an older encoding, as spreadsheets still save it, so that the model does not take it for whole.
pub(crate) const NOT_UTF_8: &str = "\n[The file is not UTF-8, so some of its characters are shown as \u{fffd}.]";

/// A whole file as text, unless it is binary. UTF-16 needs a byte order mark.
pub fn plain_text(bytes: &[u8]) -> Option<String> {
    let text = match Kind::of(bytes) {
        Some(Kind::Picture | Kind::Pdf) => return None,
        Some(Kind::Utf16) => {
            let unit: fn([u8; 2]) -> u16 = if bytes[0] == 0xff { u16::from_le_bytes } else { u16::from_be_bytes };
            let units = bytes.as_chunks::<2>().0.iter().skip(1).copied().map(unit);
            char::decode_utf16(units).collect::<Result<String, _>>().ok()?
        }
        None => match str::from_utf8(without_bom(bytes)) {
            Ok(text) => text.to_owned(),
            Err(_) if bytes.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) => return None,
            Err(_) => String::from_utf8_lossy(bytes).trim_end().to_owned() + NOT_UTF_8,
        },
    };
    (!text.contains('\0')).then_some(text)
}

/// Decodes a file that a client or a server sent. Many break their base64 into lines, or leave its padding out.
pub fn from_base64(text: &str) -> Result<Vec<u8>, base64::DecodeError> {
    let digits: String = text.trim_end().split_ascii_whitespace().collect();
    STANDARD_NO_PAD.decode(digits.trim_end_matches('='))
}

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
