//! `package list`.

use demiurge_packages::{Catalog, Installed, Recipe, inert, installed, prose};
use demiurge_surface::Home;
use serde::Serialize;
use serde_json::json;

use crate::app::App;
use crate::error::CommandResult;
use crate::ui::{Table, Text, Ui};

/// List the packages of each repository, and those installed in a core
#[derive(clap::Args, Default)]
pub struct Args {
    /// Only the packages of this repository
    #[arg(long, value_name = "ALIAS")]
    pub repo: Option<String>,
    /// Only the packages with this tag
    #[arg(long)]
    pub tag: Option<String>,
}

/// A package that a repository offers.
#[derive(Serialize)]
pub struct Offer {
    /// `REPOSITORY/ID`.
    pub package: String,
    pub id: String,
    pub repository: String,
    pub name: String,
    pub summary: String,
    pub tags: Vec<String>,
    pub options: Vec<String>,
    pub trusted: bool,
    #[serde(skip)]
    pub recipe: Recipe,
}

/// The packages that pass the filters. A repository or recipe that cannot be read is warned of, and stops no other.
pub fn offers(ui: &Ui, home: &Home, filter: &Args) -> CommandResult<Vec<Offer>> {
    let (catalog, mut offers) = (Catalog::of(home)?, Vec::new());
    let aliases: Vec<&str> = filter.repo.as_deref().map_or_else(|| catalog.aliases().collect(), |alias| vec![alias]);
    for alias in aliases {
        let repository = match catalog.open(alias) {
            Err(error) if filter.repo.is_none() => {
                ui.warn(error.to_string());
                continue;
            }
            opened => opened?,
        };
        repository.broken.iter().for_each(|(_, faults)| ui.warn(faults.to_string()));
        let trusted = repository.is_trusted();
        let tagged = |recipe: &Recipe| {
            filter
                .tag
                .as_ref()
                .is_none_or(|wanted| recipe.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted.trim())))
        };
        offers.extend(repository.recipes.into_iter().filter(tagged).map(|recipe| Offer {
            package: format!("{alias}/{}", recipe.id),
            id: recipe.id.clone(),
            repository: alias.to_owned(),
            name: prose(if recipe.name.is_empty() { &recipe.id } else { &recipe.name }),
            summary: prose(&recipe.summary),
            tags: recipe.tags.iter().map(|tag| prose(tag)).collect(),
            options: recipe.options.iter().map(|option| option.id.clone()).collect(),
            trusted,
            recipe,
        }));
    }
    Ok(offers)
}

pub fn run(app: &App, args: Args) -> CommandResult {
    let home = app.ready_home()?;
    let core = app.core_id(&home)?;
    let (offers, mut present) = (offers(&app.ui, &home, &args)?, installed(&home, &core)?);
    if args.repo.is_some() || args.tag.is_some() {
        let offered =
            |one: &Installed| offers.iter().any(|offer| offer.id == one.id && offer.repository == one.repository);
        present.retain(|one| offered(one) || args.tag.is_none() && args.repo.as_ref() == Some(&one.repository));
    }
    app.ui.report(&json!({"ok": true, "core": core, "packages": offers, "installed": present}), |ui| {
        let mut table = Table::new(["PACKAGE", "SUMMARY"]);
        for offer in &offers {
            table.row([&offer.package, &offer.summary]);
        }
        if offers.is_empty() {
            ui.line("No package matches.")
        } else {
            ui.table(&table)
        }
        ui.line("");
        if present.is_empty() {
            return ui.line(Text::new().dim(format!("None is installed in {core}.")));
        }
        let mut table = Table::new([&*format!("INSTALLED IN {core}"), "STATE", "GRANTS"]);
        for one in &present {
            let grants: Vec<String> = one.grants.iter().map(|grant| inert(&grant.to_string())).collect();
            let grants = if grants.is_empty() { "none".to_owned() } else { grants.join(" ") };
            table.row([Text::from(format!("{}/{}", one.repository, one.id)), state(one), grants.into()]);
        }
        ui.table(&table);
        for one in &present {
            ui.lines(one.signer.iter().map(|signer| Text::new().dim(format!("{} is signed by {signer}", one.id))));
            ui.lines(one.stopped.iter().map(|cause| Text::new().bad("stopped").plain(format!(" {}: {cause}", one.id))));
        }
        for (one, edit) in present.iter().flat_map(|one| one.drift.iter().map(move |edit| (one, edit))) {
            ui.line(Text::new().warn("drift").plain(format!(" in {}: {edit}", one.id)));
        }
    })
}

pub fn state(package: &Installed) -> Text {
    match (package.approved, package.drift.is_empty()) {
        _ if package.stopped.is_some() => Text::new().bad("stopped"),
        (false, _) => Text::new().warn("needs approval"),
        (true, false) => Text::new().warn("drift"),
        (true, true) => Text::new().good("ok"),
    }
}
