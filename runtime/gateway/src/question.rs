//! An approval as a message: its words, and the code by which it is answered.

use std::time::Duration;

use demiurge_agent::{ApprovalRequest, Preview};

use crate::markup::code_block;

/// How long someone who is watching has to answer.
pub const LIVE_WAIT: Duration = Duration::from_secs(15 * 60);
const LONGEST_PREVIEW: usize = 20_000;

pub fn new_code() -> String {
    format!("{:08x}", rand::random::<u32>())
}

/// All that the model or a sender wrote is inside code blocks, where it cannot pass for the host's words.
pub fn wording(request: &ApprovalRequest, sender: &str, is_own: bool, code: &str, prefix: char) -> String {
    let facts = format!("{}: {}\nAsked by {}, for {sender}", request.tool, request.summary, request.asker);
    let warnings = request.warnings.iter().map(|warning| format!("\nWarning: {warning}"));
    let mut text = format!("**Approval needed**\n\n{}", code_block("", &warnings.fold(facts, |all, line| all + &line)));
    let preview = match &request.preview {
        Preview::None => None,
        Preview::Command(command) => Some(("sh", command)),
        Preview::Diff(diff) => Some(("diff", diff)),
        Preview::Text(words) => Some(("", words)),
    };
    if let Some((language, whole)) = preview {
        let (shown, rest) = whole.split_at(whole.floor_char_boundary(LONGEST_PREVIEW));
        text += &format!("\n\n{}", code_block(language, shown));
        if !rest.is_empty() {
            text += &format!("\n\n**{} more bytes are not shown.**", rest.len());
        }
    }
    let who = if is_own { "Answer" } else { "An operator can answer" };
    let lasting = [("session", &request.always), ("save", &request.save)];
    let lasting: Vec<_> = lasting.into_iter().filter_map(|(word, meaning)| Some((word, meaning.as_ref()?))).collect();
    if !lasting.is_empty() {
        let meanings = lasting.iter().map(|(word, meaning)| format!("{word}: {}", meaning.replace(['\n', '\r'], " ")));
        text += &format!("\n\n{}", code_block("", &meanings.collect::<Vec<_>>().join("\n")));
    }
    let lasting: String = lasting.iter().map(|(word, _)| format!(", `{prefix}approve {code} {word}`")).collect();
    text + &format!(
        "\n\n{who} `{prefix}approve {code}`{lasting}, or, with a reason after it if you like, `{prefix}deny {code}`."
    )
}
