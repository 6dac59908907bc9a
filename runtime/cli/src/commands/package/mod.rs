//! `demiurge package`.

pub(super) mod change;
mod interactive;
mod list;
mod lock;
mod repo;
mod sign;

use demiurge_packages::Action;

use super::package_new;
use crate::app::App;
use crate::error::CommandResult;

/// Install and remove packages, and decide what they may do
///
/// Without a subcommand, it opens an interactive manager.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    List(list::Args),
    /// Show what a package will be able to do, and install it
    Install(change::InstallArgs),
    /// Replace a package with what its repository now holds, or change its options
    ///
    /// Options, secrets and the grants that you added or withheld are kept unless you give them again.
    Upgrade(change::UpgradeArgs),
    /// Remove a package's files and pipeline entries, leaving the data that it wrote
    Uninstall(change::UninstallArgs),
    /// Consent to what an installed package now asks, or add and withhold grants
    Approve(change::ApproveArgs),
    /// Make an installed package your own code, which holds whatever its manifests ask
    Adopt(change::Target),
    Lock(lock::LockArgs),
    Sync(lock::SyncArgs),
    #[command(alias = "bom")]
    Sbom(lock::SbomArgs),
    Repo(repo::Args),
    New(package_new::Args),
    Sign(sign::Args),
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    match args.command {
        None => interactive::run(app).await,
        Some(Command::List(args)) => list::run(app, args),
        Some(Command::Install(args)) => change::run(app, Action::Install, args.into()).await,
        Some(Command::Upgrade(args)) => change::run(app, Action::Upgrade, args).await,
        Some(Command::Uninstall(args)) => change::run(app, Action::Uninstall, args.into()).await,
        Some(Command::Approve(args)) => change::run(app, Action::Approve, args.into()).await,
        Some(Command::Adopt(target)) => change::run(app, Action::Adopt, target.into()).await,
        Some(Command::Lock(args)) => lock::lock(app, args),
        Some(Command::Sync(args)) => lock::sync(app, args).await,
        Some(Command::Sbom(args)) => lock::sbom(app, args),
        Some(Command::Sign(args)) => sign::run(app, args).await,
        Some(Command::Repo(args)) => repo::run(app, args),
        Some(Command::New(args)) => package_new::run(app, args).await,
    }
}
