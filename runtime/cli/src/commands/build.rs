//! `demiurge build`, once or on each save.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_surface::{Core, Fault, Faults, Home};
use demiurge_trial::{IncrementalBuild, has_cases};
use serde::Serialize;

use super::slot::test::{show_suite, summary};
use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Text, Ui};

/// How often the files' metadata is looked at. A core that does not load has to be read again, so that waits longer.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const RELOAD_INTERVAL: Duration = Duration::from_millis(80);

/// Compile a core's slots, tools and libraries, and check their entrypoints
///
/// All of it happens in the sandbox. Each entrypoint is imported in an instance of its own that has no grants.
#[derive(clap::Args)]
pub struct Args {
    /// Keep going: on each save, build what changed and run its cases
    #[arg(long, short)]
    watch: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    core: &'a str,
    modules: usize,
    components: usize,
    faults: Vec<Fault>,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    if args.watch && app.ui.is_json() {
        return Err(CommandError::usage("--watch never ends, so it has no JSON form"));
    }
    let home = app.existing_home()?;
    let id = app.core_id(&home)?;
    let runner = app.runner(&home)?;
    if args.watch && home.core_ids().contains(&id) {
        app.warm(&runner).await?;
        let mut watch = Watch { ui: &app.ui, builds: IncrementalBuild::new(runner, home.clone()), home };
        return tokio::select! {
            failure = watch.forever(&id) => failure,
            _ = tokio::signal::ctrl_c() => Ok(()),
        };
    }
    let (modules, components, faults) = match home.load_core(&id) {
        Ok(core) => {
            app.warm(&runner).await?;
            let _progress = app.ui.progress(format!("Building {id}"));
            core.problems.iter().for_each(|problem| app.ui.warn(problem.to_string()));
            let build = runner.build(&Arc::new(core)).await?;
            (build.modules, build.components, build.faults)
        }
        Err(Faults(faults)) => (0, 0, faults),
    };
    let report = Report { ok: faults.is_empty(), core: &id, modules, components, faults };
    app.ui.report(&report, |ui| {
        show_faults(ui, &report.faults);
        ui.line(match report.faults.len() {
            0 => Text::new().good("Built ").plain(format_args!(
                "{id}: {}, {}",
                some(modules, "module"),
                some(components, "entrypoint")
            )),
            faults => Text::new().bad(format_args!("{id} has {}", some(faults, "fault"))),
        });
    })?;
    if report.ok { Ok(()) } else { Err(CommandError::reported()) }
}

fn some(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn show_faults(ui: &Ui, faults: &[Fault]) {
    ui.lines(faults.iter().map(|fault| Text::new().bad("✗ ").plain(fault)));
}

struct Watch<'a> {
    ui: &'a Ui,
    home: Home,
    builds: IncrementalBuild,
}

impl Watch<'_> {
    async fn forever(&mut self, id: &str) -> CommandResult {
        self.ui.line(Text::new().dim(format_args!("Watching {}. Ctrl-C stops.", self.home.core_dir(id).display())));
        let mut shown = None;
        loop {
            let started = Instant::now();
            match self.home.load_core(id) {
                Ok(core) => {
                    let core = Arc::new(core);
                    // Some editors save by deleting and writing again, so a round can lose a file under its feet.
                    match self.round(&core, shown.take().is_some()).await {
                        Ok(Some(result)) => {
                            self.ui.line(result.dim(format_args!(" in {} ms", started.elapsed().as_millis())))
                        }
                        Ok(None) => {}
                        Err(error) if core.is_current() => self.ui.error(&error),
                        Err(_) => self.builds.forget_last_round(),
                    }
                    while core.is_current() {
                        tokio::time::sleep(POLL_INTERVAL).await;
                    }
                }
                Err(faults) => {
                    if shown.as_ref() != Some(&faults) {
                        self.ui.line("");
                        show_faults(self.ui, &faults.0);
                        shown = Some(faults);
                    }
                    tokio::time::sleep(RELOAD_INTERVAL).await;
                }
            }
        }
    }

    /// Builds and tests what has changed or was failing, and gives the line that sums that up.
    async fn round(&mut self, core: &Arc<Core>, was_broken: bool) -> CommandResult<Option<Text>> {
        let Some(due) = self.builds.due(core, was_broken) else { return Ok(None) };
        self.ui.line("");
        let progress = self.ui.progress("Building");
        let faults = self.builds.build(core, &due).await?;
        if !faults.is_empty() {
            show_faults(self.ui, &faults);
            return Ok(Some(Text::new().bad(some(faults.len(), "fault"))));
        }
        let mut suites = Vec::new();
        for component in due.iter().filter(|component| has_cases(component)) {
            progress.set(format!("Testing {}", component.path));
            let suite = self.builds.test(core, component).await?;
            show_suite(self.ui, Some(component), &suite);
            suites.push(suite);
        }
        let built = Text::new().good("Built ").plain(match &due[..] {
            [only] => only.id.clone(),
            [] => core.id.clone(),
            _ => some(due.len(), "entrypoint"),
        });
        Ok(Some(if suites.is_empty() { built } else { built.plain("; ").append(&summary(&suites)) }))
    }
}
