//! The capabilities that one holder has.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Capability, Name};

/// A set of capabilities. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Grants(BTreeSet<Capability>);

impl Grants {
    pub fn allows(&self, needed: &Capability) -> bool {
        self.0.iter().any(|held| held.covers(needed))
    }

    /// Whether any scope of `name` is held.
    pub fn holds(&self, name: Name) -> bool {
        self.0.iter().any(|held| held.name().implies(name))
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
        self.0.insert(capability)
    }

    pub fn retain(&mut self, keep: impl FnMut(&Capability) -> bool) {
        self.0.retain(keep);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Capability> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Capability> for Grants {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Grants {
        Grants(capabilities.into_iter().collect())
    }
}

impl Extend<Capability> for Grants {
    fn extend<I: IntoIterator<Item = Capability>>(&mut self, capabilities: I) {
        self.0.extend(capabilities);
    }
}

impl<'a> IntoIterator for &'a Grants {
    type Item = &'a Capability;
    type IntoIter = std::collections::btree_set::Iter<'a, Capability>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
