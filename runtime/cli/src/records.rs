//! What the commands that read the store share: opening it, and how times, counts and `--since` are written.

use demiurge_store::{Session, Store, Tokens, TurnStatus};
use demiurge_surface::{Config, Home, Policy, Zone};
pub use demiurge_tools::text::{count, counted};
use jiff::civil::DateTime;
use jiff::{Span, Timestamp};

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::Text;

pub struct Records {
    pub home: Home,
    pub config: Config,
    pub store: Store,
    pub zone: Zone,
}

impl Records {
    pub fn open(app: &App) -> CommandResult<Self> {
        let home = app.existing_home()?;
        // The audit can be read while the policy cannot. Other commands have been stopped by now.
        let config = Config::load(&home.config_path())?.under(&Policy::current());
        let zone = app.zone(&home)?;
        Ok(Self { store: Store::open(home.store_path())?, home, config, zone })
    }

    pub fn session(&self, id: &str) -> CommandResult<Session> {
        demiurge_store::check_session_id(id).map_err(CommandError::usage)?;
        self.store.read(|view| view.session(id))?.ok_or_else(|| {
            CommandError::failed(format!("there is no session `{id}`")).hint("`demiurge sessions list` shows them")
        })
    }

    /// To the second, in the runtime's time zone.
    pub fn time(&self, time: Timestamp) -> String {
        self.zone.zone.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
    }

    /// A time as people type it: how long ago, or a date and time that is local unless it has an offset.
    pub fn moment(&self, flag: &str, text: &str) -> CommandResult<Timestamp> {
        let (text, zone) = (text.trim(), || self.zone.zone.clone());
        let ago = |span: Span| Timestamp::now().to_zoned_datetime(zone()).checked_sub(span.abs());
        let local = || text.parse::<DateTime>()?.to_zoned_datetime(zone());
        let relative = || text.to_lowercase().parse().and_then(ago);
        text.parse().or_else(|_| local().or_else(|_| relative()).map(|time| time.timestamp())).map_err(|_| {
            CommandError::usage(format!("{flag} cannot be `{text}`"))
                .hint("give how long ago, such as 2h or 7d, or a date, such as 2026-03-01 or 2026-03-01T09:30")
        })
    }
}

pub fn tokens(tokens: Tokens) -> String {
    let cached = if tokens.cache_read > 0 { format!(" ({} cached)", count(tokens.cache_read)) } else { String::new() };
    format!("{} tokens in{cached}, {} out", count(tokens.input), count(tokens.output))
}

pub fn duration(micros: u64) -> String {
    let millis = micros as f64 / 1e3;
    match micros {
        ..99_950 => format!("{millis:.1} ms"),
        99_950..999_500 => format!("{millis:.0} ms"),
        999_500..100_000_000 => format!("{:.2} s", millis / 1e3),
        _ => format!("{}m {:02}s", micros / 60_000_000, micros / 1_000_000 % 60),
    }
}

pub fn status(status: TurnStatus) -> Text {
    let (text, word) = (Text::new(), status.as_str());
    match status {
        TurnStatus::Completed => text.good(word),
        TurnStatus::Running => text.accent(word),
        TurnStatus::Cancelled | TurnStatus::Interrupted => text.warn(word),
        TurnStatus::Failed => text.bad(word),
    }
}
