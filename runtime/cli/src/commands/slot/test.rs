//! `demiurge slot test`.

use std::path::Path;

use demiurge_grants::Name;
use demiurge_surface::{Component, real_path};
use demiurge_trial::{CASES_FILE, CaseReport, Fix, Record, Source, Sources, Stage, SuiteReport, Verdict, has_cases};
use serde::Serialize;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::{Table, Text, Ui};

const WIDTH_IN_A_LOG: usize = 100;

/// Run the cases kept beside slots and tools
///
/// Each case in a folder's cases.yaml runs in the real sandbox, with scripted tools, children and HTTP. The report
/// also sets the grants that the cases used beside those that the manifest declares.
#[derive(clap::Args)]
pub struct Args {
    /// The ids or folders of slots, tools and commands, or folders of a package repository [default: all of the core's
    /// that have cases]
    slots: Vec<String>,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT", conflicts_with = "fix")]
    case: Option<String>,
    /// Narrow each manifest's capabilities to what its cases used
    #[arg(long)]
    fix: bool,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    passed: usize,
    failed: usize,
    components: Vec<SuiteReport>,
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let home = app.home()?;
    let (mut names, mut folders) = (Vec::new(), Vec::new());
    for name in &args.slots {
        match super::in_repository(&home, name)? {
            Some(_) if args.fix => {
                let error = CommandError::usage("--fix does not change a package repository");
                return Err(error.hint("run without it, and narrow the manifest as the report says"));
            }
            Some(sources) if sources.faults.is_empty() && !sources.found.iter().any(Source::has_cases) => {
                return Err(no_cases(name, &sources.found[0].folder));
            }
            Some(sources) => folders.push((name, sources)),
            None => names.push(name),
        }
    }
    let core = (folders.is_empty() || !names.is_empty()).then(|| app.load_core(&app.existing_home()?)).transpose()?;
    let chosen: Vec<_> = match &core {
        Some(core) if names.is_empty() => core.components().filter(|component| has_cases(component)).collect(),
        Some(core) => names.iter().map(|name| super::find(core, name)).collect::<Result<_, _>>()?,
        None => Vec::new(),
    };
    if let Some(bare) = chosen.iter().find(|component| !has_cases(component)) {
        return Err(no_cases(&bare.path, &bare.folder));
    }

    let runner = app.runner(&home)?;
    app.warm(&runner).await?;
    let mut suites = Vec::new();
    let mut keep = |component: Option<&Component>, suite: SuiteReport| {
        if !(suite.ok && suite.cases.is_empty()) {
            show_suite(&app.ui, component, &suite);
            suites.push(suite);
        }
    };
    if let Some(core) = &core {
        let stage = Stage::new(&runner, &home, core)?;
        for component in chosen {
            let _progress = app.ui.progress(format!("Testing {}", component.path));
            keep(Some(component), stage.test(component, args.case.as_deref(), args.fix).await?);
        }
    }
    for (name, Sources { found, faults }) in folders {
        for source in found.iter().filter(|source| source.has_cases()) {
            let _progress = app.ui.progress(format!("Testing {}", source.path));
            keep(None, source.test(&runner, &home, args.case.as_deref()).await?);
        }
        // A broken recipe is no concern of one who asked for a single folder that another recipe lists.
        if !faults.is_empty() && found.iter().all(|source| source.folder != real_path(name.as_ref())) {
            keep(None, SuiteReport::of_faults("packages", faults));
        }
    }
    if suites.is_empty() {
        return Err(match (args.case, core) {
            (Some(part), _) => CommandError::failed(format!("no case's name contains `{part}`")),
            (None, core) => {
                let place = core.map_or_else(|| "the folder".into(), |core| format!("the core `{}`", core.id));
                CommandError::failed(format!("{place} has no cases"))
                    .hint(format!("cases go in a {CASES_FILE} beside a slot; `demiurge slot new` writes a first one"))
            }
        });
    }
    let (passed, failed) = count(&suites);
    let report = Report { ok: failed == 0, passed, failed, components: suites };
    app.ui.report(&report, |ui| ui.lines([Text::new(), summary(&report.components)]))?;
    if report.ok { Ok(()) } else { Err(CommandError::reported()) }
}

fn no_cases(name: &str, folder: &Path) -> CommandError {
    let example = "cases: [{name: runs, given: {text: hello}, expect: {status: ok}}]";
    let hint = format!("write {}, starting from `{example}`", folder.join(CASES_FILE).display());
    CommandError::failed(format!("{name} has no cases")).hint(hint)
}

/// A file of cases that cannot be read counts as one failure.
fn count(suites: &[SuiteReport]) -> (usize, usize) {
    let cases = || suites.iter().flat_map(|suite| &suite.cases);
    let unread = suites.iter().filter(|suite| !suite.faults.is_empty()).count();
    (cases().filter(|case| case.ok).count(), cases().filter(|case| !case.ok).count() + unread)
}

pub fn summary(suites: &[SuiteReport]) -> Text {
    match count(suites) {
        (passed, 0) => Text::new().good(format_args!("{passed} passed")),
        (passed, failed) => Text::new().plain(format_args!("{passed} passed, ")).bad(format_args!("{failed} failed")),
    }
}

/// `component` is the core's own that was tested. There is none for a folder of a package repository.
pub fn show_suite(ui: &Ui, component: Option<&Component>, suite: &SuiteReport) {
    ui.line(Text::new().bold(&suite.path));
    suite.faults.iter().for_each(|fault| ui.line(Text::new().bad("  ✗ ").plain(fault)));
    suite.cases.iter().for_each(|case| show_case(ui, case));
    let mut table = Table::default();
    for grant in &suite.grants {
        let needed: Vec<_> = grant.needed.iter().map(ToString::to_string).collect();
        let verdict = match grant.verdict {
            Verdict::Used => Text::new().dim("used"),
            Verdict::Unobservable if grant.declared.name().implies(Name::ToolObserve) => {
                Text::new().dim("kept, since it says when the slot runs")
            }
            Verdict::Unobservable => Text::new().dim("kept, since its use cannot be seen"),
            Verdict::Unused => Text::new().warn("not used"),
            Verdict::Wider => Text::new().warn("used only as ").plain(needed.join(", ")),
        };
        table.row([Text::new().dim("  grant ").plain(&grant.declared), verdict]);
    }
    ui.table(&table);
    let Some(component) = component else { return };
    let remark = match &suite.fix {
        Some(Fix::Narrowed { .. }) => Text::new().good("Narrowed ").plain(component.manifest_path()),
        Some(Fix::Left { reason }) => Text::new().warn("Not narrowed: ").plain(reason),
        None if suite.can_narrow() && !component.is_packaged() => {
            Text::new().dim(format_args!("`demiurge slot test {} --fix` narrows the manifest.", suite.id))
        }
        None => return,
    };
    ui.paragraph(2, remark);
}

fn show_case(ui: &Ui, case: &CaseReport) {
    let mark = if case.ok { Text::new().good("  ✓ ") } else { Text::new().bad("  ✗ ") };
    ui.line(mark.append(&Text::from(&case.name).shorten(usize::MAX)));
    if case.ok {
        return;
    }
    if !case.mismatches.is_empty() {
        let mut table = Table::new(["    FIELD", "EXPECTED", "ACTUAL"]);
        // After an unexpected failure, every other difference follows from that one.
        let crashed = case.actual.error.is_some() && case.mismatches[0].at == "status";
        for mismatch in case.mismatches.iter().take(if crashed { 1 } else { usize::MAX }) {
            let (expected, actual) = (Text::new().good(&mismatch.expected), Text::new().bad(&mismatch.actual));
            table.row([Text::from("    ").plain(&mismatch.at), expected, actual]);
        }
        ui.lines(table.lines(ui.width().or(Some(WIDTH_IN_A_LOG))));
    }
    if !case.actual.left.printed.is_empty() {
        ui.paragraph(4, Text::new().dim("printed: ").plain(case.actual.left.printed.trim_end()));
    }
    show_trouble(ui, 4, &case.actual);
}

/// The traceback, and what went wrong that the traceback does not tell.
pub fn show_trouble(ui: &Ui, indent: usize, record: &Record) {
    let error = record.error.as_deref().unwrap_or_default();
    let noted = &record.noted.capability;
    for trouble in noted.denials.iter().chain(&noted.unscripted).filter(|text| !error.contains(*text)) {
        ui.paragraph(indent, Text::new().warn(trouble));
    }
    ui.lines(error.lines().map(|line| Text::from(" ".repeat(indent)).plain(line)));
}
