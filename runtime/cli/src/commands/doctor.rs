//! `demiurge doctor`: whether this home, and the machine around it, are fit to run.

use std::path::Path;
use std::sync::Arc;

use demiurge_egress::{Egress, SecretSource, Secrets};
use demiurge_grants::{Grants, Target};
use demiurge_packages::wheels::lost_environments;
use demiurge_providers::{Overrides, Providers};
use demiurge_revisions::{Error, Revisions, short};
use demiurge_store::Store;
use demiurge_surface::consent::PackageRef;
use demiurge_surface::rules::Rulebook;
use demiurge_surface::{Config, Core, Env, Home, LoadedProject, Policy, Templates, Workspace};
use demiurge_telemetry::Settings;
use demiurge_tools::native::{Confinement, OutOfReach};
use serde::Serialize;
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::Text;

/// Look over the home, the model's settings, libraries, revisions and confinement
///
/// It calls no model and starts no server. The exit code is 1 if it finds an error; a warning is not one.
#[derive(clap::Args)]
pub struct Args {}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    subject: &'static str,
    level: Level,
    message: String,
}

#[derive(Default, Serialize)]
struct Findings(Vec<Finding>);

pub async fn run(app: &App, _args: Args) -> CommandResult {
    let home = app.existing_home()?;
    let mut findings = Findings::default();
    match Policy::load() {
        Ok(policy) => {
            findings.policy(&policy, &home, app.core_flag());
            findings.cores(&home, app.core_flag());
        }
        // No core can be loaded without it.
        Err(faults) => findings.add("policy", Level::Error, faults),
    }
    findings.old_packages(&home, app.core_flag());
    if let Ok(config) = home.config() {
        findings.readers(&home, app.core_flag(), &config.runtime.default_core);
        let core = home.load_core(app.core_flag().unwrap_or(&config.runtime.default_core));
        core.iter().for_each(|core| findings.turn(&home, &config, core));
        findings.confinement(&config);
        core.iter().for_each(|core| findings.workspace(app, &home, &config, core));
    }
    findings.secrets(&home);
    findings.libraries(app, &home).await;
    findings.storage(&home);
    findings.telemetry(&home);
    findings.revisions(&home);
    findings.templates(&home, &Templates::locate(app.agents_root())?, app.core_flag());

    let ok = findings.0.iter().all(|finding| finding.level != Level::Error);
    app.ui.report(&json!({"ok": ok, "home": home.root().to_string_lossy(), "findings": findings}), |ui| {
        for Finding { subject, level, message } in &findings.0 {
            let mark = match level {
                Level::Ok => Text::new().good("✓ "),
                Level::Warning => Text::new().warn("! "),
                Level::Error => Text::new().bad("✗ "),
            };
            ui.line(mark.bold(format_args!("{subject:12}")).plain(message));
        }
    })?;
    if ok { Ok(()) } else { Err(CommandError::reported()) }
}

impl Findings {
    fn add(&mut self, subject: &'static str, level: Level, message: impl ToString) {
        self.0.push(Finding { subject, level, message: message.to_string() });
    }

    fn policy(&mut self, policy: &Policy, home: &Home, only: Option<&str>) {
        if policy.layers().is_empty() {
            return;
        }
        for layer in policy.layers() {
            let terms = Some(layer.terms().join("; ")).filter(|terms| !terms.is_empty());
            let terms = terms.unwrap_or_else(|| "it forbids nothing".into());
            self.add("policy", Level::Ok, format_args!("{} is in force: {terms}", layer.file.display()));
        }
        let ids = home.core_ids().into_iter().filter(|id| only.is_none_or(|only| only == id));
        for core in ids.filter_map(|id| home.load_core(&id).ok()) {
            for loss in policy.taken_from_core(&core) {
                self.add("policy", Level::Warning, format_args!("in {}, {loss}", core.id));
            }
        }
        let Ok(own) = Config::load(&home.config_path()) else { return };
        policy.taken_from_config(home, &own).iter().for_each(|loss| self.add("policy", Level::Warning, loss));
        for (id, custom) in &own.providers.custom {
            let allows = |id| policy.check_provider(id, &custom.base_url).is_ok();
            if allows(Some(id.as_str())) && !allows(None) {
                let message = format_args!(
                    "the provider `{id}` is allowed by its id alone, behind which a home can put any address; list \
                     its address under `providers` instead"
                );
                self.add("policy", Level::Warning, message);
            }
        }
    }

    fn confinement(&mut self, config: &Config) {
        if let Some(refusal) = Confinement::refusal(config) {
            return self.add("confinement", Level::Error, refusal);
        }
        if let Some(gap) = Confinement::gap(config) {
            return self.add("confinement", Level::Warning, gap);
        }
        let policy = Policy::current();
        let open = |grants: Grants| {
            let open = grants.iter().filter(|grant| policy.ban_on(grant).is_none());
            Vec::from_iter(open.map(|grant| match grant.target() {
                Target::Host(host) => host.to_string(),
                _ => "public hosts that the policy does not deny".to_owned(),
            }))
        };
        let reach = match config.confinement.under(&policy).reach().map(open).as_deref() {
            None if config.confinement.deny_tcp => "have no TCP".to_owned(),
            None => "reach any host; `confinement.network` in config.yaml holds them to a list".to_owned(),
            Some([]) => "reach no host".to_owned(),
            Some(hosts) => format!("reach only {}", hosts.join(", ")),
        };
        self.add("confinement", Level::Ok, format_args!("Landlock confines commands and MCP servers, which {reach}"));
    }

    /// No command of a secret is run, since it may ask a person to unlock something.
    fn secrets(&mut self, home: &Home) {
        let secrets = Secrets::new(home.root(), Env::default());
        let sources = match secrets.sources() {
            Ok(sources) => sources,
            Err(error) => return self.add("secrets", Level::Error, error),
        };
        if secrets.is_encrypted().unwrap_or_default() {
            self.add("secrets", Level::Ok, "the store is encrypted, and its key is at hand");
        }
        for (name, _) in sources.iter().filter(|(_, source)| matches!(source, SecretSource::File(_))) {
            if let Err(error) = secrets.get(name) {
                self.add("secrets", Level::Error, error);
            }
        }
    }

    fn cores(&mut self, home: &Home, only: Option<&str>) {
        let report = home.check(only);
        if report.faults.is_empty() {
            self.add("cores", Level::Ok, format_args!("no faults in the settings or in {}", report.cores.join(", ")));
        }
        report.faults.iter().for_each(|fault| self.add("cores", Level::Error, fault));
        report.warnings.iter().for_each(|warning| self.add("cores", Level::Warning, warning));
    }

    /// The packages that the marks on a session do not bind, since they were installed before there were any.
    fn old_packages(&mut self, home: &Home, only: Option<&str>) {
        let ids = home.core_ids().into_iter().filter(|id| only.is_none_or(|only| only == id));
        for core in ids.filter_map(|id| home.load_core(&id).ok()) {
            for trust in core.packages().into_iter().filter(|trust| trust.predates_marks()) {
                // A package with a child core is listed once, with the core that it was installed into.
                let Some(package) = trust.package().filter(|package| package.core == core.id) else { continue };
                let upgrade = format!("demiurge package upgrade {} --core {}", package.id, core.id);
                let advice = match trust.way_out() {
                    Some(way_out) => format!(
                        "It runs in private sessions though {way_out}. `{upgrade}` keeps it out of them, unless it asks \
                         for conversation.private or you add `--grant conversation.private`"
                    ),
                    None => format!("`{upgrade}` brings it under them"),
                };
                let message =
                    format!("{package} was installed before sessions had marks, and works as it did. {advice}");
                self.add("packages", Level::Warning, demiurge_packages::inert(&message));
            }
        }
    }

    /// Libraries that are imported or consented to, and are not there.
    async fn libraries(&mut self, app: &App, home: &Home) {
        let is_wanted = |id: &str| app.core_flag().is_none_or(|only| only == id);
        for PackageRef { core, id, .. } in lost_environments(home).into_iter().filter(|lost| is_wanted(&lost.core)) {
            let message =
                format!("those of {id} are gone; `demiurge package upgrade {id} --core {core}` restores them");
            self.add("libraries", Level::Error, demiurge_packages::inert(&message));
        }
        // Settings that cannot be read, and a cache that cannot be written, are other findings.
        let Ok(runner) = app.runner(home) else { return };
        if app.warm(&runner).await.is_err() {
            return self.add("libraries", Level::Warning, "not checked, since the sandbox does not start");
        }
        for core in home.core_ids().iter().filter(|id| is_wanted(id)).filter_map(|id| home.load_core(id).ok()) {
            match runner.missing_libraries(&Arc::new(core)).await {
                Ok(missing) => missing.iter().for_each(|fault| self.add("libraries", Level::Error, fault)),
                Err(error) => self.add("libraries", Level::Warning, format_args!("not checked: {error}")),
            }
        }
    }

    /// A new home has a rule for this, and one from before there were rules has to be given it.
    fn readers(&mut self, home: &Home, only: Option<&str>, default_core: &str) {
        let ids = only.map_or_else(|| demiurge_surface::Loader::new(home).core_ids(), |id| vec![id.to_owned()]);
        for core in ids.iter().filter_map(|id| home.load_core(id).ok()) {
            let is_served = core.manifest.channels.any_enabled();
            if (is_served || core.id == default_core) && Rulebook::new(&core, &[]).lets_others_read() {
                let message = format_args!(
                    "whoever may write to {0} on a channel can have its workspace read. To have an operator asked first, \
                     add `{{capability: fs.read, sender: others, policy: prompt}}` to `approval.rules` in \
                     agents/{0}/agent.yaml",
                    core.id
                );
                self.add("approvals", if is_served { Level::Warning } else { Level::Ok }, message);
            }
        }
    }

    /// What a turn of `core` would use.
    fn turn(&mut self, home: &Home, config: &Config, core: &Core) {
        let Ok(env) = home.env() else { return };
        let egress = Egress::new(&config.network, &env);
        let providers =
            Providers::new(config.providers.clone(), Secrets::new(home.root(), env), egress, Overrides::default());
        match providers.model(&core.model) {
            Ok(model) if model.provider_id == "fake" => {
                self.add(
                    "model",
                    Level::Warning,
                    format_args!("{} has the fake provider; `demiurge setup` connects a model", core.id),
                );
            }
            Ok(model) => {
                self.add("model", Level::Ok, format_args!("{} uses {model}", core.id));
                // A fallback is otherwise first tried on the day that it is needed.
                for fallback in core.model.fallbacks() {
                    if let Err(error) = providers.fallback(fallback, &model) {
                        let message = format_args!("the fallback {fallback} cannot be used: {error}");
                        self.add("model", Level::Warning, message);
                    }
                }
            }
            Err(error @ demiurge_providers::Error::Forbidden(_)) => self.add("model", Level::Error, error),
            Err(error) => self.add("model", Level::Warning, error),
        }
    }

    /// What the folder that a chat would work in gives the model, and what its commands cannot run.
    fn workspace(&mut self, app: &App, home: &Home, config: &Config, core: &Core) {
        let (Ok(env), flag) = (home.env(), app.turn_flags(Default::default()).workspace) else { return };
        let here = home.workspace(core, &env, flag.as_deref(), std::env::current_dir().ok().as_deref());
        if let Ok(here) = &here {
            self.project(home, &here.path);
        }
        let egress = Egress::new(&config.network, &env);
        let confined = |workspace: Workspace| Confinement::new(home, config, &egress, &workspace.path, Vec::new()).ok();
        // No command runs in a folder that holds the home, and the question is what they reach where they do.
        let usual = || confined(home.workspace(core, &env, None, None).ok()?);
        if let Some(confinement) = here.ok().and_then(confined).or_else(usual) {
            self.toolchains(&confinement.with_toolchains());
        }
    }

    fn project(&mut self, home: &Home, folder: &Path) {
        let project = LoadedProject::read(home, folder).project;
        project.problems.iter().for_each(|problem| self.add("workspace", Level::Warning, problem));
        if !project.is_empty() {
            let trust = || Store::open(home.store_path())?.read(|view| view.trusted_folder(folder));
            let state = match home.store_path().exists().then(trust) {
                Some(Ok(Some(_))) => "is trusted",
                _ => "is not trusted; `demiurge trust add` trusts it",
            };
            self.add(
                "workspace",
                Level::Ok,
                format_args!("{} has {}, and {state}", folder.display(), project.in_words()),
            );
        }
    }

    fn toolchains(&mut self, confinement: &Confinement) {
        const MOST_NAMED: usize = 5;
        let closed = confinement.out_of_reach();
        if closed.is_empty() {
            self.add("PATH", Level::Ok, "commands can run every program on it");
        }
        for OutOfReach { folder, programs, targets } in closed {
            let mut names = programs[..programs.len().min(MOST_NAMED)].join(", ");
            names.extend((programs.len() > MOST_NAMED).then(|| format!(" and {} more", programs.len() - MOST_NAMED)));
            let places = Vec::from_iter(targets.iter().take(MOST_NAMED).map(|place| place.display().to_string()));
            let places = if places.is_empty() { "that folder".to_owned() } else { places.join(", ") };
            let message = format_args!(
                "{names} in {} cannot be run by commands, being out of their reach. To change that, add {places}, and any \
                 other that the programs need, to `confinement.read` in config.yaml",
                folder.display()
            );
            self.add("PATH", Level::Warning, message);
        }
        for file in confinement.withheld() {
            let message = format_args!(
                "{} seems to hold a credential, so it is closed to commands, and cargo may fail in them. Move a token \
                 to credentials.toml, or add the file to `confinement.read` in config.yaml",
                file.display()
            );
            self.add("PATH", Level::Warning, message);
        }
    }

    fn storage(&mut self, home: &Home) {
        for (subject, folder) in [("home", home.runtime_dir().as_path()), ("cache", home.cache_dir())] {
            let existing = folder.ancestors().find(|folder| folder.exists()).unwrap_or(folder);
            match rustix::fs::access(existing, rustix::fs::Access::WRITE_OK) {
                Ok(()) => self.add(subject, Level::Ok, format_args!("{} can be written", folder.display())),
                Err(error) => {
                    self.add(subject, Level::Error, format_args!("{} cannot be written: {error}", existing.display()))
                }
            }
        }
        if home.store_path().exists() {
            match Store::open(home.store_path()).and_then(|store| store.verify()) {
                Ok(()) => self.add("store", Level::Ok, "every page matches its checksum"),
                Err(error) => self.add("store", Level::Error, error),
            }
        }
    }

    fn telemetry(&mut self, home: &Home) {
        let Ok(env) = home.env() else { return };
        match Settings::read(&env) {
            Ok(None) => return,
            Ok(Some(settings)) => self.add("telemetry", Level::Ok, settings.in_words()),
            Err(error) => self.add("telemetry", Level::Error, format_args!("no spans are sent: {error}")),
        }
        Settings::unsupported(&env).for_each(|setting| self.add("telemetry", Level::Warning, setting));
    }

    fn revisions(&mut self, home: &Home) {
        let revisions = Revisions::of(home);
        match (revisions.edits(), revisions.current()) {
            (Err(error @ Error::NoGit), _) => self.add("revisions", Level::Warning, error),
            (Err(error), _) => self.add("revisions", Level::Error, error),
            (Ok(_), None) => self.add("revisions", Level::Warning, Error::NoRevision),
            (Ok(edits), Some(live)) => {
                let unsaved = if edits.changes.is_empty() { "" } else { ", with edits that the next turn saves" };
                self.add("revisions", Level::Ok, format_args!("{} is live{unsaved}", short(&live)));
            }
        }
    }

    /// Default files are there to be edited, so a difference is only mentioned.
    fn templates(&mut self, home: &Home, templates: &Templates, only: Option<&str>) {
        let differs = |(path, content): &(&Path, &[u8])| {
            only.is_none_or(|id| path.starts_with(id))
                && std::fs::read(home.agents_dir().join(path)).ok().as_deref() != Some(*content)
        };
        let edited: Vec<String> =
            templates.files().filter(differs).map(|(path, _)| path.display().to_string()).collect();
        if !edited.is_empty() {
            let message = format!(
                "these differ from the defaults, which `demiurge init --refresh` puts back: {}",
                edited.join(", ")
            );
            self.add("templates", Level::Ok, message);
        }
    }
}
