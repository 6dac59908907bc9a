//! Reading `at`, `in` and `schedule` as the time of a reminder.

use demiurge_surface::{Cron, Zone};
use jiff::civil::{DateTime, Time};
use jiff::{Span, Timestamp, ZonedDateTime};

use super::Args;
use crate::ToolError;

pub(super) struct When {
    pub due: Timestamp,
    pub cron: Option<String>,
}

impl When {
    /// `None` if the call gives no time.
    pub fn of(args: &Args, zone: &Zone) -> Result<Option<Self>, ToolError> {
        let now = Timestamp::now().to_zoned_datetime(zone.zone.clone());
        let mut repeats = None;
        let due = match (&args.at, &args.delay, &args.schedule) {
            (None, None, None) => return Ok(None),
            (Some(written), None, None) => at(written, &now).ok_or("`at` is not a time like 2027-01-31T09:00 or 17:30"),
            (None, Some(written), None) => after(written, &now).ok_or("`in` is not a span like 20m, 2h 30m or 3 days"),
            (None, None, Some(written)) => {
                let cron = written.parse::<Cron>().map_err(|error| ToolError::invalid(error.to_string()))?;
                repeats = Some(cron.to_string());
                cron.next_after(&now).map(|next| next.timestamp()).ok_or("That schedule is never due")
            }
            _ => return Err(ToolError::invalid("Give only one of at, in and schedule.")),
        };
        let cause = match due {
            Ok(due) if due > now.timestamp() => return Ok(Some(Self { due, cron: repeats })),
            Ok(due) => format!("{} is in the past", zone.in_words(due)),
            Err(cause) => cause.to_owned(),
        };
        Err(ToolError::Invalid(format!("{cause}. It is now {}.", zone.in_words(now.timestamp()))))
    }
}

/// A time without an offset or a zone is in that of `now`, and one without a date is the next of its kind.
fn at(written: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let local = |time: DateTime| now.time_zone().to_timestamp(time).ok();
    if written.ends_with(']') {
        return Some(written.parse::<ZonedDateTime>().ok()?.timestamp());
    }
    if let Ok(exact) = written.parse() {
        return Some(exact);
    }
    if let Ok(time) = written.parse() {
        return local(time);
    }
    let time = Time::strptime("%H:%M", written).or_else(|_| Time::strptime("%H:%M:%S", written)).ok()?;
    let today = local(now.date().to_datetime(time))?;
    if today > now.timestamp() { Some(today) } else { local(now.date().tomorrow().ok()?.to_datetime(time)) }
}

/// Days are those of the calendar, so that a day later is the same time of day also where the clocks change.
fn after(written: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let span: Span = written.to_lowercase().trim_start_matches("in ").parse().ok()?;
    Some(now.checked_add(span).ok()?.timestamp())
}
