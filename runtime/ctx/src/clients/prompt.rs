//! What bootstrap and input slots put in the prompt.

use demiurge_grants::{Capability, HistoryPolicy, Name};
use demiurge_sandbox::Answer;
pub use demiurge_sandbox::wit::prompt::Section;
use demiurge_sandbox::wit::{bootstrap, input_rewrite, prompt, skills};

use crate::guest::Guest;
use crate::script::{Script, double};
use crate::view::{Row, View, row};

/// What one fragment costs of the quota beside its text, so that a great many small ones are not free.
const FRAGMENT_BYTES: usize = 64;

pub(super) fn rows<H: PromptHost + ?Sized>() -> Vec<Row> {
    vec![
        row!(H, bootstrap, Bootstrap),
        row!(H, prompt, Input).serial_only(),
        row!(H, input_rewrite, Input).serial_only().granted_by(Name::InputRewrite),
        row!(H, skills, Input).serial_only().granted_by(Name::SkillActivate),
    ]
}

pub trait PromptHost: Send + Sync + 'static {
    /// `ctx.bootstrap.add`, with text that is not blank.
    fn add_bootstrap(&self, text: String);

    /// `ctx.input.add_context`, with text that is not blank. `keep` says whether the history gets it.
    fn add_context(&self, section: Section, text: String, keep: bool);

    fn rewrite_input(&self, text: String);

    /// `ctx.skills.activate`. An unknown name is no error.
    fn activate_skill(&self, name: String);
}

impl<H: PromptHost + ?Sized> bootstrap::Host for View<'_, H> {
    async fn add(&mut self, text: String) -> Answer<()> {
        if let Some(text) = fragment(&self.guest, &text)? {
            self.host()?.add_bootstrap(text);
        }
        Ok(())
    }
}

impl<H: PromptHost + ?Sized> prompt::Host for View<'_, H> {
    async fn add(&mut self, section: Section, text: String, keep: Option<bool>) -> Answer<()> {
        let by_default = section == Section::User && self.guest.component.history_policy() == HistoryPolicy::Persist;
        if let Some(text) = fragment(&self.guest, &text)? {
            self.host()?.add_context(section, text, keep.unwrap_or(by_default));
        }
        Ok(())
    }
}

impl<H: PromptHost + ?Sized> input_rewrite::Host for View<'_, H> {
    async fn rewrite(&mut self, text: String) -> Answer<()> {
        self.guest.context.spend(text.len())?;
        self.guest.used_named(Capability::bare(Name::InputRewrite));
        self.guest.text.lock().clone_from(&text);
        self.host()?.rewrite_input(text);
        Ok(())
    }
}

impl<H: PromptHost + ?Sized> skills::Host for View<'_, H> {
    async fn activate(&mut self, name: String) -> Answer<()> {
        self.guest.need(Name::SkillActivate, &name)?;
        self.guest.context.spend(name.len().max(FRAGMENT_BYTES))?;
        self.host()?.activate_skill(name);
        Ok(())
    }
}

/// The text without the space around it, charged to the call; or none if it is blank.
fn fragment(guest: &Guest, text: &str) -> Answer<Option<String>> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    guest.context.spend(text.len().max(FRAGMENT_BYTES))?;
    Ok(Some(text.to_owned()))
}

double! {
    given {}
    noted {
        bootstrap: Vec<String>,
        system: Vec<String>,
        user: Vec<String>,
        rewrite: Option<String>,
        skills: Vec<String>,
    }
}

impl PromptHost for Script {
    fn add_bootstrap(&self, text: String) {
        self.noted.lock().prompt.bootstrap.push(text);
    }

    fn add_context(&self, section: Section, text: String, _keep: bool) {
        match section {
            Section::System => self.noted.lock().prompt.system.push(text),
            Section::User => self.noted.lock().prompt.user.push(text),
        }
    }

    fn rewrite_input(&self, text: String) {
        self.noted.lock().prompt.rewrite = Some(text);
    }

    fn activate_skill(&self, name: String) {
        self.noted.lock().prompt.skills.push(name);
    }
}
