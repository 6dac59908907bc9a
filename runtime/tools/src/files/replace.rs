//! Replacing text in a file, whatever its line ends.
//!
//! Models write `\n`, and a file may end any of its lines with `\r\n`. So text is matched without regard to line
//! ends: each line that stays keeps its own, and a new line takes that of the line which it replaces or follows.

use similar::{Algorithm, capture_diff_slices_deadline};

use super::edit::{DIFF_TIME, check_size};
use super::near_miss;
use crate::ToolError;

/// Replaces `old` in `text`. `count` is given the number of matches and says how many of them to replace.
/// If there is none, the error shows the closest lines, where `may_quote` allows that.
pub(crate) fn replace(
    text: &str,
    old: &str,
    new: &str,
    may_quote: bool,
    count: impl FnOnce(usize) -> Result<usize, ToolError>,
) -> Result<String, ToolError> {
    let count = |found: usize| match found {
        0 => Err(not_found(may_quote.then(|| near_miss::describe(text, old)).flatten())),
        _ => count(found),
    };
    let [plain_text, plain_old, plain_new] = [text, old, new].map(|part| part.replace("\r\n", "\n"));
    let is_about_line_ends = plain_old == plain_new || old.ends_with('\r');
    if is_about_line_ends || !text.contains('\n') {
        return Ok(text.replacen(old, new, how_many(text, old, new, count)?));
    }
    let count = how_many(&plain_text, &plain_old, &plain_new, count)?;
    let has_return: Vec<bool> = text.match_indices('\n').map(|(at, _)| text[..at].ends_with('\r')).collect();
    let mut after = String::with_capacity(text.len());
    // `line_of` says which line of the file lends its end to each line of `part`.
    let mut write = |part: &str, line_of: &dyn Fn(usize) -> usize| {
        for (index, line) in part.split_inclusive('\n').enumerate() {
            match line.strip_suffix('\n') {
                Some(words) if has_return[line_of(index).min(has_return.len() - 1)] => after.extend([words, "\r\n"]),
                _ => after.push_str(line),
            }
        }
    };
    let origins = origins(&plain_old, &plain_new);
    let (mut done, mut line) = (0, 0);
    for (start, _) in plain_text.match_indices(&plain_old).take(count) {
        let kept = &plain_text[done..start];
        write(kept, &|index| line + index);
        line += kept.matches('\n').count();
        write(&plain_new, &|index| line + origins[index]);
        line += plain_old.matches('\n').count();
        done = start + plain_old.len();
    }
    write(&plain_text[done..], &|index| line + index);
    Ok(after)
}

/// The closest lines are the file's own text. That makes it a failure, which marks the session and passes the hooks.
fn not_found(closest: Option<String>) -> ToolError {
    match closest {
        Some(closest) => ToolError::Failed(format!("The old text is not in the file. {closest}")),
        None => ToolError::invalid(
            "The old text is not in the file. Read the file, and copy the text exactly, with its spaces.",
        ),
    }
}

fn how_many(
    text: &str,
    old: &str,
    new: &str,
    count: impl FnOnce(usize) -> Result<usize, ToolError>,
) -> Result<usize, ToolError> {
    let found = text.matches(old).count();
    let count = count(found)?.min(found);
    check_size((text.len() - count * old.len()).saturating_add(count.saturating_mul(new.len())))?;
    Ok(count)
}

/// For each line of `new`, the line of `old` that it keeps, replaces or follows.
fn origins(old: &str, new: &str) -> Vec<usize> {
    let [old, new] = [old, new].map(|text| text.split('\n').collect::<Vec<_>>());
    let mut origins = vec![0; new.len()];
    let deadline = std::time::Instant::now() + DIFF_TIME;
    for change in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline)) {
        let before = change.old_range();
        for (step, line) in change.new_range().enumerate() {
            origins[line] = (before.start + step).min(before.end.saturating_sub(1));
        }
    }
    origins
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_line_that_stays_keeps_its_end() {
        for (text, old, new, after) in [
            ("a\r\nb\r\nc\n", "a\nb", "a\n2", "a\r\n2\r\nc\n"),
            ("a\nb\r\nc\n", "a\nb\nc\n", "0\na\nb\nc\n", "0\na\nb\r\nc\n"),
            ("a\nb\r\nc\nd\r\n", "a\nb\nc\nd", "a\nc\nd", "a\nc\nd\r\n"),
            ("x\r\ny\nx\n", "x", "1\n2", "1\r\n2\r\ny\n1\n2\n"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\nb\r\n", "a\r\nb", "a\r\nc", "a\nc\r\n"),
            ("a\r\nb\n", "\nb", "\nc", "a\r\nc\n"),
            ("a\r\r\nb\rc\n", "c", "d", "a\r\r\nb\rd\n"),
            ("a\r\nb\n", "a\r\n", "a\n", "a\nb\n"),
            ("a", "a", "a\nb", "a\nb"),
        ] {
            assert_eq!(super::replace(text, old, new, true, Ok).unwrap(), after, "{old:?} in {text:?}");
        }
    }
}
