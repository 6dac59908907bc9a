//! The capabilities that one holder has.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Ban, Capability, Name};

/// A set of capabilities. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Grants {
    held: BTreeSet<Capability>,
    /// They take no grant off the list, which stays what was consented to, but what they cover is not allowed.
    #[serde(skip)]
    bans: Vec<Ban>,
}

impl Grants {
    pub fn allows(&self, needed: &Capability) -> bool {
        self.held.iter().any(|held| held.covers(needed)) && self.ban_on(needed).is_none()
    }

    /// Whether any scope of `name` is held.
    pub fn holds(&self, name: Name) -> bool {
        self.held.iter().any(|held| held.name().implies(name) && self.ban_on(&held.renamed(name)).is_none())
    }

    pub fn bans(&self) -> &[Ban] {
        &self.bans
    }

    pub fn set_bans(&mut self, bans: Vec<Ban>) {
        self.bans = bans;
    }

    pub fn ban_on(&self, needed: &Capability) -> Option<&Ban> {
        self.bans.iter().find(|ban| ban.stops(needed))
    }

    pub fn ban_on_part_of(&self, grant: &Capability) -> Option<&Ban> {
        self.bans.iter().find(|ban| ban.cuts_into(grant))
    }

    /// What both sets allow. Of two capabilities where one covers the other, the narrower is kept.
    pub fn within(&self, other: &Grants) -> Grants {
        let ours = self.iter().filter(|held| other.allows(held));
        let mut both: Grants = ours.cloned().collect();
        for held in other.iter().filter(|held| self.allows(held)) {
            if !both.allows(held) {
                both.insert(held.clone());
            }
        }
        both
    }

    pub fn insert(&mut self, capability: Capability) -> bool {
        self.held.insert(capability)
    }

    pub fn retain(&mut self, keep: impl FnMut(&Capability) -> bool) {
        self.held.retain(keep);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Capability> {
        self.held.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }
}

impl FromIterator<Capability> for Grants {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Grants {
        Grants { held: capabilities.into_iter().collect(), bans: Vec::new() }
    }
}

impl Extend<Capability> for Grants {
    fn extend<I: IntoIterator<Item = Capability>>(&mut self, capabilities: I) {
        self.held.extend(capabilities);
    }
}

impl<'a> IntoIterator for &'a Grants {
    type Item = &'a Capability;
    type IntoIter = std::collections::btree_set::Iter<'a, Capability>;

    fn into_iter(self) -> Self::IntoIter {
        self.held.iter()
    }
}
