//! The end of a command's output, kept in bounded memory however much it prints.

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::text;

/// The most characters of each stream that a result holds.
const MAX_CHARS: usize = 12_000;
const CHUNK_BYTES: usize = 64 << 10;

/// How much of the end is shown to a person who watches.
const LIVE_BYTES: usize = 4096;

/// The last bytes of both streams in the order of their arrival, as a terminal would have them.
#[derive(Default)]
pub(super) struct Live(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    bytes: Vec<u8>,
    is_cut: bool,
    is_shown: bool,
}

impl Live {
    fn push(&self, chunk: &[u8]) {
        let recent = &mut *self.0.lock();
        recent.bytes.extend_from_slice(&chunk[chunk.len().saturating_sub(LIVE_BYTES + 1)..]);
        let excess = recent.bytes.len().saturating_sub(LIVE_BYTES);
        recent.bytes.drain(..excess);
        (recent.is_cut, recent.is_shown) = (recent.is_cut || excess > 0, false);
    }

    /// From the start of a line, where there is one.
    pub(super) fn text(&self) -> String {
        let recent = self.0.lock();
        let text = String::from_utf8_lossy(&recent.bytes);
        let whole_lines = text.split_once('\n').map(|(_, rest)| rest).filter(|rest| recent.is_cut && !rest.is_empty());
        whole_lines.unwrap_or(&text).to_owned()
    }

    /// The text, if more has come since the last call.
    pub(super) fn news(&self) -> Option<String> {
        let was_shown = std::mem::replace(&mut self.0.lock().is_shown, true);
        (!was_shown).then(|| self.text()).filter(|text| !text.is_empty())
    }
}

/// The last bytes of one stream.
pub(super) struct Tail<'a> {
    bytes: Vec<u8>,
    dropped: u64,
    /// Pairs of a variable's name and its secret value.
    secrets: &'a [(String, String)],
}

impl<'a> Tail<'a> {
    pub(super) fn new(secrets: &'a [(String, String)]) -> Self {
        Self { bytes: Vec::new(), dropped: 0, secrets }
    }

    /// Reads `pipe` to its end. What was read so far is kept if this is cancelled.
    pub(super) async fn drain(&mut self, pipe: Option<impl AsyncRead + Unpin>, live: &Live) {
        let Some(mut pipe) = pipe else { return };
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            self.push(&chunk[..length]);
            live.push(&chunk[..length]);
        }
    }

    fn push(&mut self, chunk: &[u8]) {
        self.bytes.extend_from_slice(chunk);
        let keep = 4 * MAX_CHARS + self.longest_secret();
        if self.bytes.len() > 2 * keep {
            let mut cut = self.bytes.len() - keep;
            // Half a secret would not be recognised later, so the cut moves past any that it would split.
            while let Some(end) = self.end_of_secret_across(cut) {
                cut = end;
            }
            self.bytes.drain(..cut);
            self.dropped += cut as u64;
        }
    }

    fn longest_secret(&self) -> usize {
        self.secrets.iter().map(|(_, value)| value.len()).max().unwrap_or(0)
    }

    fn end_of_secret_across(&self, cut: usize) -> Option<usize> {
        self.secrets.iter().find_map(|(_, value)| {
            let mut starts = (cut + 1).saturating_sub(value.len())..cut;
            starts.find(|start| self.bytes[*start..].starts_with(value.as_bytes())).map(|start| start + value.len())
        })
    }

    /// The text, without secrets, and with a note if its start is missing.
    pub(super) fn text(&self) -> String {
        let mut whole = String::from_utf8_lossy(&self.bytes).into_owned();
        let mut secrets: Vec<_> = self.secrets.iter().collect();
        secrets.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        for (name, value) in secrets {
            whole = whole.replace(value, &format!("<redacted:{name}>"));
        }
        let kept = text::tail(&whole, MAX_CHARS);
        if self.dropped == 0 && kept.len() == whole.len() {
            return whole;
        }
        let total = self.dropped + self.bytes.len() as u64;
        format!("[It printed {total} bytes; these are the last {MAX_CHARS} characters.]\n{kept}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_held_in_bounded_memory_and_cut_between_characters() {
        let mut tail = Tail::new(&[]);
        for chunk in "汉🙂".repeat(500_000).as_bytes().chunks(4099) {
            tail.push(chunk);
            assert!(tail.bytes.capacity() < 1 << 20);
        }
        let text = tail.text();
        assert!(text.starts_with("[It printed 3500000 bytes") && text.ends_with("汉🙂") && !text.contains('\u{fffd}'));
    }

    #[test]
    fn no_part_of_a_secret_survives_the_cut() {
        let secrets = [("KEY".to_owned(), format!("begin{}end", "s".repeat(997)))];
        let mut tail = Tail::new(&secrets);
        for chunk in secrets[0].1.repeat(300).as_bytes().chunks(4099) {
            tail.push(chunk);
        }
        let text = tail.text();
        assert!(text.contains("<redacted:KEY>") && !text.contains("ss") && !text.contains("end"), "{text}");
    }
}
