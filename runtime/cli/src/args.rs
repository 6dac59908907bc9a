//! The flags that several commands share.

use std::path::PathBuf;

use clap::{ArgAction, Args, ValueEnum};
use demiurge_agent::{Runtime, Sender};
use demiurge_store::SessionFilter;
use demiurge_surface::{Config, Env, Zone, manifest};

use crate::error::{CommandError, CommandResult};
use crate::logging::LogFormat;

// The flags that may come before a command. A doc comment here would replace the program's own in its help.
#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    pub turn: TurnFlags,
    #[command(flatten)]
    pub session: SessionFlags,
    /// Take the cores of a new home from this folder instead of the built-in ones
    #[arg(long, value_name = "DIR")]
    pub agents_root: Option<PathBuf>,
    /// How much of each tool call the chat shows
    #[arg(long, value_name = "LEVEL")]
    pub tool_display: Option<ToolDisplay>,
    #[command(flatten)]
    pub global: GlobalFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Global options", next_display_order = 900)]
pub struct GlobalFlags {
    /// The runtime home [default: $DEMIURGE_HOME, else ~/.demiurge]
    #[arg(long, global = true, value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// The core to use [default: the home's default core]
    #[arg(long, global = true, value_name = "ID")]
    pub core: Option<String>,
    /// Print one JSON value, failures included
    #[arg(long, global = true)]
    pub json: bool,
    /// Log what guests print and what the host does; twice for more
    #[arg(long, short, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// How to write the log on standard error [default: $DEMIURGE_LOG_FORMAT, else text]
    #[arg(long, global = true, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

// For every command that starts turns. They may also come before the command: see `App::turn_flags`.
#[derive(Args, Clone, Default)]
pub struct TurnFlags {
    /// A provider profile, `auto` or `fake`
    #[arg(long, value_name = "ID")]
    pub provider: Option<String>,
    /// The model, in place of the core's
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// A JSON script of responses for the fake provider
    #[arg(long, value_name = "FILE")]
    pub fake_script: Option<PathBuf>,
    /// The folder that tools and slots work in
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// An IANA time zone, such as Asia/Shanghai, in place of the home's
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
}

impl TurnFlags {
    pub fn or(self, other: Self) -> Self {
        Self {
            provider: self.provider.or(other.provider),
            model: self.model.or(other.model),
            fake_script: self.fake_script.or(other.fake_script),
            workspace: self.workspace.or(other.workspace),
            timezone: self.timezone.or(other.timezone),
        }
    }
}

#[derive(Args, Clone, Default)]
pub struct SessionFlags {
    /// The session to create or resume
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// The session to resume, which must exist
    #[arg(long, value_name = "ID", conflicts_with = "session")]
    pub resume: Option<String>,
    /// Resume your latest session with this core
    #[arg(long = "continue", short = 'c', conflicts_with_all = ["session", "resume"])]
    pub latest: bool,
    /// Approve every call of this tool in advance, or with TOOL:guarded those that `guarded` allows; may be repeated
    #[arg(long, value_name = "TOOL")]
    pub approve: Vec<String>,
}

impl SessionFlags {
    pub fn names_a_session(&self) -> bool {
        self.session.is_some() || self.resume.is_some() || self.latest
    }

    /// The session that the flags name, if they name one.
    pub fn session(&self, runtime: &Runtime, core: &str) -> CommandResult<Option<String>> {
        if self.latest {
            let owner = Sender::local().key();
            let filter = SessionFilter { owner: Some(&owner), core: Some(core), top_level: true };
            let Some(latest) = runtime.store().read(|view| view.sessions(filter, 1))?.pop() else {
                let error = CommandError::failed(format!("you have no session with the core `{core}` to continue"));
                return Err(error.hint("leave out --continue to start one"));
            };
            return Ok(Some(latest.id));
        }
        if let Some(id) = self.session.as_ref().or(self.resume.as_ref()) {
            demiurge_store::check_session_id(id).map_err(CommandError::usage)?;
        }
        if let Some(id) = &self.resume {
            runtime.store().read(|view| view.existing_session(id))?;
        }
        Ok(self.session.clone().or_else(|| self.resume.clone()))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ToolDisplay {
    Quiet,
    Summary,
    Full,
}

impl From<manifest::ToolDisplay> for ToolDisplay {
    fn from(display: manifest::ToolDisplay) -> Self {
        match display {
            manifest::ToolDisplay::Quiet => Self::Quiet,
            manifest::ToolDisplay::Summary => Self::Summary,
            manifest::ToolDisplay::Full => Self::Full,
        }
    }
}

/// A time zone that was typed on the command line.
pub fn named_zone(name: &str) -> CommandResult<Zone> {
    Zone::resolve(Some(name), &Env::default(), &Config::default()).map_err(CommandError::usage)
}
