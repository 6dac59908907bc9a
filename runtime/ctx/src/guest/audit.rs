//! Checks a grant, and tells the audit of each use and each refusal once.

use std::collections::HashSet;

use demiurge_grants::{Capability, Name, Target};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::types::{Refusal, RefusalKind};

use super::{Guest, brief};
use crate::Act;

/// Past this many different acts in a call, of those allowed or of those denied, only the capability is noted, and
/// past twice as many only its name. So a guest can neither flood the audit nor hide in it what kind of thing it did.
const MOST_IN_FULL: usize = 128;
const MOST_WARNINGS: usize = 3;

#[derive(Default)]
pub(super) struct Trail {
    allowed: HashSet<Act>,
    denied: HashSet<Act>,
    warnings: Vec<String>,
}

impl Guest {
    /// Requires the capability for one state key, tool, core or skill.
    pub(super) fn need(&self, name: Name, target: &str) -> Answer<()> {
        if !self.component.grants().allows(&Capability::named(name, target)) {
            return Err(self.lacks(Capability::named(name, brief(target)), target));
        }
        self.used_named(Capability::named(name, brief(target)));
        Ok(())
    }

    pub(crate) fn used_named(&self, capability: Capability) {
        let target = match capability.target() {
            Target::Named(pattern) => pattern.to_string(),
            _ => capability.name().to_string(),
        };
        self.used(capability, &target);
    }

    pub(super) fn used(&self, capability: Capability, target: &str) {
        self.note(Act { capability: Some(capability), target: brief(target).into(), denial: None });
    }

    /// The refusal of what `needed` would allow.
    pub(super) fn lacks(&self, needed: Capability, target: &str) -> Refusal {
        let message = self.component.denial(needed.clone()).to_string();
        self.deny(Some(needed), target, message)
    }

    pub(super) fn deny(&self, capability: Option<Capability>, target: &str, message: String) -> Refusal {
        let mut trail = self.trail.lock();
        if trail.warnings.len() < MOST_WARNINGS && !trail.warnings.contains(&message) {
            trail.warnings.push(message.clone());
        }
        drop(trail);
        self.note(Act { capability, target: brief(target).into(), denial: Some(message.clone()) });
        RefusalKind::Denied.because(message)
    }

    /// The first few, as the guest was told them.
    pub(crate) fn denials(&self) -> Vec<String> {
        self.trail.lock().warnings.clone()
    }

    fn note(&self, mut act: Act) {
        let Some(host) = &self.host else { return };
        let mut trail = self.trail.lock();
        let seen = if act.denial.is_some() { &mut trail.denied } else { &mut trail.allowed };
        if seen.contains(&act) {
            return;
        }
        if seen.len() >= MOST_IN_FULL {
            act.target = "(more of the same)".into();
            act.denial = act.denial.map(|_| "capability denied".into());
        }
        if seen.len() >= 2 * MOST_IN_FULL {
            act.capability = act.capability.map(|capability| Capability::bare(capability.name()));
        }
        if seen.insert(act.clone()) {
            drop(trail);
            host.audit(act);
        }
    }
}
