//! A turn's drafts and messages as one text that only grows, for a client that cannot take back what it was sent.

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

/// Finding out whether a bracket is in code takes a parse of the whole draft, so a longer one waits for its message.
const LONGEST_PARSED: usize = 64 << 10;

/// Feed it what a [`crate::FrontEnd`] hears in a turn whose request `is_append_only`, and send what it returns.
#[derive(Default)]
pub struct ReplyStream {
    draft: String,
    /// How much of the draft is known to hold no link. A link may yet be rewritten, so it waits for the message.
    linkless: usize,
    /// What the client has of a message that has not been delivered yet.
    ahead: String,
    /// Other messages, which were delivered in the middle of that one.
    waiting: Vec<String>,
    has_text: bool,
}

/// What to send next.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Addition {
    /// Whether the last words that were sent turned out not to be the reply, which the client must be told.
    pub voids: bool,
    pub text: String,
}

impl ReplyStream {
    pub fn draft(&mut self, more: &str) -> Addition {
        let start = self.draft.len();
        self.draft.push_str(more);
        // A second attempt that repeats the words of the first goes on where that one broke off.
        let earlier = self.ahead.as_bytes().get(start..).unwrap_or_default();
        let voids = earlier.iter().zip(more.bytes()).any(|(earlier, now)| *earlier != now);
        if voids {
            self.ahead.clear();
        }
        let may_show_code = || self.draft.as_bytes()[start.saturating_sub(1)..].iter().any(|byte| b"[`".contains(byte));
        if !self.draft[self.linkless..].contains('[') {
            self.linkless = self.draft.len();
        } else if self.draft.len() <= LONGEST_PARSED && may_show_code() {
            self.linkless = first_bracket_outside_code(&self.draft, self.linkless);
        }
        let fresh = self.draft.get(self.ahead.len()..self.linkless).unwrap_or_default().to_owned();
        let text = if self.ahead.is_empty() { self.paragraph(&fresh) } else { fresh.clone() };
        if !text.is_empty() {
            self.ahead.push_str(&fresh);
        }
        Addition { voids, text }
    }

    /// The next draft starts afresh, because the request is being made again or the model has called a tool.
    pub fn end_draft(&mut self) {
        self.draft.clear();
        self.linkless = 0;
    }

    pub fn message(&mut self, text: &str) -> Addition {
        if self.ahead.is_empty() {
            return Addition { voids: false, text: self.paragraph(text) };
        }
        let Some(rest) = rest_of(text, &self.ahead) else {
            self.waiting.push(text.to_owned());
            return Addition::default();
        };
        self.ahead.clear();
        self.end_draft();
        Addition { voids: false, text: rest.to_owned() + &self.release() }
    }

    /// Call this when the turn has ended.
    pub fn finish(&mut self) -> Addition {
        Addition { voids: !std::mem::take(&mut self.ahead).is_empty(), text: self.release() }
    }

    fn release(&mut self) -> String {
        std::mem::take(&mut self.waiting).iter().map(|text| self.paragraph(text)).collect()
    }

    fn paragraph(&mut self, text: &str) -> String {
        if text.trim().is_empty() {
            return String::new();
        }
        if std::mem::replace(&mut self.has_text, true) { format!("\n\n{text}") } else { text.to_owned() }
    }
}

/// What `message` has beyond `ahead`, if it starts with that. The turn may have trimmed it, or have made a plain
/// address of a picture, whose `!` was sent already.
fn rest_of<'a>(message: &'a str, ahead: &str) -> Option<&'a str> {
    let (message, ahead) = (message.trim_start(), ahead.trim_start());
    let after_picture = || message.strip_prefix(ahead.strip_suffix('!')?).filter(|rest| !rest.starts_with('['));
    message.strip_prefix(ahead).or((message == ahead.trim_end()).then_some("")).or_else(after_picture)
}

/// Where a link could start, at or after `from`, whatever text is still to come.
fn first_bracket_outside_code(markdown: &str, mut from: usize) -> usize {
    let next_bracket = |from: usize| markdown[from..].find('[').map_or(markdown.len(), |offset| from + offset);
    from = next_bracket(from);
    let mut is_in_block = false;
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        let is_code = match event {
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => {
                is_in_block = !is_in_block;
                false
            }
            Event::Text(_) => is_in_block,
            // One more backtick would undo a span that ends with the text.
            Event::Code(_) => range.end < markdown.len(),
            _ => false,
        };
        if is_code && range.contains(&from) {
            from = next_bracket(range.end);
        }
    }
    from
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drafted(stream: &mut ReplyStream, text: &str) -> String {
        text.chars().map(|character| stream.draft(&character.to_string()).text).collect()
    }

    #[test]
    fn a_possible_link_waits_for_the_message_and_code_does_not() {
        let (mut stream, code) = (ReplyStream::default(), "Use `a[0]`:\n\n```\nb[1]\n```\n\nSee !");
        assert_eq!(drafted(&mut stream, &format!("{code}[x](https://b.test) now")), code);
        let delivered = format!("{}x (https://b.test) now", code.trim_end_matches('!'));
        assert_eq!(stream.message(&delivered).text, "x (https://b.test) now");
        assert_eq!(stream.finish(), Addition::default());
        assert_eq!(drafted(&mut ReplyStream::default(), "`![](https://b.test)``"), "`!");
    }

    #[test]
    fn a_second_attempt_voids_only_words_that_it_does_not_repeat() {
        let mut stream = ReplyStream::default();
        drafted(&mut stream, "今天 is");
        stream.end_draft();
        assert_eq!(drafted(&mut stream, "今天 is fine"), " fine");
        stream.end_draft();
        assert_eq!(stream.draft("今年"), Addition { voids: true, text: "\n\n今年".into() });
        assert!(stream.finish().voids);
    }

    #[test]
    fn a_message_that_comes_in_the_middle_of_another_follows_it() {
        let mut stream = ReplyStream::default();
        let sent = [stream.draft("\nOne "), stream.message("Aside."), stream.draft("two "), stream.message("One two")];
        assert_eq!(sent.map(|addition| addition.text).concat(), "\nOne two \n\nAside.");
    }
}
