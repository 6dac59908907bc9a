//! Where a sender's own words end, and the mail that they reply to or forward begins.

/// What a mail program put below the sender's words.
pub(super) struct Quotation<'a> {
    /// With the lines that say who wrote it.
    pub whole: &'a str,
    /// Without those lines.
    message: &'a str,
}

impl Quotation<'_> {
    /// Whether it says `text` and no more, however a mail program has wrapped and marked it.
    pub(super) fn repeats(&self, text: &str) -> bool {
        let letters = |text: &str| text.chars().filter(|c| c.is_alphanumeric()).collect::<String>();
        letters(self.message) == letters(text)
    }
}

/// Answers that are written between quoted lines make sense only there, so such a quotation stays in the text.
pub(super) fn split(body: &str) -> (&str, Option<Quotation<'_>>) {
    let body = body.trim();
    let mut end = 0;
    let lines = body.split_inclusive('\n').map(|line| {
        end += line.len();
        (end - line.len(), line.trim())
    });
    let (starts, lines): (Vec<usize>, Vec<&str>) = lines.filter(|(_, line)| !line.is_empty()).unzip();
    let unmarked = (0..lines.len()).find(|&index| opens_copy(&lines[index..])).map(|first| {
        let header_end = |field: usize| Some(starts[field] + body[starts[field]..].find("\n\n")?);
        let first_field = if is_field(lines[first]) { first } else { first + 1 };
        (starts[first], header_end(first_field).unwrap_or(starts[first]))
    });
    let marked = || {
        let first = lines.iter().rposition(|line| !line.starts_with('>')).map_or(0, |last_own| last_own + 1);
        let message = *starts.get(first)?;
        Some((starts[first - attribution_lines(&lines[..first])], message))
    };
    match unmarked.or_else(marked) {
        Some((start, message)) => {
            (body[..start].trim_end(), Some(Quotation { whole: &body[start..], message: &body[message..] }))
        }
        None => (body, None),
    }
}

/// A copy without `>` opens with its headers. In any language a rule may come first, such as
/// `-----Original Message-----` or Outlook's line of underscores.
fn opens_copy(lines: &[&str]) -> bool {
    let is_one_of = |line: &str, names: &[&str]| {
        line.split_once(':').is_some_and(|(name, _)| names.contains(&name.trim_matches('*')))
    };
    let is_rule =
        |line: &str| ["--", "__"].iter().any(|mark| line.len() > 8 && line.starts_with(mark) && line.ends_with(mark));
    match lines {
        [first, second, third, ..] if is_rule(first) || *first == "Begin forwarded message:" => {
            is_field(second) && is_field(third)
        }
        [first, second, ..] => is_one_of(first, &["From"]) && is_one_of(second, &["Sent", "Date", "Subject"]),
        _ => false,
    }
}

fn is_field(line: &str) -> bool {
    line.split_once([':', '：']).is_some_and(|(name, value)| name.chars().count() <= 20 && !value.is_empty())
}

/// How many of the last lines say who is quoted, as in `On 3 May, Ann wrote:`. Gmail wraps a long one.
fn attribution_lines(lines: &[&str]) -> usize {
    let Some((last, before)) = lines.split_last().filter(|(last, _)| last.ends_with([':', '：'])) else { return 0 };
    let has_date = |line: &str| line.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty()).count() >= 2;
    let is_command = |line: &str| line.starts_with(['/', '!']);
    match before.last() {
        Some(line) if !has_date(last) && has_date(line) && !is_command(line) && line.ends_with(['<', '>']) => 2,
        _ if has_date(last) || last.contains('@') || last.ends_with("wrote:") => 1,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_senders_words_are_told_from_what_each_program_quotes() {
        for quoted in [
            "On Monday, Bot wrote:\n> Shall\n> I?\n>",
            "On Mon, 3 May 2027 at 10:00, Bot <\nbot@b.test> wrote:\n\n> Shall I?",
            "Am 03.05.27 um 10:00 schrieb Bot:\n> Shall I?",
            "> Shall I?",
            "-----Original Message-----\nFrom: Bot\nSent: Monday\n\nShall I?",
            "________________________________\nVon: Bot\nGesendet: Montag\n\nShall I?",
            "From: Bot\nSent: Monday\nTo: Ann\n\nShall I?",
            "------------------ 原始邮件 ------------------\n发件人：Bot\n主题：x\n\nShall I?",
        ] {
            let body = format!("yes\n\n{quoted}\n");
            let (own, quotation) = super::split(&body);
            let quotation = quotation.expect(quoted);
            assert_eq!((own, quotation.whole), ("yes", quoted));
            assert!(quotation.repeats("**Shall** I?") && !quotation.repeats("Shall"), "{quoted}");
        }
    }

    #[test]
    fn the_senders_own_lines_stay_theirs() {
        assert_eq!(super::split("Translate this:\n> Bonjour").0, "Translate this:");
        for body in ["> Which?\nThis one.\n> When?\nNow.", "Plan\n----------\nFirst, eat.\nThen sleep.", ""] {
            assert_eq!(super::split(body).0, body);
        }
    }
}
