//! `demiurge usage`.

use std::collections::BTreeMap;

use demiurge_store::{Tokens, Usage};
use demiurge_surface::consent::Ledger;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use crate::app::App;
use crate::error::CommandResult;
use crate::records::{Records, count};
use crate::ui::{Table, Text, Ui};

/// Without `--by`, each table but that of days shows only its largest rows.
const OVERVIEW_ROWS: usize = 10;

/// Show the tokens spent, by day, core, model, session, component and sender
///
/// Days are those of the runtime's time zone. With --core, only that core is counted. A component is a slot or tool
/// that called a model itself, or `model` for the turns' own steps.
#[derive(clap::Args)]
pub struct Args {
    /// The first day: how long ago, such as 7d, or a date
    #[arg(long, value_name = "WHEN", default_value = "30d")]
    since: String,
    /// Show this table alone, and in full
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    by: Option<Grouping>,
    /// Count only this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Grouping {
    Day,
    Core,
    Model,
    Session,
    Component,
    Sender,
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    timezone: &'a str,
    since: Date,
    /// What all cores have spent today, which is what the ceiling counts.
    today: u64,
    daily_ceiling: Option<u64>,
    total: Sum,
    days: Vec<Row>,
    cores: Vec<Row>,
    models: Vec<Row>,
    sessions: Vec<Row>,
    components: Vec<Row>,
    senders: Vec<Row>,
    /// The packages that have used some of today's budget.
    budgets: Vec<Budget>,
}

#[derive(Serialize)]
struct Budget {
    package: String,
    today: u64,
    daily_tokens: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Sum {
    calls: u64,
    #[serde(flatten)]
    tokens: Tokens,
    total: u64,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    sum: Sum,
}

impl Sum {
    fn add(&mut self, usage: &Usage) {
        self.calls += usage.calls;
        self.tokens += usage.tokens;
        self.total = self.tokens.total();
    }
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let records = Records::open(app)?;
    let day_of = |time| records.zone.zone.to_datetime(time).date();
    let since = day_of(records.moment("--since", &args.since)?);
    let mut total = Sum::default();
    let mut groups: [BTreeMap<String, Sum>; 6] = Default::default();
    let today = records.store.read(|view| {
        view.scan_usage(since, |usage| {
            if app.core_flag().is_none_or(|core| core == usage.core)
                && args.session.as_ref().is_none_or(|session| *session == usage.session)
            {
                total.add(&usage);
                let Usage { day, core, model, session, component, sender, .. } = usage.clone();
                let sender = if sender.is_empty() { "(not recorded)".into() } else { sender };
                let names = [day.to_string(), core, model, session, component, sender];
                groups.iter_mut().zip(names).for_each(|(group, name)| group.entry(name).or_default().add(&usage));
            }
        })?;
        view.tokens_on(day_of(Timestamp::now()))
    })?;
    let [days, rest @ ..] =
        groups.map(|group| group.into_iter().map(|(name, sum)| Row { name, sum }).collect::<Vec<_>>());
    let [cores, models, sessions, components, senders] = rest.map(|mut rows| {
        rows.sort_by_key(|row| std::cmp::Reverse(row.sum.total));
        rows
    });
    let (timezone, today, daily_ceiling) = (records.zone.name(), today.total(), records.config.limits.daily_tokens);
    let budgets = budgets(app, &records, day_of(Timestamp::now()))?;
    let report = Report {
        ok: true,
        timezone,
        since,
        today,
        daily_ceiling,
        total,
        days,
        cores,
        models,
        sessions,
        components,
        senders,
        budgets,
    };
    app.ui.report(&report, |ui| show(ui, &report, args.by))
}

fn budgets(app: &App, records: &Records, day: Date) -> CommandResult<Vec<Budget>> {
    let (installed, limits) = (Ledger::load(records.home.root())?.packages, &records.config.limits);
    for id in limits.package_budgets.keys().filter(|id| installed.iter().all(|record| record.package.id != **id)) {
        app.ui.warn(format!("limits.package_budgets names `{id}`, which is not the id of an installed package"));
    }
    let mut budgets = BTreeMap::new();
    for record in installed {
        let package = record.package.to_string();
        let today = records.store.read(|view| view.package_tokens(day, &package))?;
        let daily_tokens = limits.package_budget(&record.package.id, record.daily_tokens);
        budgets.insert(package.clone(), Budget { package, today, daily_tokens });
    }
    Ok(budgets.into_values().filter(|budget| budget.today > 0).collect())
}

fn show(ui: &Ui, report: &Report, by: Option<Grouping>) {
    if report.total.calls == 0 {
        ui.line(format!("No model has been called since {}.", report.since));
    } else {
        ui.table(&table(report, by));
    }
    let today = Text::from(format!("Today ({}): {}", report.timezone, count(report.today)));
    ui.line(match report.daily_ceiling {
        None => today.plain(" tokens").dim(", with no daily ceiling"),
        Some(ceiling) if report.today < ceiling => today.plain(format!(" of {} tokens", count(ceiling))),
        Some(ceiling) => today.plain(format!(" of {} tokens; ", count(ceiling))).bad("limits.daily_tokens is reached"),
    });
    for Budget { package, today, daily_tokens } in &report.budgets {
        ui.line(format!("  the package {package}: {} of {} tokens", count(*today), count(*daily_tokens)));
    }
}

fn table(report: &Report, by: Option<Grouping>) -> Table {
    let width = count(report.total.total).len().max("OUTPUT".len());
    let right = |text: &str| format!("{text:>width$}");
    let numbers = |Sum { calls, tokens, total }| {
        [calls, tokens.input, tokens.cache_read, tokens.output, total].map(|number| Text::from(right(&count(number))))
    };
    let mut table = Table::default();
    for (grouping, title, rows) in [
        (Grouping::Day, "DAY", &report.days),
        (Grouping::Core, "CORE", &report.cores),
        (Grouping::Model, "MODEL", &report.models),
        (Grouping::Session, "SESSION", &report.sessions),
        (Grouping::Component, "COMPONENT", &report.components),
        (Grouping::Sender, "SENDER", &report.senders),
    ] {
        if by.is_some_and(|by| by != grouping) {
            continue;
        }
        let headings = ["CALLS", "INPUT", "CACHED", "OUTPUT", "TOTAL"].map(right);
        table.row([title.to_owned()].into_iter().chain(headings).map(|heading| Text::new().bold(heading)));
        let shown = if by.is_some() || grouping == Grouping::Day { rows.len() } else { OVERVIEW_ROWS };
        for row in rows.iter().take(shown) {
            table.row([Text::from(&row.name)].into_iter().chain(numbers(row.sum)));
        }
        if rows.len() > shown {
            table.row([Text::new().dim(format!("{} more: --by {}", rows.len() - shown, title.to_lowercase()))]);
        }
        table.row([""]);
    }
    table.row([Text::new().bold(format!("Since {}", report.since))].into_iter().chain(numbers(report.total)));
    table
}
