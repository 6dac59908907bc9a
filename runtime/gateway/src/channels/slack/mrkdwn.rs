//! Slack's markup, both ways. Mentions and links are written in angle brackets, so escaping those keeps text as text.

use crate::markup::{Piece, Style, pieces};

pub fn render(markdown: &str) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let mut out = String::new();
    for piece in pieces(markdown) {
        out += &match piece {
            Piece::Text(text) => escape(&text),
            // Slack has no longer fence, so a fence inside a block is broken up instead.
            Piece::Verbatim(text) => escape(&text).replace("``", "`\u{200b}`\u{200b}"),
            Piece::Open(Style::Link(url)) => format!("<{}|", escape(&url).replace('|', "%7C")),
            Piece::Close(Style::Link(_)) => ">".into(),
            Piece::Open(Style::Block(_)) => "```\n".into(),
            Piece::Close(Style::Block(_)) => "\n```".into(),
            Piece::Open(style) | Piece::Close(style) => match style {
                Style::Bold => "*",
                Style::Italic => "_",
                Style::Struck => "~",
                _ => "`",
            }
            .into(),
        };
    }
    out
}

/// What a person typed, without the brackets and escapes that Slack adds.
pub fn read(text: &str) -> String {
    let mut segments = text.split('<');
    let mut out = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let Some((inside, after)) = segment.split_once('>') else {
            out.extend(["<", segment]);
            continue;
        };
        out += &match inside.split_once('|') {
            Some((target, "")) => target.to_owned(),
            // Slack made the link from the label, so the label is all that was typed.
            Some((target, label))
                if matches!(target.strip_suffix(label), Some("" | "http://" | "mailto:" | "tel:")) =>
            {
                label.to_owned()
            }
            Some((target, label)) => format!("{label} ({target})"),
            None => inside.to_owned(),
        };
        out += after;
    }
    out.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_cannot_write_a_mention() {
        let rendered = render("a <!channel> &lt;@U1&gt; **b** [x><!here](https://a.test/|)");
        assert_eq!(rendered, "a &lt;!channel&gt; &lt;@U1&gt; *b* <https://a.test/%7C|x&gt;&lt;!here>");
    }

    #[test]
    fn what_slack_adds_is_taken_off() {
        assert_eq!(
            read("a &lt; b &amp;&amp; <http://x.test|x.test> <https://y.test>"),
            "a < b && x.test https://y.test"
        );
    }

    #[test]
    fn a_label_that_ends_its_address_does_not_replace_it() {
        assert_eq!(read("<https://a.test/pull/42|42> <#C1|> 1 < 2"), "42 (https://a.test/pull/42) #C1 1 < 2");
    }
}
