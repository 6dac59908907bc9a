//! A capability that the operator has denied, whoever was granted it.

use crate::{Capability, Denial, Remedy};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ban {
    pub capability: Capability,
    /// The parts of it that an earlier rule allows.
    pub except: Vec<Capability>,
    /// Where the operator wrote it, in words.
    pub setting: String,
}

impl Ban {
    /// Whether it takes away any of `grant`.
    pub fn cuts_into(&self, grant: &Capability) -> bool {
        let banned = self.capability.name();
        grant.name().implies(banned)
            && self.capability.overlaps(&grant.renamed(banned))
            && !self.except.iter().any(|allowed| allowed.includes(grant))
    }

    /// Whether nothing of `needed` is left. What may not be seen may not be changed either.
    pub fn stops(&self, needed: &Capability) -> bool {
        let banned = self.capability.name();
        needed.name().implies(banned)
            && self.capability.includes(&needed.renamed(banned))
            && !self.except.iter().any(|allowed| allowed.overlaps(needed))
    }

    /// The refusal of `needed`, which names the setting to change.
    pub fn denial(&self, needed: Capability) -> Denial {
        Denial { needed, remedy: Remedy::Lift(self.setting.clone()) }
    }
}
