//! The log, on standard error. What guests print arrives here at the `info` level, under the target `guest`.

use std::io;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::ui::{LOG_TARGET, Ui};

const FILTER_VARIABLE: &str = "DEMIURGE_LOG";
const FORMAT_VARIABLE: &str = "DEMIURGE_LOG_FORMAT";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(ui: &Ui, verbosity: u8, format: Option<LogFormat>) {
    let level = match verbosity {
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    let ours = Targets::new().with_target("demiurge", level).with_target("guest", level);
    let (filter, bad_filter) = variable(FILTER_VARIABLE, |text| {
        text.parse().map_err(|error| format!("{error}; write it like `guest=info,demiurge=debug`"))
    });
    let (usual_format, bad_format) =
        variable(FORMAT_VARIABLE, |text| LogFormat::from_str(text, true).map_err(|_| "use text or json".into()));
    let (mut filter, writer) = (filter.unwrap_or(ours), ui.clone());
    let layer = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(move || Entry(writer.clone()));
    let detailed = filter.iter().map(|(_, level)| level).chain(filter.default_level()).any(|l| l > LevelFilter::WARN);
    let layer = if format.or(usual_format) == Some(LogFormat::Json) {
        ui.remark_through_log();
        filter = filter.with_target(LOG_TARGET, LevelFilter::INFO);
        layer.json().flatten_event(true).with_current_span(false).boxed()
    } else if detailed {
        layer.boxed()
    } else {
        layer.without_time().with_target(false).boxed()
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
    bad_filter.into_iter().chain(bad_format).for_each(|warning| ui.warn(warning));
}

/// A variable's value, or else the warning to give once the log has started.
fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> (Option<T>, Option<String>) {
    match std::env::var(name).ok().filter(|text| !text.trim().is_empty()).map(|text| parse(text.trim())) {
        None => (None, None),
        Some(Ok(value)) => (Some(value), None),
        Some(Err(why)) => (None, Some(format!("{name} is ignored: {why}"))),
    }
}

/// Receives one whole entry in each write.
struct Entry(Ui);

impl io::Write for Entry {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        self.0.log_entry(String::from_utf8_lossy(entry).trim());
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
