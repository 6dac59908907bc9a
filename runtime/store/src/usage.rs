//! Tokens spent, by day, core, session and model.

use std::ops::AddAssign;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Order, Result, Table, Tx, View};

/// By `(day, core, session, model)`.
const USAGE: Table<Usage> = Table::new("usage");
/// By day, so that checking the ceiling reads one record.
const DAYS: Table<Tokens> = Table::new("usage_days");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    /// The whole prompt, cached or not.
    pub input: u64,
    pub output: u64,
    /// The parts of `input` that were read from, and written to, the provider's cache.
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Tokens {
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// In the runtime's time zone.
    pub day: Date,
    pub core: String,
    pub session: String,
    pub model: String,
    /// How many calls to the model this adds up.
    pub calls: u64,
    pub tokens: Tokens,
}

impl View<'_> {
    /// What every core spent on that day.
    pub fn tokens_on(&self, day: Date) -> Result<Tokens> {
        Ok(self.get(DAYS, day.to_string())?.unwrap_or_default())
    }

    /// Visits the usage of the days from `since` on, oldest first.
    pub fn scan_usage(&self, since: Date, mut visit: impl FnMut(Usage)) -> Result<()> {
        self.scan_between(USAGE, (since.to_string(), "~"), Order::Ascending, |usage| {
            visit(usage);
            Ok(true)
        })
    }
}

impl Tx<'_> {
    pub fn add_usage(&mut self, mut usage: Usage) -> Result<()> {
        let day = usage.day.to_string();
        let mut total = self.tokens_on(usage.day)?;
        total += usage.tokens;
        self.put(DAYS, &day, &total)?;
        let key = (&day, &usage.core, &usage.session, &usage.model);
        if let Some(before) = self.get(USAGE, key)? {
            usage.calls += before.calls;
            usage.tokens += before.tokens;
        }
        self.put(USAGE, key, &usage)
    }
}
