//! The log, on standard error. What guests print arrives here at the `info` level, under the target `guest`.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::ui::{Text, Ui};

const FILTER_VARIABLE: &str = "DEMIURGE_LOG";

pub fn start(ui: &Ui, verbosity: u8) {
    let level = match verbosity {
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    let ours = Targets::new().with_target("demiurge", level).with_target("guest", level);
    let filter = match std::env::var(FILTER_VARIABLE).ok().filter(|text| !text.is_empty()).map(|text| text.parse()) {
        None => ours,
        Some(Ok(chosen)) => chosen,
        Some(Err(error)) => {
            ui.warn(format!("{FILTER_VARIABLE} is ignored: {error}; write it like `guest=info,demiurge=debug`"));
            ours
        }
    };
    let ui = ui.clone();
    let layer = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(move || Entry(ui.clone()));
    let detailed = filter.iter().map(|(_, level)| level).chain(filter.default_level()).any(|l| l > LevelFilter::WARN);
    let layer = if detailed { layer.boxed() } else { layer.without_time().with_target(false).boxed() };
    tracing_subscriber::registry().with(layer).with(filter).init();
}

/// Receives one whole entry in each write.
struct Entry(Ui);

impl io::Write for Entry {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        // Indented, the later lines of a guest's text cannot pass for entries.
        self.0.note(Text::from(String::from_utf8_lossy(entry).trim().replace('\n', "\n    ")));
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
