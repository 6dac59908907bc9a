//! Keeps the values of labels few and short, whoever chose the names behind them.

use std::collections::HashSet;
use std::sync::Arc;

use demiurge_grants::Name;
use parking_lot::Mutex;

const MOST_VALUES: usize = 50;
const LONGEST_VALUE: usize = 80;

/// Stands for every value that has no place of its own.
const OTHER: &str = "other";

/// The values of one label. The first to come get the places.
#[derive(Default)]
pub(crate) struct Values(Mutex<HashSet<Arc<str>>>);

impl Values {
    /// `name`, if it has a place or one is free.
    pub fn admit(&self, name: &str) -> Arc<str> {
        let (name, mut known) = (short(name), self.0.lock());
        if known.len() < MOST_VALUES && !known.contains(name) {
            known.insert(name.into());
        }
        known.get(name).cloned().unwrap_or_else(|| OTHER.into())
    }

    /// `name`, only if it already has a place.
    pub fn known(&self, name: &str) -> Arc<str> {
        self.0.lock().get(short(name)).cloned().unwrap_or_else(|| OTHER.into())
    }
}

pub(crate) fn short(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST_VALUE)]
}

/// The capability that an audited action names, without its target, which is a guest's or a model's own text.
pub(crate) fn capability(action: &str) -> &'static str {
    action.split(':').next().and_then(Name::parse).map_or(OTHER, Name::as_str)
}
