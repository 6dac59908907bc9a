//! The runtime's time zone, and what chose it.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Config, Env};

/// The zone that schedules run in and that times are shown in. It displays as `NAME (from SOURCE)`.
#[derive(Debug, Clone)]
pub struct Zone {
    pub zone: TimeZone,
    /// `--timezone`, `DEMIURGE_TIMEZONE`, `config.yaml` or `the system`.
    pub source: &'static str,
}

#[derive(Debug, thiserror::Error)]
#[error("unknown time zone `{name}`; {hint}")]
pub struct UnknownZone {
    name: String,
    hint: String,
}

const SYSTEM: &str = "the system";

impl Zone {
    /// The first of `--timezone`, `DEMIURGE_TIMEZONE`, `runtime.timezone` and the system's zone.
    pub fn resolve(flag: Option<&str>, env: &Env, config: &Config) -> Result<Self, UnknownZone> {
        let choices = [
            (flag, "--timezone"),
            (env.get("DEMIURGE_TIMEZONE"), "DEMIURGE_TIMEZONE"),
            (config.runtime.timezone.as_deref(), "config.yaml"),
        ];
        match choices.into_iter().find_map(|(name, source)| Some((name?, source))) {
            Some((name, source)) => Self::named(name, source),
            None => Ok(Self { zone: TimeZone::try_system().unwrap_or(TimeZone::UTC), source: SYSTEM }),
        }
    }

    pub fn named(name: &str, source: &'static str) -> Result<Self, UnknownZone> {
        Ok(Self { zone: named(name)?, source })
    }

    /// A time as a person or a model is told it: `Friday 2027-01-29 09:00:00 +08:00 (Asia/Shanghai)`.
    pub fn in_words(&self, time: Timestamp) -> String {
        format!("{} ({})", time.to_zoned_datetime(self.zone.clone()).strftime("%A %Y-%m-%d %H:%M:%S %:z"), self.name())
    }

    /// The IANA name, or `local` for a system zone that has none.
    pub fn name(&self) -> &str {
        self.zone.iana_name().unwrap_or("local")
    }

    /// Whether the operator chose the zone.
    pub fn is_explicit(&self) -> bool {
        self.source != SYSTEM
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (from {})", self.name(), self.source)
    }
}

pub(crate) fn named(name: &str) -> Result<TimeZone, UnknownZone> {
    TimeZone::get(name.trim()).map_err(|_| {
        let known: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let hint = match demiurge_grants::nearest(name, known.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None if known.is_empty() => "this system has no time zone database, so install `tzdata`".into(),
            None => "use an IANA name such as `Asia/Shanghai` or `UTC`".into(),
        };
        UnknownZone { name: name.escape_debug().to_string(), hint }
    })
}
