//! Text for people and models: bounding it without cutting a character, fitting it on a line or in a code block, and
//! writing numbers.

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

/// The words of `text`, with one space between them and no control character.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// A Markdown code block. Its fence is longer than any run of backticks in `text`, so nothing there can end it.
pub fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end_matches('\n'))
}

/// With a comma between thousands.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let comma = |at: usize| (at > 0 && (digits.len() - at).is_multiple_of(3)).then_some(',');
    digits.char_indices().flat_map(|(at, digit)| comma(at).into_iter().chain([digit])).collect()
}

/// Such as `1 session` and `1,200 sessions`.
pub fn counted(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(number), if number == 1 { one } else { many })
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

    #[test]
    fn nothing_in_a_text_ends_its_line_or_its_code_block() {
        assert_eq!(one_line(" a\r\n\u{1b}b\u{2028}c "), "a b c");
        assert_eq!(fenced("sh", "a\n"), "```sh\na\n```");
        assert_eq!(fenced("", "````"), "`````\n````\n`````");
    }
}
