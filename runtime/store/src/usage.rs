//! Tokens spent, by day, core, session, model, component and sender; and what packages have used of their budgets.

use std::ops::{AddAssign, RangeInclusive};

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Order, Result, Table, Tx, View};

/// By `(day, core, session, model)` and then `(component, sender)`, which the keys of older records lack.
const USAGE: Table<Usage> = Table::new("usage");
/// By day, so that checking the ceiling reads one record.
const DAYS: Table<Tokens> = Table::new("usage_days");
/// By `(day, package)`: the tokens that count against its budget, with those reserved for requests under way.
const BUDGETS: Table<u64> = Table::new("usage_packages");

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
    /// The slot or tool that asked, as a path in the core, or [`Usage::OWN`].
    #[serde(default = "own")]
    pub component: String,
    /// The key of whoever it was for. It is empty in records from before senders were kept.
    #[serde(default)]
    pub sender: String,
    /// How many calls to the model this adds up.
    pub calls: u64,
    pub tokens: Tokens,
}

impl Usage {
    /// The component of the calls that the runtime makes itself: a turn's steps, and summaries.
    pub const OWN: &str = "model";
}

fn own() -> String {
    Usage::OWN.into()
}

impl View<'_> {
    /// What counts against the package's budget on that day.
    pub fn package_tokens(&self, day: Date, package: &str) -> Result<u64> {
        Ok(self.get(BUDGETS, (day.to_string(), package))?.unwrap_or(0))
    }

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
        let key = ((&day, &usage.core, &usage.session, &usage.model), (&usage.component, &usage.sender));
        if let Some(before) = self.get(USAGE, key)? {
            usage.calls += before.calls;
            usage.tokens += before.tokens;
        }
        self.put(USAGE, key, &usage)
    }

    /// Charges the package the most of `wanted` that its `budget` has left, or nothing if that is too little.
    pub fn reserve_tokens(
        &mut self,
        day: Date,
        package: &str,
        budget: u64,
        wanted: RangeInclusive<u64>,
    ) -> Result<Option<u64>> {
        let before = self.package_tokens(day, package)?;
        let taken = budget.saturating_sub(before).min(*wanted.end());
        if taken < *wanted.start() {
            return Ok(None);
        }
        self.put(BUDGETS, (day.to_string(), package), &(before + taken))?;
        Ok(Some(taken))
    }

    /// Replaces a reservation by what its request used.
    pub fn settle_tokens(&mut self, day: Date, package: &str, reserved: u64, used: u64) -> Result<()> {
        let total = self.package_tokens(day, package)?.saturating_sub(reserved).saturating_add(used);
        self.put(BUDGETS, (day.to_string(), package), &total)
    }
}
