//! The commands. Each is a module with a clap `Args`, whose doc comment is its help, and an `async fn run`.

mod acp;
mod approvals;
mod audit;
mod backup;
mod build;
mod completions;
mod core;
mod deps;
mod doctor;
mod gateway;
mod init;
mod inspect;
mod mcp;
mod migrate;
mod package;
mod package_new;
mod precompile;
mod prune;
mod restore;
mod run;
mod schedule;
mod sdk;
mod secret;
mod sessions;
mod setup;
mod slot;
mod state;
mod tool;
mod trace;
mod trust;
mod usage;

use crate::app::App;
use crate::args::Flags;
use crate::error::CommandResult;

/// Run LLM agents whose Python slots and tools are sandboxed
///
/// Without a command, starts a chat.
#[derive(clap::Parser)]
#[command(name = "demiurge", bin_name = "demiurge", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub flags: Flags,
}

macro_rules! commands {
    ($($name:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($name($module::Args),)*
        }

        impl Command {
            pub async fn run(self, app: &App) -> CommandResult {
                match self {
                    $(Self::$name(args) => Box::pin($module::run(app, args)).await,)*
                }
            }
        }
    };
}

commands! {
    Init => init,
    Setup => setup,
    Run => run,
    Gateway => gateway,
    Schedule => schedule,
    Build => build,
    Inspect => inspect,
    Approvals => approvals,
    Trust => trust,
    Slot => slot,
    Tool => tool,
    Sdk => sdk,
    Package => package,
    Mcp => mcp,
    Acp => acp,
    Core => core,
    Secret => secret,
    Deps => deps,
    Migrate => migrate,
    Sessions => sessions,
    Trace => trace,
    Audit => audit,
    Usage => usage,
    State => state,
    Backup => backup,
    Restore => restore,
    Prune => prune,
    Doctor => doctor,
    Completions => completions,
    Precompile => precompile,
}

impl Command {
    /// The few that work while the policy cannot be read: to find out why, to ship the audit and to revoke a secret.
    pub fn needs_no_policy(&self) -> bool {
        matches!(self, Self::Doctor(_) | Self::Audit(_) | Self::Secret(_) | Self::Completions(_) | Self::Precompile(_))
    }
}
