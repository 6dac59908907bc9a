//! Reasoning that a model writes in its text, as a leading `<think>` block. Nobody is sent it.

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Passes on a reply's text, piece by piece, without that block.
#[derive(Default)]
pub(crate) struct ThinkFilter {
    state: State,
    /// What cannot be judged yet, since a tag may be split between pieces.
    held: String,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Start,
    Thinking,
    AfterThinking,
    Answer,
}

impl ThinkFilter {
    /// The answer in a whole reply. A block that never closes was cut short, and leaves none.
    pub fn answer(text: &str) -> &str {
        match text.trim_start().strip_prefix(OPEN) {
            Some(rest) => rest.split_once(CLOSE).map_or("", |(_, answer)| answer.trim_start()),
            None => text,
        }
    }

    /// Calls `show` with as much of the answer as this piece makes certain.
    pub fn push(&mut self, piece: &str, show: impl FnOnce(&str)) {
        if self.state == State::Answer {
            return show(piece);
        }
        self.held.push_str(if self.held.is_empty() { piece.trim_start() } else { piece });
        if self.state == State::Start {
            if self.held.starts_with(OPEN) {
                self.state = State::Thinking;
            } else if OPEN.starts_with(&self.held) {
                return;
            }
        }
        if self.state == State::Thinking {
            let Some((_, answer)) = self.held.split_once(CLOSE) else {
                self.held.drain(..self.held.floor_char_boundary(self.held.len().saturating_sub(CLOSE.len())));
                return;
            };
            (self.held, self.state) = (answer.trim_start().to_owned(), State::AfterThinking);
        }
        if !self.held.is_empty() {
            self.state = State::Answer;
            show(&self.held);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_is_the_answer_however_the_text_is_split() {
        let cases = [
            ("\n<think>二 < 三</think>\n\nFour. <think>", "Four. <think>"),
            ("<think></think>Four.", "Four."),
            ("<think>Never done", ""),
            ("<thin>ice", "<thin>ice"),
            ("Write <think>x</think> first.", "Write <think>x</think> first."),
        ];
        for (text, answer) in cases {
            assert_eq!(ThinkFilter::answer(text), answer);
            let letters: Vec<char> = text.chars().collect();
            for size in 1..=letters.len() {
                let (mut filter, mut draft) = (ThinkFilter::default(), String::new());
                for piece in letters.chunks(size) {
                    filter.push(&String::from_iter(piece), |shown| draft.push_str(shown));
                }
                assert_eq!(draft, answer, "in pieces of {size}");
            }
        }
    }
}
