//! A reply as Telegram's plain text with entities. No parse mode is used, so nothing in the text is markup.

use demiurge_surface::channels::MessageFormat;
use serde_json::{Value, json};

use crate::markup::{Piece, Style, pieces, without_mentions};

/// The text and its entities, whose offsets count UTF-16 units. Telegram itself finds mentions outside code.
pub fn render(markdown: &str, format: MessageFormat, is_group: bool) -> (String, Vec<Value>) {
    let pieces = match format {
        MessageFormat::MarkdownV2 => pieces(markdown),
        MessageFormat::Plain => vec![Piece::Text(markdown.to_owned())],
    };
    let (mut text, mut length, mut starts, mut entities) = (String::new(), 0, Vec::new(), Vec::new());
    for piece in pieces {
        let more = match piece {
            Piece::Text(words) if is_group => without_mentions(&words),
            Piece::Text(words) | Piece::Verbatim(words) => words,
            Piece::Open(_) => {
                starts.push(length);
                continue;
            }
            Piece::Close(style) => {
                let offset = starts.pop().unwrap_or(length);
                let mut entity = match style {
                    Style::Bold => json!({"type": "bold"}),
                    Style::Italic => json!({"type": "italic"}),
                    Style::Struck => json!({"type": "strikethrough"}),
                    Style::Code => json!({"type": "code"}),
                    Style::Block(language) => json!({"type": "pre", "language": language}),
                    Style::Link(url) => json!({"type": "text_link", "url": url}),
                };
                entity["offset"] = offset.into();
                entity["length"] = (length - offset).into();
                entities.extend((length > offset).then_some(entity));
                continue;
            }
        };
        length += more.encode_utf16().count();
        text.push_str(&more);
    }
    (text, entities)
}
