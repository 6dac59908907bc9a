//! Crontab expressions, and when one is next due.

use std::fmt;
use std::str::FromStr;

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// Five crontab fields, or a nickname such as `@daily`, that name at least one real date.
#[derive(Debug, Clone)]
pub struct Cron {
    text: String,
    pattern: croner::Cron,
}

#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a usable cron expression: {cause}")]
pub struct CronError {
    text: String,
    cause: String,
}

/// Room to list every minute, hour, day and month one by one.
const LONGEST: usize = 1024;

const NICKNAMES: [(&str, [&str; 5]); 7] = [
    ("@hourly", ["0", "*", "*", "*", "*"]),
    ("@daily", ["0", "0", "*", "*", "*"]),
    ("@midnight", ["0", "0", "*", "*", "*"]),
    ("@weekly", ["0", "0", "*", "*", "0"]),
    ("@monthly", ["0", "0", "1", "*", "*"]),
    ("@yearly", ["0", "0", "1", "1", "*"]),
    ("@annually", ["0", "0", "1", "1", "*"]),
];

impl Cron {
    /// The first due time after `time`, in its zone.
    ///
    /// A time of day that daylight saving skips is due when the gap ends, and one that it repeats is due only the
    /// first time. An expression for every hour is an interval, and keeps its pace through both.
    pub fn next_after(&self, time: &ZonedDateTime) -> Option<ZonedDateTime> {
        self.pattern.find_next_occurrence(time, false).ok()
    }

    /// The expression, with single spaces.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The expression in English words.
    pub fn describe(&self) -> String {
        self.pattern.describe()
    }
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(written: &str) -> Result<Self, CronError> {
        let fields: Vec<&str> = written.split_whitespace().collect();
        let text = fields.join(" ");
        let refuse = |cause: String| CronError { text: text.chars().take(80).collect(), cause };
        if text.len() > LONGEST {
            return Err(refuse(format!("it is longer than the limit of {LONGEST} characters")));
        }
        let fields = match fields[..] {
            [minute, hour, day, month, weekday] => [minute, hour, day, month, weekday],
            [nickname] if nickname.starts_with('@') => {
                let known = NICKNAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(nickname));
                known
                    .ok_or_else(|| refuse(format!("the nicknames are {}", NICKNAMES.map(|(name, _)| name).join(", "))))?
                    .1
            }
            _ => {
                let count = if fields.len() == 1 { "1 field".into() } else { format!("{} fields", fields.len()) };
                return Err(refuse(format!("it has {count}, and needs 5: minute, hour, day, month and weekday")));
            }
        };
        let pattern =
            compile(fields).map_err(|error| refuse(faulty_field(fields).unwrap_or_else(|| error.to_string())))?;
        if pattern.find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC), true).is_err() {
            return Err(refuse("it names a date that never comes".into()));
        }
        Ok(Self { text, pattern })
    }
}

fn compile(fields: [&str; 5]) -> Result<croner::Cron, croner::errors::CronError> {
    let [_, hour, day, _, weekday] = fields;
    CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        // Crontab takes either day field, unless one starts with `*`, as `*/2` does.
        .dom_and_dow(day.starts_with('*') || weekday.starts_with('*'))
        .fixed_time_rule(if ["*", "*/1", "0-23"].contains(&hour) {
            FixedTimeRule::SingleValue
        } else {
            FixedTimeRule::All
        })
        .build()
        .parse(&fields.join(" "))
}

/// The parser does not say which field it refused, so each is tried alone.
fn faulty_field(fields: [&str; 5]) -> Option<String> {
    let rules = [
        ("minute", "0 to 59"),
        ("hour", "0 to 23"),
        ("day", "1 to 31"),
        ("month", "1 to 12 or jan to dec"),
        ("weekday", "0 to 7 or sun to sat"),
    ];
    let alone = |index| std::array::from_fn(|place| if place == index { fields[index] } else { "*" });
    let (name, values) = rules[(0..5).find(|&index| compile(alone(index)).is_err())?];
    Some(format!("the {name} field takes {values}, in lists (`1,2`), ranges (`1-5`) and steps (`*/2`)"))
}

impl PartialEq for Cron {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
