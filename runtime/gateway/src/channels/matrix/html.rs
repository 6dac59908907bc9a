//! A reply as Matrix's HTML. A sender cannot turn previews off, but clients make none for code, so every address
//! is written as code. That also keeps a `matrix.to` link from becoming a mention.

use crate::markup::{Piece, Style, pieces};

/// The plain body, in which older servers look for `@room`.
pub fn plain(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    let (mut out, mut done) = (String::new(), 0);
    for (at, _) in lower.match_indices("@room") {
        out.extend([&text[done..=at], "\u{200b}"]);
        done = at + 1;
    }
    out + &text[done..]
}

pub fn render(markdown: &str) -> String {
    let mut out = String::new();
    for piece in pieces(markdown) {
        match piece {
            Piece::Text(text) => {
                for stretch in plain(&text).split_inclusive(char::is_whitespace) {
                    let word = stretch.trim_end();
                    out += &if is_address(word) { format!("<code>{}</code>", escape(word)) } else { escape(word) };
                    out += &stretch[word.len()..].replace('\n', "<br>");
                }
            }
            Piece::Verbatim(text) => out += &escape(&text),
            Piece::Open(style) => out += tags(&style).0,
            Piece::Close(Style::Link(url)) => out += &format!(" (<code>{}</code>)", escape(&url)),
            Piece::Close(style) => out += tags(&style).1,
        }
    }
    out
}

/// Whether a client could make a link of it: it has a scheme, or a dot between a name and two letters.
fn is_address(word: &str) -> bool {
    let is_domain =
        |w: &[u8]| w[0].is_ascii_alphanumeric() && w[1] == b'.' && w[2..].iter().all(u8::is_ascii_alphabetic);
    word.contains("://") || word.as_bytes().windows(4).any(is_domain)
}

fn tags(style: &Style) -> (&'static str, &'static str) {
    match style {
        Style::Bold => ("<strong>", "</strong>"),
        Style::Italic => ("<em>", "</em>"),
        Style::Struck => ("<del>", "</del>"),
        Style::Code => ("<code>", "</code>"),
        Style::Block(_) => ("<pre><code>", "</code></pre>"),
        Style::Link(_) => ("", ""),
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reply_holds_no_link_tag_or_mention_of_its_own() {
        assert_eq!(
            super::render("**hi** @Room <img src=x>\n[a](https://matrix.to/x) b.test"),
            "<strong>hi</strong> @\u{200b}Room &lt;img src=x&gt;<br>a (<code>https://matrix.to/x</code>) <code>b.test</code>"
        );
    }
}
