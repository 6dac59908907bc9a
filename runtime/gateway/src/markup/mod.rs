//! A reply's Markdown as text and styles, from which each channel writes its own markup.
//!
//! Only these styles exist, so nothing in a reply becomes a service's mention, embed or command.

mod split;

use demiurge_grants::web_url;
use demiurge_tools::text::fenced;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub use split::split;

#[derive(Clone, Debug, PartialEq)]
pub enum Style {
    Bold,
    Italic,
    Struck,
    Code,
    /// With its language, which may be empty.
    Block(String),
    /// Always to an HTTP or HTTPS address.
    Link(String),
}

/// Every `Open` has its `Close`, properly nested.
#[derive(Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// Text inside `Code` or `Block`.
    Verbatim(String),
    Open(Style),
    Close(Style),
}

#[derive(Default)]
struct Writer {
    pieces: Vec<Piece>,
    open: Vec<Option<Style>>,
    /// The next number of each list that is open.
    lists: Vec<Option<u64>>,
    /// Line breaks that are written only if more follows.
    breaks: usize,
    after_marker: bool,
}

pub fn pieces(markdown: &str) -> Vec<Piece> {
    let mut writer = Writer::default();
    for event in Parser::new_ext(markdown, Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Start(tag) => writer.start(tag),
            Event::End(tag) => writer.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => writer.text(&text),
            Event::Code(code) => {
                writer.open(Some(Style::Code));
                writer.text(&code);
                writer.close();
            }
            Event::SoftBreak | Event::HardBreak => writer.text("\n"),
            Event::Rule => {
                writer.text("---");
                writer.breaks = 2;
            }
            _ => {}
        }
    }
    writer.pieces
}

impl Writer {
    fn start(&mut self, tag: Tag<'_>) {
        match tag {
            Tag::Strong | Tag::Heading { .. } => self.open(Some(Style::Bold)),
            Tag::Emphasis => self.open(Some(Style::Italic)),
            Tag::Strikethrough => self.open(Some(Style::Struck)),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.open(web_url(&dest_url).map(|url| Style::Link(url.into())));
            }
            Tag::CodeBlock(kind) => {
                let info = if let CodeBlockKind::Fenced(info) = &kind { info } else { "" };
                self.open(Some(Style::Block(info.chars().take_while(char::is_ascii_alphanumeric).take(32).collect())));
            }
            Tag::BlockQuote(_) => self.marker("> "),
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                if !self.after_marker {
                    self.breaks = self.breaks.max(1);
                }
                let indent = "  ".repeat(self.lists.len().saturating_sub(1).min(4));
                let number =
                    self.lists.last_mut().and_then(Option::as_mut).map(|next| std::mem::replace(next, *next + 1));
                self.marker(&number.map_or(format!("{indent}• "), |number| format!("{indent}{number}. ")));
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough | TagEnd::Link | TagEnd::Image => self.close(),
            TagEnd::Heading(_) | TagEnd::CodeBlock => {
                if let Some(Piece::Verbatim(code)) = self.pieces.last_mut() {
                    code.truncate(code.trim_end_matches('\n').len());
                }
                self.close();
                self.breaks = 2;
            }
            TagEnd::List(_) => {
                self.lists.pop();
                self.breaks = if self.lists.is_empty() { 2 } else { self.breaks };
            }
            TagEnd::Paragraph | TagEnd::HtmlBlock => self.breaks = 2,
            _ => {}
        }
    }

    fn marker(&mut self, marker: &str) {
        self.text(marker);
        self.after_marker = true;
    }

    fn text(&mut self, text: &str) {
        let breaks = if self.pieces.is_empty() { 0 } else { self.breaks };
        let text = "\n".repeat(breaks) + text;
        (self.breaks, self.after_marker) = (0, false);
        let is_verbatim = matches!(self.open.last(), Some(Some(Style::Code | Style::Block(_))));
        match self.pieces.last_mut() {
            _ if text.is_empty() => {}
            Some(Piece::Text(last) | Piece::Verbatim(last)) => last.push_str(&text),
            _ => self.pieces.push(if is_verbatim { Piece::Verbatim(text) } else { Piece::Text(text) }),
        }
    }

    fn open(&mut self, style: Option<Style>) {
        self.text("");
        let repeats = |open: &Style| style.as_ref().map(std::mem::discriminant) == Some(std::mem::discriminant(open));
        let style = if self.open.iter().flatten().any(repeats) { None } else { style };
        self.pieces.extend(style.clone().map(Piece::Open));
        self.open.push(style);
    }

    fn close(&mut self) {
        self.pieces.extend(self.open.pop().flatten().map(Piece::Close));
    }
}

/// Puts a zero-width space after each `@` that could start a mention. A mail address is left alone.
pub fn without_mentions(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut previous = ' ';
    for character in text.chars() {
        out.push(character);
        if character == '@' && !previous.is_ascii_alphanumeric() {
            out.push('\u{200b}');
        }
        previous = character;
    }
    out
}

/// A code block that shows exactly `text`: nothing in it ends the block, hides, or reorders what is read.
pub fn code_block(language: &str, text: &str) -> String {
    // A fence must be longer than any run of backticks inside, yet short enough to repeat in each part of a long text.
    let text = &text.replace(&"`".repeat(16), &r"\u{60}".repeat(16));
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let is_invisible =
            matches!(character, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}');
        if is_invisible || (character.is_control() && !matches!(character, '\n' | '\t')) {
            shown.extend(character.escape_unicode());
        } else {
            shown.push(character);
        }
    }
    fenced(language, &shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(markdown: &str) -> String {
        let text = |piece| if let Piece::Text(text) | Piece::Verbatim(text) = piece { text } else { String::new() };
        pieces(markdown).into_iter().map(text).collect()
    }

    #[test]
    fn blocks_keep_their_shape_as_text() {
        let markdown = "# Title\n\n1. one\n2. two\n   - deep\n\n> said\n\n```sh\nls\n```\n\n<b>end</b>";
        assert_eq!(plain(markdown), "Title\n\n1. one\n2. two\n  • deep\n\n> said\n\nls\n\n<b>end</b>");
    }

    #[test]
    fn only_web_addresses_become_links() {
        assert_eq!(pieces("[a](tg://user?id=1)"), [Piece::Text("a".into())]);
        assert_eq!(pieces("[a](https://b.test)")[0], Piece::Open(Style::Link("https://b.test/".into())));
    }

    #[test]
    fn a_code_block_cannot_be_left_or_disguised() {
        assert_eq!(plain(&code_block("", "a\n```\n**b**\r\u{202e}")), "a\n```\n**b**\\u{d}\\u{202e}");
    }

    #[test]
    fn a_code_block_stays_one_in_every_part() {
        let parts = split(&code_block("sh", &format!("{}\n{}", "`".repeat(99), "[a]: hidden\n".repeat(200))), 1000);
        assert_eq!(parts.iter().map(|part| plain(part).matches("[a]: hidden").count()).sum::<usize>(), 200);
    }

    #[test]
    fn mentions_are_broken_and_addresses_are_not() {
        assert_eq!(without_mentions("@all a@b.test"), "@\u{200b}all a@b.test");
    }
}
