//! Text that is safe to put on a terminal. Whatever enters it has its control characters spelt out, so the only
//! escape sequences that are ever written are the styles added here.

use std::fmt::{self, Display, Write};
use std::ops::Range;

use anstyle::{AnsiColor, Style};
use textwrap::core::Word;
use unicode_width::UnicodeWidthStr;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// Whether a terminal would act on this character, or reorder its neighbours, instead of showing it.
pub fn is_unsafe(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fff9}'..='\u{fffb}')
}

/// Unsafe characters are spelt out, not dropped, so that an approval prompt hides nothing of a command.
pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\r' if chars.peek() == Some(&'\n') => {}
            c if is_unsafe(c) => cleaned.extend(c.escape_default()),
            c => cleaned.push(c),
        }
    }
    cleaned
}

/// Styled runs of cleaned text: `Text::new().bold(id).plain(" ").dim(path)`. Strings convert with `.into()`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text {
    plain: String,
    /// Where each run ends in `plain`, and its style.
    runs: Vec<(usize, Style)>,
}

impl Text {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn push(&mut self, style: Style, text: &str) {
        self.push_clean(style, &clean(text));
    }

    fn push_clean(&mut self, style: Style, text: &str) {
        if text.is_empty() {
            return;
        }
        self.plain.push_str(text);
        match self.runs.last_mut() {
            Some((end, last)) if *last == style => *end = self.plain.len(),
            _ => self.runs.push((self.plain.len(), style)),
        }
    }

    pub fn styled(mut self, style: Style, text: impl Display) -> Self {
        self.push(style, &text.to_string());
        self
    }

    pub fn plain(self, text: impl Display) -> Self {
        self.styled(Style::new(), text)
    }

    pub fn bold(self, text: impl Display) -> Self {
        self.styled(BOLD, text)
    }

    pub fn dim(self, text: impl Display) -> Self {
        self.styled(DIM, text)
    }

    pub fn good(self, text: impl Display) -> Self {
        self.styled(GOOD, text)
    }

    pub fn warn(self, text: impl Display) -> Self {
        self.styled(WARN, text)
    }

    pub fn bad(self, text: impl Display) -> Self {
        self.styled(BAD, text)
    }

    pub fn accent(self, text: impl Display) -> Self {
        self.styled(ACCENT, text)
    }

    /// A unified diff, with added and removed lines in colour.
    pub fn diff(diff: &str) -> Self {
        diff.trim_end_matches('\n').split_inclusive('\n').fold(Self::new(), |text, line| match line.as_bytes() {
            [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => text.bold(line),
            [b'+', ..] => text.good(line),
            [b'-', ..] => text.bad(line),
            [b'@', ..] => text.accent(line),
            _ => text.plain(line),
        })
    }

    pub fn append(mut self, other: &Text) -> Self {
        for (style, run) in other.runs_in(0..other.plain.len()) {
            self.push_clean(style, run);
        }
        self
    }

    pub fn as_str(&self) -> &str {
        &self.plain
    }

    pub fn is_empty(&self) -> bool {
        self.plain.is_empty()
    }

    /// The columns that the widest line takes.
    pub fn width(&self) -> usize {
        self.plain.lines().map(UnicodeWidthStr::width).max().unwrap_or(0)
    }

    /// Breaks into lines of at most `width` columns, between words where it can.
    pub fn wrap(&self, width: usize) -> Vec<Text> {
        // A tab's width depends on where it lands, so it cannot be measured.
        if self.plain.contains('\t') {
            let mut spaced = Text::new();
            for (style, run) in self.runs_in(0..self.plain.len()) {
                spaced.push_clean(style, &run.replace('\t', "    "));
            }
            return spaced.wrap(width);
        }
        let options = textwrap::Options::new(width.max(2))
            .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit)
            .word_separator(textwrap::WordSeparator::Custom(words))
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let mut cursor = 0;
        let lines = textwrap::wrap(&self.plain, options).into_iter().map(|line| {
            let start = cursor + self.plain[cursor..].find(&*line).unwrap_or(0);
            cursor = start + line.len();
            self.slice(start..cursor)
        });
        lines.collect()
    }

    /// The first line, cut with an ellipsis if it is wider than `width` or more lines follow.
    pub fn shorten(&self, width: usize) -> Text {
        if self.width() <= width && !self.plain.contains(['\n', '\t']) {
            return self.clone();
        }
        let mut used = 1;
        let end = self.plain.char_indices().find(|&(_, c)| {
            used += unicode_width::UnicodeWidthChar::width(c).unwrap_or(0);
            c == '\n' || c == '\t' || used > width
        });
        self.slice(0..end.map_or(self.plain.len(), |(at, _)| at)).dim("…")
    }

    fn slice(&self, range: Range<usize>) -> Text {
        let mut slice = Text::new();
        for (style, run) in self.runs_in(range) {
            slice.push_clean(style, run);
        }
        slice
    }

    fn runs_in(&self, range: Range<usize>) -> impl Iterator<Item = (Style, &str)> {
        let first = self.runs.partition_point(|&(end, _)| end <= range.start);
        let mut start = range.start;
        self.runs[first..].iter().map_while(move |&(end, style)| {
            let run = start..end.min(range.end);
            start = run.end;
            (!run.is_empty()).then(|| (style, &self.plain[run]))
        })
    }

    /// The text with its styles as escape sequences.
    pub(super) fn ansi(&self) -> String {
        let mut ansi = String::with_capacity(self.plain.len());
        for (style, run) in self.runs_in(0..self.plain.len()) {
            let _ = write!(ansi, "{style}{run}{style:#}");
        }
        ansi
    }
}

/// Unicode's places to break a line, but for those inside a path or a URL, which should stay in one piece to be copied.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let (mut start, mut end) = (0, 0);
    Box::new(textwrap::WordSeparator::UnicodeBreakProperties.find_words(line).filter_map(move |word| {
        end += word.word.len() + word.whitespace.len();
        let is_plain = |c: char| c.is_ascii_graphic();
        let goes_on = line[..end].ends_with(is_plain) && line[end..].starts_with(is_plain);
        (!goes_on).then(|| Word::from(&line[std::mem::replace(&mut start, end)..end]))
    }))
}

impl Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.plain)
    }
}

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        Text::new().plain(text.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_overrides_are_spelt_out() {
        let text = Text::from("a\x1b[2J\u{9b}b\rc\u{202e}d\r\ne\t世");
        assert_eq!(text.ansi(), "a\\u{1b}[2J\\u{9b}b\\rc\\u{202e}d\ne\t世");
    }

    #[test]
    fn wrapping_counts_columns_and_keeps_styles() {
        let lines = Text::new().plain("one ").bold("two 你好世界再见").wrap(8);
        assert_eq!(lines.iter().map(Text::as_str).collect::<Vec<_>>(), ["one two", "你好世界", "再见"]);
        assert_eq!(lines[0], Text::new().plain("one ").bold("two"));
        assert_eq!(lines[2], Text::new().bold("再见"));
    }

    #[test]
    fn a_path_is_not_broken_while_it_fits_a_line() {
        let lines = Text::from("see agent/input/a-b.py").wrap(20);
        assert_eq!(lines.iter().map(Text::as_str).collect::<Vec<_>>(), ["see", "agent/input/a-b.py"]);
    }

    #[test]
    fn shortening_never_splits_a_character() {
        assert_eq!(Text::from("你好世界").shorten(6).as_str(), "你好…");
        assert_eq!(Text::from("one\ntwo").shorten(20).as_str(), "one…");
        assert_eq!(Text::from("fits").shorten(4).as_str(), "fits");
    }
}
