//! The menus behind a bare `demiurge package`. Each choice ends in what a subcommand would do.

use std::collections::BTreeSet;

use demiurge_grants::Capability;
use demiurge_packages::{Action, Catalog, Operation, OptionKind, PackageOption, installed, prose};
use demiurge_surface::Home;
use serde_json::Value;

use super::change::{Ask, carry_out};
use super::{list, repo};
use crate::app::App;
use crate::error::{CommandResult, ErrorKind};
use crate::ui::{Text, Ui};

const INSTEAD: &str = "a subcommand, such as `demiurge package list`";

struct Menus<'a> {
    app: &'a App,
    ui: &'a Ui,
    home: Home,
    core: String,
}

pub async fn run(app: &App) -> CommandResult {
    let home = app.ready_home()?;
    let mut menus = Menus { app, ui: &app.ui, core: app.core_id(&home)?, home };
    loop {
        let choices =
            ["Browse and install", "Browse by tag", "Installed packages", "Repositories", "Another core", "Quit"];
        let outcome = match menus.choose(&format!("Packages of {} (Esc goes back)", menus.core), &choices) {
            Ok(0) => menus.install(None).await,
            Ok(1) => menus.install_by_tag().await,
            Ok(2) => menus.manage().await,
            Ok(3) => menus.repositories(),
            Ok(4) => menus.switch_core(),
            Err(error) if error.kind != ErrorKind::Declined || !app.ui.is_interactive() => return Err(error),
            _ => return Ok(()),
        };
        if let Err(error) = outcome
            && error.kind != ErrorKind::Declined
        {
            app.ui.error(&error);
        }
        app.ui.line("");
    }
}

impl Menus<'_> {
    fn choose(&self, question: &str, choices: &[impl AsRef<str>]) -> CommandResult<usize> {
        if choices.is_empty() {
            return Err("there is none".into());
        }
        self.ui.select(question, choices, 0, INSTEAD)
    }

    fn optional(&self, question: &str) -> CommandResult<Option<String>> {
        Ok(Some(self.ui.input(question, None, INSTEAD)?.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    fn switch_core(&mut self) -> CommandResult {
        let mut cores = self.home.core_ids();
        self.core = cores.swap_remove(self.choose("Core", &cores)?);
        Ok(())
    }

    async fn install_by_tag(&self) -> CommandResult {
        let offers = list::offers(self.ui, &self.home, &list::Args::default())?;
        let tags = Vec::from_iter(offers.into_iter().flat_map(|offer| offer.tags).collect::<BTreeSet<_>>());
        self.install(Some(tags[self.choose("Tag", &tags)?].clone())).await
    }

    async fn install(&self, tag: Option<String>) -> CommandResult {
        let offers = list::offers(self.ui, &self.home, &list::Args { repo: None, tag })?;
        let labels: Vec<String> = offers.iter().map(|offer| format!("{}  {}", offer.package, offer.summary)).collect();
        let offer = &offers[self.choose("Package", &labels)?];
        let mut operation = Operation::new(Action::Install, &self.core, &offer.package);
        for option in &offer.recipe.options {
            operation.options.push((option.id.clone(), self.answer(option)?));
        }
        carry_out(self.app, &self.home, operation, Ask::Always).await
    }

    fn answer(&self, option: &PackageOption) -> CommandResult<String> {
        // The id comes first, so that a recipe's prompt cannot pass for one of the host's questions.
        let question =
            format!("Option {}", [option.id.clone(), prose(&option.prompt)].join(": ").trim_end_matches(": "));
        if !option.description.is_empty() {
            self.ui.paragraph(2, Text::new().dim(format!("About {}: {}", option.id, prose(&option.description))));
        }
        let default = option.typed(&option.default).unwrap_or_default();
        let shown = default.as_str().map(prose).or_else(|| default.as_i64().map(|number| number.to_string()));
        loop {
            let text = match option.kind {
                _ if option.is_secret() => self.ui.password(&question, INSTEAD)?,
                OptionKind::Bool => self.ui.yes_or_no(&question, default == true, INSTEAD)?.to_string(),
                OptionKind::Choice => {
                    let label = |value: &str, about: &str| format!("{}  {}", prose(value), prose(about));
                    let labels: Vec<String> =
                        option.choices.iter().map(|one| label(&one.value, &one.description)).collect();
                    let start = option.choices.iter().position(|one| default == one.value).unwrap_or(0);
                    option.choices[self.ui.select(&question, &labels, start, INSTEAD)?].value.clone()
                }
                // Empty text stands for the default, of which only a shortened form was shown.
                _ => Some(self.ui.input(&question, shown.as_deref(), INSTEAD)?)
                    .filter(|text| Some(text) != shown.as_ref())
                    .unwrap_or_default(),
            };
            match option.typed(&text.as_str().into()) {
                Ok(Value::Null) if option.required && default.is_null() => self.ui.warn("this option is required"),
                Ok(_) => return Ok(text),
                Err(expected) => self.ui.warn(format!("it must be {}", prose(&expected))),
            }
        }
    }

    async fn manage(&self) -> CommandResult {
        let present = installed(&self.home, &self.core)?;
        if present.is_empty() {
            self.ui.line(format!("No package is installed in {}.", self.core));
            return Ok(());
        }
        let labels: Vec<String> =
            present.iter().map(|one| format!("{}/{}  {}", one.repository, one.id, list::state(one))).collect();
        let package = &present[self.choose("Package", &labels)?];
        let choices = [
            ("Review and approve what it may do", Action::Approve),
            ("Upgrade", Action::Upgrade),
            ("Uninstall", Action::Uninstall),
            ("Adopt it as your own code", Action::Adopt),
        ];
        let action = choices[self.choose(&package.id, &choices.map(|(label, _)| label))?].1;
        // The preview lists any edits that would be lost, and the question follows it.
        let mut operation = Operation { force_drift: true, ..Operation::new(action, &self.core, &package.id) };
        if action == Action::Approve {
            operation.grant = self.capabilities("Grants to add, if any")?;
            operation.deny = self.capabilities("Grants to withhold, if any")?;
        }
        carry_out(self.app, &self.home, operation, Ask::Always).await
    }

    fn capabilities(&self, question: &str) -> CommandResult<Vec<Capability>> {
        Ok(self.optional(question)?.unwrap_or_default().split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    }

    fn repositories(&self) -> CommandResult {
        repo::execute(self.ui, &self.home, repo::Command::List)?;
        let command = match self.choose("Repositories", &["Add one", "Sync all", "Remove one", "Back"])? {
            0 => {
                let Some(location) = self.optional("Folder or Git address")? else { return Ok(()) };
                repo::Command::Add {
                    location,
                    alias: self.optional("Alias, if not its own id")?,
                    git_ref: self.optional("Git branch, tag or commit, if any")?,
                    subdir: self.optional("Folder inside it, if any")?,
                    trust: self.ui.yes_or_no("Install its packages without a question?", false, INSTEAD)?,
                }
            }
            1 => repo::Command::Sync { alias: None },
            2 => {
                let mut aliases: Vec<String> = Catalog::of(&self.home)?.aliases().map(str::to_owned).collect();
                repo::Command::Remove { alias: aliases.swap_remove(self.choose("Repository", &aliases)?), force: false }
            }
            _ => return Ok(()),
        };
        repo::execute(self.ui, &self.home, command)
    }
}
