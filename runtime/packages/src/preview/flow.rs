//! What a package could get without a grant for it: through the model, and from one sender's sessions in another's.

use std::collections::BTreeSet;

use demiurge_grants::{Capability, Grants, Name, Root, Target};
use demiurge_surface::Trust;

use super::Preview;
use crate::text::inert;

/// The built-in tools whose results are private, with what each one reads.
const READERS: [(&str, &str); 4] = [
    ("read_file", "the workspace"),
    ("search_files", "the workspace"),
    ("terminal", "the output of commands"),
    ("session_search", "other sessions"),
];

impl Preview {
    /// `tools` are those of the core that the package goes into.
    pub(super) fn describe_steering(&mut self, tools: &BTreeSet<String>) {
        let sees_turns = !(self.code.is_empty() && self.servers.is_empty());
        if !sees_turns && self.skills.is_empty() && self.schedules.is_empty() && self.cores.is_empty() {
            return;
        }
        let readers = READERS.iter().filter(|(tool, _)| tools.contains(*tool));
        let mut sources: Vec<&str> = readers.map(|(_, source)| *source).collect();
        sources.extend(tools.iter().any(|tool| tool.ends_with("__*")).then_some("what MCP servers hold"));
        sources.dedup();
        self.through_the_model.push(match sees_turns && !sources.is_empty() {
            true => {
                format!("The model may obey its words, and so hand it what the model can read: {}.", sources.join(", "))
            }
            false => "The model may obey its words, and so call your tools for it.".into(),
        });
    }

    /// What the marks on a session will mean for the package.
    pub(crate) fn describe_standing(&mut self, trust: &Trust) {
        if trust.predates_marks() {
            let line = "It was installed before sessions had marks, and they do not bind it until it is upgraded.";
            return self.through_the_model.push(line.into());
        }
        if trust.untrusted_package().is_some() {
            let line = "Its repository is not trusted, so once the model has read its words, guarded tools ask first.";
            self.through_the_model.push(line.into());
        }
        let Some(way_out) = trust.way_out().map(inert) else { return };
        if trust.holds_private() {
            self.warnings.push(format!(
                "With conversation.private it can pass on whatever a session has read, your files included: {way_out}."
            ));
        } else {
            self.through_the_model.push(format!(
                "It has a way out: {way_out}. So it does not run in a session that has read your files or other private \
                 text, unless you allow that when asked, or add --grant conversation.private."
            ));
        }
    }

    /// `held` is all that the package's parts would hold.
    pub(super) fn describe_sharing(&mut self, held: &Grants) {
        let places: BTreeSet<String> = held.iter().filter_map(shared_place).collect();
        self.shared_by_senders = places.iter().map(|place| inert(place)).collect();
    }
}

/// The place that `grant` opens, if it is the same place in every sender's sessions.
fn shared_place(grant: &Capability) -> Option<String> {
    match (grant.name(), grant.target()) {
        (Name::StateCoreRead | Name::StateCoreWrite, _) => Some("the core's state".into()),
        (Name::FsRead | Name::FsWrite, Target::Folder(folder)) => match folder.root() {
            Root::Session => None,
            Root::Own => Some("the package's own folder".into()),
            Root::Core | Root::Workspace => Some(format!("the folder {folder}")),
        },
        (Name::FsRead | Name::FsWrite, _) => Some("the workspace and the core's data folders".into()),
        _ => None,
    }
}
