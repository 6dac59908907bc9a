//! What the slots of one turn put in the prompt, and the order in which it is sent.

use std::sync::Arc;

use demiurge_ctx::Section;
use demiurge_store::Sent;
use demiurge_surface::Skill;

/// A shorter text turns up inside other words by chance, so a rewrite replaces it only where it stands alone.
const SHORTEST_QUOTED: usize = 8;
/// Further copies of a rewritten text are only removed, so that a slot cannot multiply its way past its limit.
const MOST_COPIES: usize = 8;

#[derive(Default)]
pub(super) struct Prompt {
    /// The user's text, after any rewrite.
    pub text: Arc<str>,
    /// What came with the user's text, such as the message that it replies to.
    context: String,
    pub(super) bootstrap: String,
    skills: Vec<(String, String)>,
    system: Vec<String>,
    /// Each with whether the history keeps it.
    user: Vec<(String, bool)>,
}

impl Prompt {
    /// Slots that look for a word in the sender's text find that text alone. But nothing may get past a redactor, so
    /// where a slot may rewrite the text, the context is a part of it.
    pub(super) fn new(text: String, context: String, system: Vec<String>, may_be_rewritten: bool) -> Self {
        if may_be_rewritten && !context.is_empty() {
            return Self { text: paragraphs([&*text, &*context]).into(), system, ..Self::default() };
        }
        Self { text: text.into(), context, system, ..Self::default() }
    }

    pub(super) fn add(&mut self, section: Section, text: String, keep: bool) {
        match section {
            Section::System => self.system.push(text),
            Section::User => self.user.push((text, keep)),
        }
    }

    pub(super) fn add_before_user(&mut self, text: String) {
        self.user.insert(0, (text, true));
    }

    pub(super) fn activate(&mut self, skill: &Skill) {
        if self.skills.iter().all(|(id, _)| *id != skill.id) {
            let has_files = skill.files.iter().any(|file| !file.name.eq_ignore_ascii_case("SKILL.md"));
            let files = if has_files { "\n\n[skill_view gives this skill's folder, and reads its files.]" } else { "" };
            self.skills.push((skill.id.clone(), format!("## Skill {}\n\n{}{files}", skill.name, skill.body())));
        }
    }

    /// Replaces the user's text, also where earlier slots have added it already: a redactor works at any place in
    /// the pipeline.
    pub(super) fn rewrite(&mut self, text: String) {
        let old = std::mem::replace(&mut self.text, text.into());
        let (old, new) = (old.trim(), self.text.trim());
        let mut copies = 0..MOST_COPIES;
        for fragment in self.user.iter_mut().map(|(fragment, _)| fragment).chain(&mut self.system) {
            if !old.is_empty() && (old.len() >= SHORTEST_QUOTED || fragment.trim() == old) {
                let mut pieces = fragment.split(old);
                let first = pieces.next().unwrap_or_default().to_owned();
                *fragment = pieces.fold(first, |text, piece| text + copies.next().map_or("", |_| new) + piece);
            }
        }
    }

    /// The user's message as the model gets it, and as the history keeps it.
    pub(super) fn user_message(&self) -> (String, String) {
        let message = |only_kept: bool| {
            let fragments = self.user.iter().filter(|(_, keep)| *keep || !only_kept);
            let added = paragraphs(fragments.map(|(text, _)| text.as_str()));
            if added.is_empty() || self.context.is_empty() { added } else { paragraphs([&*self.context, &*added]) }
        };
        (message(false), message(true))
    }

    /// What `/retry` would send in place of `kept`, the message in the history. A text that the slots kept out of
    /// the history is not stored here either.
    pub(super) fn sent(&self, kept: &str) -> Option<Box<Sent>> {
        let text = self.text.trim();
        (kept != text && kept.contains(text))
            .then(|| Box::new(Sent { text: text.into(), context: self.context.clone() }))
    }

    /// The end of the system message, which lasts for this turn only.
    pub(super) fn turn_system(&self) -> String {
        paragraphs(self.skills.iter().map(|(_, body)| body).chain(&self.system).map(String::as_str))
    }
}

/// The fragments that are not blank, with a blank line between them.
pub(super) fn paragraphs<'a>(fragments: impl IntoIterator<Item = &'a str>) -> String {
    fragments.into_iter().map(str::trim).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}
