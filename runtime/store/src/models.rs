//! What is remembered about models: the one that a person picked for a session, and those that are down.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Result, Table, Tx, View};

/// By session, which need not have had a turn yet.
const PICKS: Table<ModelPick> = Table::new("model_picks");
/// By `(provider, model)`.
const OUTAGES: Table<Outage> = Table::new("outages");

/// What `/model` chose.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelPick {
    pub provider: String,
    pub model: String,
    /// The [`crate::Store::process`] in which it was picked.
    pub process: String,
}

/// A time in which a model is passed over, if it has a fallback.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    /// When it first failed.
    pub since: Timestamp,
    /// When it is tried again.
    pub until: Timestamp,
}

impl View<'_> {
    pub fn model_pick(&self, session: &str) -> Result<Option<ModelPick>> {
        self.get(PICKS, session)
    }

    /// The model's latest outage, which may be over.
    pub fn outage(&self, provider: &str, model: &str) -> Result<Option<Outage>> {
        self.get(OUTAGES, (provider, model))
    }
}

impl Tx<'_> {
    pub fn set_model_pick(&mut self, session: &str, pick: Option<&ModelPick>) -> Result<()> {
        match pick {
            Some(pick) => self.put(PICKS, session, pick),
            None => self.delete(PICKS, session).map(drop),
        }
    }

    pub fn set_outage(&mut self, provider: &str, model: &str, outage: Option<&Outage>) -> Result<()> {
        match outage {
            Some(outage) => self.put(OUTAGES, (provider, model), outage),
            None => self.delete(OUTAGES, (provider, model)).map(drop),
        }
    }
}
