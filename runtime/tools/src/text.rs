//! Bounding text by characters, so that nothing is ever cut inside one.

use std::borrow::Cow;

/// The first `limit` characters of `text`.
pub fn head(text: &str, limit: usize) -> &str {
    text.char_indices().nth(limit).map_or(text, |(end, _)| &text[..end])
}

/// The last `limit` characters of `text`.
pub fn tail(text: &str, limit: usize) -> &str {
    text.char_indices().rev().take(limit).last().map_or("", |(start, _)| &text[start..])
}

/// `text` if it fits in `limit` characters; otherwise its start, and a note of what was left out.
pub fn bounded(text: &str, limit: usize) -> Cow<'_, str> {
    let kept = head(text, limit);
    if kept.len() == text.len() {
        return Cow::Borrowed(text);
    }
    let dropped = text[kept.len()..].chars().count();
    Cow::Owned(format!("{kept}\n[{dropped} more characters were cut: the limit is {limit}]"))
}

/// A short form of `text` for use within a line.
pub fn excerpt(text: &str, limit: usize) -> Cow<'_, str> {
    let kept = head(text, limit);
    if kept.len() == text.len() { Cow::Borrowed(text) } else { Cow::Owned(format!("{kept}…")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_count_characters_not_bytes() {
        assert_eq!(head("汉字🙂x", 3), "汉字🙂");
        assert_eq!(tail("汉字🙂x", 3), "字🙂x");
        assert_eq!((tail("汉", 0), tail("汉", 9)), ("", "汉"));
        assert_eq!(bounded("汉字", 2), "汉字");
        assert_eq!(bounded("汉字🙂x", 1), "汉\n[3 more characters were cut: the limit is 1]");
    }
}
