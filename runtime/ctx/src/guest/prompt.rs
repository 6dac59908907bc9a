//! What bootstrap and input slots put in the prompt.

use demiurge_grants::{Capability, HistoryPolicy, Name};
use demiurge_sandbox::{Answer, wit};

use super::Guest;
use crate::Section;

/// What one fragment costs of the allowance beside its text, so that a great many small ones are not free.
const FRAGMENT_BYTES: usize = 64;

/// The text without the space around it, charged to the call; or none if it is blank.
fn fragment(guest: &Guest, text: &str) -> Answer<Option<String>> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    guest.context.spend(text.len().max(FRAGMENT_BYTES))?;
    Ok(Some(text.to_owned()))
}

pub(super) fn add_bootstrap(guest: &Guest, text: &str) -> Answer<()> {
    if let Some(text) = fragment(guest, text)? {
        guest.host()?.add_bootstrap(text);
    }
    Ok(())
}

pub(super) fn add_context(guest: &Guest, section: wit::prompt::Section, text: &str, keep: Option<bool>) -> Answer<()> {
    let section = match section {
        wit::prompt::Section::System => Section::System,
        wit::prompt::Section::User => Section::User,
    };
    let by_default = section == Section::User && guest.component.history_policy() == HistoryPolicy::Persist;
    if let Some(text) = fragment(guest, text)? {
        guest.host()?.add_context(section, text, keep.unwrap_or(by_default));
    }
    Ok(())
}

pub(super) fn rewrite(guest: &Guest, text: String) -> Answer<()> {
    guest.context.spend(text.len())?;
    guest.used_named(Capability::bare(Name::InputRewrite));
    guest.text.lock().clone_from(&text);
    guest.host()?.rewrite_input(text);
    Ok(())
}

pub(super) fn activate_skill(guest: &Guest, name: String) -> Answer<()> {
    guest.need(Name::SkillActivate, &name)?;
    guest.context.spend(name.len().max(FRAGMENT_BYTES))?;
    guest.host()?.activate_skill(name);
    Ok(())
}
