//! Keeps a package's own text from passing for the host's: it cannot start a line, move the cursor or turn invisible.

use demiurge_surface::consent::Signer;

/// The most characters of a package's prose that a preview shows.
const LONGEST_PROSE: usize = 200;

/// `text` in full and on one line, with every invisible character and every extra space written as an escape.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let (mut previous, mut marks) = ('\0', 0);
    for c in text.chars() {
        marks = if is_accent(c) { marks + 1 } else { 0 };
        match c {
            // Many scripts need a few marks on a letter. A tall stack of them covers the lines around it.
            _ if (1..=3).contains(&marks) => shown.push(c),
            // A run of spaces could push what follows to the start of the terminal's next row.
            ' ' if previous == ' ' => shown.push_str("\\x20"),
            '"' | '\'' | '\\' => shown.push(c),
            '\u{115f}' | '\u{1160}' | '\u{2800}' | '\u{3164}' | '\u{ffa0}' => shown.extend(c.escape_unicode()),
            _ => shown.extend(c.escape_debug()),
        }
        previous = c;
    }
    shown
}

/// Whether `c` is a visible mark that combines with the letter before it.
fn is_accent(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{34e}' | '\u{591}'..='\u{109f}' | '\u{3099}'..='\u{309a}')
        && c.escape_debug().len() > 1
        && format!("a{c}").escape_debug().count() == 2
}

/// A description by a package, shortened and made inert. Nothing that carries authority goes through here.
pub fn prose(text: &str) -> String {
    let mut words = text.split_whitespace().flat_map(|word| [" ", word]).skip(1).flat_map(str::chars);
    let start: String = words.by_ref().take(LONGEST_PROSE).collect();
    inert(&start) + if words.next().is_some() { "…" } else { "" }
}

/// A certificate can give its holder any name that the list of signers has a pattern for.
pub(crate) fn inert_signer(signer: &Signer) -> Signer {
    Signer { key: inert(&signer.key), name: signer.name.as_deref().map(inert) }
}

/// Inert text in quotation marks that it cannot close.
pub(crate) fn quoted(inert: &str) -> String {
    format!("\"{}\"", inert.replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_invisible_survives() {
        assert_eq!(
            inert("a\nb\r\u{1b}[2J\u{202e}\u{200b}\u{2028}c   d"),
            r"a\nb\r\u{1b}[2J\u{202e}\u{200b}\u{2028}c \x20\x20d"
        );
        assert_eq!(inert("记忆 \"é\" it's"), "记忆 \"é\" it's");
    }

    #[test]
    fn letters_keep_their_marks_but_not_a_stack_of_them() {
        assert_eq!(inert("e\u{308} हिन्दी"), "e\u{308} हिन्दी");
        assert!(inert(&format!("e{}", "\u{308}".repeat(4))).ends_with(r"\u{308}"));
    }

    #[test]
    fn prose_is_one_short_line() {
        assert_eq!(prose("  two\n\n lines "), "two lines");
        assert_eq!(prose(&"长".repeat(5000)).chars().count(), LONGEST_PROSE + 1);
    }
}
