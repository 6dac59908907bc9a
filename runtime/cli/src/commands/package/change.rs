//! `package install`, `upgrade`, `uninstall`, `approve` and `adopt`: show the preview, ask, apply.

use std::sync::OnceLock;

use demiurge_ctx::Runner;
use demiurge_grants::Capability;
use demiurge_packages::preview::Tone;
use demiurge_packages::{Action, Operation, Preview};
use demiurge_revisions::Revisions;
use demiurge_store::{AuditEntry, Store};
use demiurge_surface::Home;
use serde::Serialize;

use crate::app::App;
use crate::error::{CommandError, CommandResult, Explain};
use crate::ui::{Text, Ui};

#[derive(clap::Args, Default)]
pub struct Target {
    /// The package, as ID or REPOSITORY/ID
    package: String,
    /// Show what would happen, and change nothing
    #[arg(long)]
    preview: bool,
    /// Consent without being asked
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args, Default)]
pub struct ApproveArgs {
    #[command(flatten)]
    target: Target,
    /// Add a grant for all of the package's slots and tools, such as network.fetch:api.example.com
    #[arg(long, value_name = "CAPABILITY")]
    grant: Vec<Capability>,
    /// Withhold a grant that the package asks for, or take back one that you added
    #[arg(long, value_name = "CAPABILITY")]
    deny: Vec<Capability>,
}

#[derive(clap::Args, Default)]
pub struct InstallArgs {
    #[command(flatten)]
    consent: ApproveArgs,
    /// Set one of the package's options
    #[arg(long, value_name = "NAME=VALUE")]
    option: Vec<String>,
    /// Go on only if the key with this fingerprint signed it, or with `none` if nobody did
    #[arg(long, value_name = "SHA256:…")]
    signer: Option<String>,
}

/// Every flag that any of these commands takes.
#[derive(clap::Args, Default)]
pub struct UpgradeArgs {
    #[command(flatten)]
    install: InstallArgs,
    /// Go on even though your edits to the package's files are lost
    #[arg(long)]
    force_drift: bool,
}

#[derive(clap::Args)]
pub struct UninstallArgs {
    #[command(flatten)]
    target: Target,
    /// Go on even though your edits to the package's files are lost
    #[arg(long)]
    force_drift: bool,
}

impl From<InstallArgs> for UpgradeArgs {
    fn from(install: InstallArgs) -> Self {
        Self { install, force_drift: false }
    }
}

impl From<ApproveArgs> for UpgradeArgs {
    fn from(consent: ApproveArgs) -> Self {
        InstallArgs { consent, ..InstallArgs::default() }.into()
    }
}

impl From<Target> for UpgradeArgs {
    fn from(target: Target) -> Self {
        ApproveArgs { target, ..ApproveArgs::default() }.into()
    }
}

impl From<UninstallArgs> for UpgradeArgs {
    fn from(args: UninstallArgs) -> Self {
        Self { force_drift: args.force_drift, ..args.target.into() }
    }
}

/// When the operator is asked before a change is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ask {
    Never,
    IfUntrusted,
    Always,
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    applied: bool,
    revision: Option<String>,
    #[serde(flatten)]
    preview: &'a Preview,
}

pub async fn run(app: &App, action: Action, args: UpgradeArgs) -> CommandResult {
    let ApproveArgs { target, grant, deny } = args.install.consent;
    // The text is not quoted back, since it may be a secret.
    let split = |text: &String| {
        let (name, value) = text.split_once('=').ok_or_else(|| CommandError::usage("an --option has no `=`"))?;
        Ok((name.trim().to_owned(), value.to_owned()))
    };
    let options =
        args.install.option.iter().map(split).collect::<CommandResult<_>>().hint("write --option NAME=VALUE")?;
    let home = app.ready_home()?;
    let named = Operation::new(action, &app.core_id(&home)?, target.package.trim());
    let operation =
        Operation { options, grant, deny, force_drift: args.force_drift, signer: args.install.signer, ..named };
    if target.preview {
        // Drift is listed in a preview, and stops only the change itself.
        let operation = Operation { force_drift: true, ..operation };
        let preview = operation.plan(&home, &progress_if_any(&app.ui)).await?.preview;
        return app.ui.report(&Report { ok: true, applied: false, revision: None, preview: &preview }, |ui| {
            show(ui, &preview);
            ui.line(Text::new().dim("\nThis was a preview: nothing was changed."));
        });
    }
    carry_out(app, &home, operation, if target.yes { Ask::Never } else { Ask::IfUntrusted }).await
}

/// Most packages have no libraries to fetch, and then nothing is shown.
pub fn progress_if_any(ui: &Ui) -> impl Fn(&str) + Sync + '_ {
    let progress = OnceLock::new();
    move |doing: &str| progress.get_or_init(|| ui.progress(doing)).set(doing)
}

pub fn audit(store: &Store, entries: Vec<AuditEntry>) -> CommandResult {
    let written = store.write_blocking(|tx| entries.into_iter().try_for_each(|entry| tx.audit(entry)));
    written.context("the change was made, but the audit could not be told of it")
}

/// Shows the preview, asks, and makes the change.
pub async fn apply(app: &App, home: &Home, operation: Operation, ask: Ask) -> CommandResult<Preview> {
    let ui = &app.ui;
    let planned = operation.clone().plan(home, &progress_if_any(ui)).await;
    if let Some(entry) = planned.as_ref().err().and_then(|error| operation.audit_refusal(error)) {
        entry.record(home)?;
    }
    let mut plan = planned?;
    show(ui, &plan.preview);
    ui.line("");
    if ask == Ask::Always || ask == Ask::IfUntrusted && plan.preview.needs_consent {
        ui.confirm(&format!("{} {}?", plan.preview.action.verb(), plan.preview.package), "--yes")?;
    }
    if plan.has_libraries() {
        let runner = app.runner(home)?;
        app.warm(&runner).await?;
        let progress = ui.progress("Preparing its libraries in the sandbox");
        let notes = plan.prepare_libraries(home, &runner, &|doing| progress.set(doing)).await?;
        drop(progress);
        notes.into_iter().for_each(|note| ui.warn(note));
    }
    // A change that the audit could not be told of is not begun.
    let store = Store::open(home.store_path())?;
    let preview = plan.apply(home)?;
    audit(&store, preview.audit_entries())?;
    app.runner(home).iter().for_each(Runner::prune_snapshots);
    Ok(preview)
}

pub async fn carry_out(app: &App, home: &Home, operation: Operation, ask: Ask) -> CommandResult {
    let (ui, preview) = (&app.ui, apply(app, home, operation, ask).await?);
    let done = match preview.action {
        Action::Install => "Installed",
        Action::Upgrade => "Upgraded",
        Action::Uninstall => "Uninstalled",
        Action::Approve => "Approved",
        Action::Adopt => "Adopted",
    };
    ui.report(&Report { ok: true, applied: true, revision: Revisions::of(home).current(), preview: &preview }, |ui| {
        ui.line(Text::new().good(done).plain(format!(" {} in {}.", preview.package, preview.core)));
    })
}

pub fn show(ui: &Ui, preview: &Preview) {
    for line in preview.lines() {
        let text = match line.tone {
            Tone::Heading => Text::new().bold(&line.text),
            Tone::Plain => Text::new().plain(&line.text),
            Tone::Quiet => Text::new().dim(&line.text),
            Tone::Warning => Text::new().warn(&line.text),
        };
        // A line that wraps goes on further in than any line starts, so a package's text cannot pose as one.
        let hanging = line.indent + 4;
        let rows = text.wrap(ui.width().map_or(usize::MAX, |width| width.saturating_sub(hanging)));
        let margin = |index| Text::from(" ".repeat(if index == 0 { line.indent } else { hanging }));
        ui.lines(rows.iter().enumerate().map(|(index, row)| margin(index).append(row)));
    }
}
