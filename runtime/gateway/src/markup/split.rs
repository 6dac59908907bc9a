//! Cutting a long reply into messages that a service takes.

use unicode_segmentation::UnicodeSegmentation;

/// A longer line is not carried from part to part as a fence.
const LONGEST_FENCE: usize = 64;

/// Parts of at most `limit` UTF-16 units, cut between lines, else words, else characters. A code block that is cut
/// is closed and opened again.
pub fn split(markdown: &str, limit: usize) -> Vec<String> {
    let room = limit.saturating_sub(2 * (LONGEST_FENCE + 1)).max(2);
    let (mut parts, mut part, mut size) = (Vec::new(), String::new(), 0);
    let mut fence: Option<&str> = None;
    for line in markdown.split_inclusive('\n') {
        for piece in cut(line, room) {
            if size + units(piece) > room {
                if let Some(opening) = fence {
                    part.extend([if part.ends_with('\n') { "" } else { "\n" }, marks(opening)]);
                }
                parts.push(std::mem::replace(
                    &mut part,
                    fence.map(|opening| format!("{opening}\n")).unwrap_or_default(),
                ));
                size = 0;
            }
            part.push_str(piece);
            size += units(piece);
        }
        let line = line.trim();
        fence = match fence {
            Some(opening) if line.starts_with(marks(opening)) && marks(line) == line => None,
            None if marks(line).len() >= 3
                && line.len() <= LONGEST_FENCE
                && !line[marks(line).len()..].contains('`') =>
            {
                Some(line)
            }
            unchanged => unchanged,
        };
    }
    parts.push(part);
    parts.retain(|part| !part.trim().is_empty());
    parts
}

/// The run of backticks or tildes that a line starts with.
fn marks(line: &str) -> &str {
    let mark = if line.starts_with('~') { '~' } else { '`' };
    &line[..line.len() - line.trim_start_matches(mark).len()]
}

/// The line whole if it fits, and otherwise its largest pieces that do.
fn cut(line: &str, room: usize) -> Vec<&str> {
    let finer: [fn(&str) -> Vec<&str>; 3] = [
        |text| text.split_inclusive(' ').collect(),
        |text| text.graphemes(true).collect(),
        |text| text.split_inclusive(|_| true).collect(),
    ];
    finer.into_iter().fold(vec![line], |pieces, finer| {
        pieces.into_iter().flat_map(|piece| if units(piece) <= room { vec![piece] } else { finer(piece) }).collect()
    })
}

fn units(text: &str) -> usize {
    text.encode_utf16().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_lost_and_every_part_fits() {
        for text in
            ["word ".repeat(900), "汉😀".repeat(900), "line\n".repeat(900), format!("e{}", "\u{301}".repeat(900))]
        {
            let parts = split(&text, 300);
            assert!(parts.len() > 1 && parts.iter().all(|part| units(part) <= 300));
            assert_eq!(parts.concat(), text);
        }
    }

    #[test]
    fn a_code_block_that_is_cut_goes_on_in_the_next_part() {
        let parts = split(&format!("```py\n{}```\n", "print(1)\n".repeat(100)), 400);
        assert!(parts.len() > 1);
        assert!(
            parts.iter().all(|part| part.starts_with("```py\n") && part.trim_end().ends_with("\n```")),
            "{parts:?}"
        );
    }
}
