//! A review in words, for a model or a conversation.

use demiurge_revisions::{Review, Revision, short};
use demiurge_tools::text::{bounded, fenced};

const MOST_DIFF_CHARS: usize = 12_000;

/// The gates and the changes to authority, a line each.
pub(crate) fn findings(review: &Review) -> String {
    let mut lines = Vec::new();
    for gate in &review.gates {
        lines.push(format!("Gate {}: {}", gate.name, if gate.passed { "passed" } else { "FAILED" }));
        lines.extend(gate.details.iter().map(|detail| format!("  {}", detail.replace('\n', "\n    "))));
    }
    lines.push(if review.authority.is_empty() { "Authority: no change" } else { "Authority:" }.to_owned());
    lines.extend(review.authority.iter().map(|change| format!("  {}", change.text)));
    lines.join("\n")
}

/// The whole review as Markdown. It is fenced, since the candidate wrote much of it.
pub(crate) fn markdown(review: &Review) -> String {
    format!("{}\n{}", fenced("text", &findings(review)), fenced("diff", &bounded(&review.diff, MOST_DIFF_CHARS)))
}

pub(crate) fn now_live(revision: &Revision) -> String {
    format!("Revision {} is live from the next turn on.", short(&revision.id))
}
