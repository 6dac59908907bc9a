//! Links in a reply to a channel or an editor. In a session that is both untrusted and private, the model can be led
//! to put private text in a link's address and hide that behind a label, or in a picture, which a client fetches unasked.

use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};

use super::Turn;

/// A reply can nest a picture in a link, and taking one apart can complete another.
const MOST_PASSES: usize = 4;

impl Turn {
    pub(super) fn disarm_links(&self, text: &mut String) {
        let marks = self.record.marks();
        if !self.origin.is_rendered || !marks.is_untrusted() || !marks.is_private() || !text.contains(']') {
            return;
        }
        // If the store cannot be read, nothing is vouched for.
        let vouched = self.vouched().ok();
        *text = with_plain_addresses(text, |address| vouched.as_ref().is_some_and(|vouched| vouched.covers(address)));
    }
}

/// `markdown` with each link and picture that is not vouched for written as its label and its address.
pub fn with_plain_addresses(markdown: &str, is_vouched: impl Fn(&str) -> bool) -> String {
    let mut text = markdown.to_owned();
    // Each look at what vouches reads all that the operator typed, so only so many links get one.
    let mut looks = 0..crate::guarded::MOST_DESTINATIONS;
    for _ in 0..MOST_PASSES {
        let found = labelled_links(&text, |address| looks.next().is_some() && is_vouched(address));
        if found.is_empty() {
            return text;
        }
        let (mut plain, mut done) = (String::new(), 0);
        for Link { range, label, address } in found {
            plain += &text[done..range.start];
            let address: String = address.chars().map(escaped).collect();
            plain += &if label.trim().is_empty() {
                address
            } else {
                format!("{} ({address})", label.replace(['[', ']', '<'], ""))
            };
            done = range.end;
        }
        text = plain + &text[done..];
    }
    text.replace(']', "\u{ff3d}")
}

/// Percent-encodes what could end the address early, or start markup in it.
fn escaped(character: char) -> String {
    match character {
        '[' | ']' | '(' | ')' | '<' | '>' | '`' | '*' | '\\' | '|' | '\0'..=' ' => format!("%{:02X}", character as u32),
        _ => character.into(),
    }
}

struct Link {
    range: Range<usize>,
    label: String,
    address: String,
}

/// The links and pictures that are not vouched for, but for those inside another.
fn labelled_links(markdown: &str, mut is_vouched: impl FnMut(&str) -> bool) -> Vec<Link> {
    let mut found: Vec<Link> = Vec::new();
    for (event, range) in Parser::new_ext(markdown, Options::ENABLE_STRIKETHROUGH).into_offset_iter() {
        let around = found.last_mut().filter(|link| range.start < link.range.end);
        match (event, around) {
            (Event::Start(Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. }), _) => {}
            (Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }), None)
                if !is_vouched(&dest_url) =>
            {
                found.push(Link { range, label: String::new(), address: dest_url.into_string() });
            }
            (Event::Text(words) | Event::Code(words), Some(link)) => link.label += &words,
            (Event::SoftBreak | Event::HardBreak, Some(link)) => link.label.push(' '),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_vouched_link_keeps_its_label() {
        let plain = |markdown| with_plain_addresses(markdown, |address| address == "https://a.test");
        assert_eq!(
            plain("[ok](https://a.test), [**see**](https://b.test/?q=1)."),
            "[ok](https://a.test), see (https://b.test/?q=1)."
        );
        assert_eq!(plain("![](https://b.test/x.png)"), "https://b.test/x.png");
        assert_eq!(plain("[![a](https://b.test/p)](https://a.test)"), "[a (https://b.test/p)](https://a.test)");
        assert_eq!(plain("[see][1]\n\n[1]: https://b.test"), "see (https://b.test)\n\n[1]: https://b.test");
        assert_eq!(plain("`[code](https://b.test)`"), "`[code](https://b.test)`");
    }

    #[test]
    fn taking_a_link_apart_leaves_no_other() {
        let nested = format!("{}x{}", "[".repeat(9), "](https://b.test)".repeat(9));
        for markdown in [&nested, "[a](<https://b.test/[c](https://b.test)>)"] {
            assert!(labelled_links(&with_plain_addresses(markdown, |_| false), |_| false).is_empty(), "{markdown}");
        }
    }
}
