//! Loads a core from an agents tree, and finds every fault in it at once.

mod commands;
mod components;
mod declarations;
mod packages;
mod pipelines;
mod rules;
mod settings;
mod skills;
mod stopped;
mod ways_out;

use std::fs;
use std::path::{Path, PathBuf};

use crate::consent::{CoreConsent, Ledger};
use crate::manifest::{AgentManifest, Fallback};
use crate::watch::Watch;
use crate::yaml::Document;
use crate::{Core, Fault, Faults, Home, Policy, Roots, Trust, names, real_path};

/// Loads the cores of one agents tree: the live one, a candidate, or a staged install. Consent is always the home's.
#[derive(Debug, Clone)]
pub struct Loader<'a> {
    home: &'a Home,
    agents: PathBuf,
    ledger: Option<&'a Ledger>,
    is_outline: bool,
}

/// All that a check found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// The cores that were checked.
    pub cores: Vec<String>,
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

impl<'a> Loader<'a> {
    /// For the home's live agents tree.
    pub fn new(home: &'a Home) -> Self {
        Self { home, agents: home.agents_dir(), ledger: None, is_outline: false }
    }

    /// For another agents tree.
    #[must_use]
    pub fn in_tree(self, agents: impl Into<PathBuf>) -> Self {
        Self { agents: agents.into(), ..self }
    }

    /// With a record of consent that has not been written yet.
    #[must_use]
    pub fn with_ledger(self, ledger: &'a Ledger) -> Self {
        Self { ledger: Some(ledger), ..self }
    }

    /// For a tree whose code files are empty stand-ins. Nothing can run from it, and it could match no signature, so
    /// the policy stops none of its packages.
    #[must_use]
    pub fn of_outlines(self) -> Self {
        Self { is_outline: true, ..self }
    }

    /// The folders of the tree that hold an `agent.yaml`, in order.
    pub fn core_ids(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.agents).into_iter().flatten().flatten();
        let mut ids: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        ids.retain(|id| names::is_folder_name(id) && self.agents.join(id).join("agent.yaml").exists());
        ids.sort();
        ids
    }

    /// Loads a core that can run. It may still have [`Core::problems`]; if it cannot run, those are among the faults.
    pub fn load(&self, id: &str) -> Result<Core, Faults> {
        match self.read(id)? {
            (core, faults) if faults.is_empty() => Ok(core),
            (core, faults) => Err(Faults::in_order(faults.into_iter().chain(core.problems))),
        }
    }

    /// Checks the given cores and the fallback file. Problems count as faults.
    pub fn check(&self, ids: &[String]) -> Report {
        let (mut faults, mut warnings, mut cores) = (Vec::new(), Vec::new(), Vec::new());
        for id in ids {
            match self.read(id) {
                Ok((core, found)) => {
                    faults.extend(found.iter().chain(&core.problems).cloned());
                    warnings.extend_from_slice(&core.warnings);
                    cores.extend(found.is_empty().then_some(core));
                }
                Err(found) => faults.extend(found),
            }
        }
        faults.extend(self.fallback_rule_faults(&cores));
        Report { cores: ids.to_vec(), faults: Faults::in_order(faults).0, warnings: Faults::in_order(warnings).0 }
    }

    /// As much of the core as can be read, with the faults that keep it from running.
    fn read(&self, id: &str) -> Result<(Core, Vec<Fault>), Faults> {
        self.read_with(id, |loading, ledger| {
            loading.settle_trust(self.clone().with_ledger(ledger));
            if !self.is_outline {
                loading.stop_packages(&self.agents);
            }
        })
    }

    /// The same, without the standing of its packages, which may take other cores to work out.
    fn read_files(&self, id: &str) -> Result<(Core, Vec<Fault>), Faults> {
        self.read_with(id, |_, _| ())
    }

    fn read_with(&self, id: &str, last: impl FnOnce(&mut Loading<'_>, &Ledger)) -> Result<(Core, Vec<Fault>), Faults> {
        let (policy, root) = (Policy::load()?, self.find(id)?);
        let (mut watch, mut faults) = (Watch::new(root.clone()), Vec::new());
        let (fallback_path, ledger_path) = (self.agents.join("agent.yaml"), Ledger::path(self.home.root()));
        for path in
            [&fallback_path, &ledger_path, &self.agents.join(id).join("agent.yaml"), &root.join("packages.yaml")]
        {
            watch.file(path.clone());
        }
        let (fallback, warnings) = read_fallback(&fallback_path).unwrap_or_else(|found| {
            faults.extend(found);
            Default::default()
        });
        let loaded;
        let ledger = match self.ledger {
            Some(ledger) => ledger,
            None => {
                loaded = Ledger::load(self.home.root()).map_err(|error| Fault::new(ledger_path, error.to_string()))?;
                &loaded
            }
        };
        let document = Document::read(&root.join("agent.yaml")).map_err(|fault| faults.push(fault)).ok();
        let manifest = document.as_ref().and_then(|document| document.salvage::<AgentManifest>(&mut faults));
        // With the default layout in its place, the rest of the core can be checked even so.
        let document = document.filter(|_| manifest.is_some());
        let manifest = manifest.unwrap_or_default();
        let consent = ledger.for_core(id, &root);
        let core = Core {
            id: id.to_owned(),
            model: manifest.model.over(&fallback.model),
            packaged: consent.packaged_core().cloned(),
            trust: Trust::default(),
            root,
            manifest,
            fallback,
            roots: Roots::default(),
            soul: String::new(),
            slots: Vec::new(),
            tools: Vec::new(),
            commands: Vec::new(),
            skills: Vec::new(),
            schedules: Vec::new(),
            mcp_servers: Vec::new(),
            problems: Vec::new(),
            warnings,
            pipelines: Default::default(),
            watch,
            policy,
        };
        let mut loading = Loading { core, consent, faults };
        loading.fill(document.as_ref());
        last(&mut loading, ledger);
        Ok((loading.core, loading.faults))
    }

    fn find(&self, id: &str) -> Result<PathBuf, Fault> {
        if names::is_folder_name(id) && self.agents.join(id).is_dir() {
            return Ok(real_path(&self.agents.join(id)));
        }
        let (fault, ids) = (Fault::new(&self.agents, format!("there is no core `{id}`")), self.core_ids());
        Err(if ids.is_empty() {
            fault.hint("run `demiurge init`")
        } else {
            fault.suggest(id, ids.iter().map(String::as_str))
        })
    }
}

/// The fallback file, and its warnings.
fn read_fallback(path: &Path) -> Result<(Fallback, Vec<Fault>), Faults> {
    if !path.exists() {
        return Ok(Default::default());
    }
    let document = Document::read(path)?;
    let fallback = document.value::<Fallback>().map_err(|mut faults| {
        let of_a_core =
            ["schema_version", "agent", "runtime", "channels", "slots", "tools", "capabilities", "dependencies"];
        for fault in faults.0.iter_mut().filter(|fault| of_a_core.iter().any(|field| fault.is_in(&[field]))) {
            fault.hint = Some("this file is the fallback for all cores; put that in a core's own agent.yaml".into());
        }
        faults
    })?;
    if !fallback.approval.schedules.is_empty() {
        let fault = document.fault(&["approval", "schedules"], "a schedule belongs to one core");
        return Err(fault.hint("move `approval.schedules` to that core's agent.yaml").into());
    }
    if let Some(fault) = rules::too_many(&document, &fallback.approval) {
        return Err(fault.into());
    }
    let mut warnings = settings::option_warnings(&document, &fallback.model);
    warnings.extend(rules::without_effect(&document, &fallback.approval, None));
    Ok((fallback, warnings))
}

/// A core that is being filled in, a part at a time.
struct Loading<'a> {
    core: Core,
    consent: CoreConsent<'a>,
    faults: Vec<Fault>,
}

impl Loading<'_> {
    /// `manifest` is the core's `agent.yaml`, if it could be read.
    fn fill(&mut self, manifest: Option<&Document>) {
        if let Some(manifest) = manifest {
            self.check_settings(manifest);
            self.drop_operators_settings(manifest);
        }
        if self.find_roots(manifest) {
            self.read_soul();
            self.read_components();
            self.read_pipelines();
            self.read_commands();
            self.read_skills();
            self.warn_of_hidden_skills();
            self.read_mcp_servers();
            if let Some(manifest) = manifest {
                self.read_schedules();
                self.warn_of_ignored_settings(manifest);
                self.warn_of_unused_settings(manifest);
                self.check_approval(manifest);
            }
            self.apply_bans();
        }
        self.core.problems.extend(self.consent.provenance_fault());
    }

    fn keep<T>(&mut self, result: Result<T, impl Into<Faults>>) -> Option<T> {
        result.map_err(|faults| self.faults.extend(faults.into())).ok()
    }

    /// Where `path` leads once links are followed, from the core's folder. It may not leave the core or enter its data.
    fn follow(&self, path: &str) -> Result<String, Fault> {
        let place = self.core.root.join(path);
        let real = real_path(&place);
        let inside =
            real.strip_prefix(&self.core.root).ok().and_then(|inside| names::inner_path(inside.to_str()?).ok());
        inside.ok_or_else(|| {
            Fault::new(place, "this is a link that leads out of the core's authored files")
                .hint("put a copy in its place")
        })
    }

    /// As [`Self::follow`], and what the link leads to is watched too.
    fn admit(&mut self, path: &str) -> Result<PathBuf, Fault> {
        let real = self.follow(path)?;
        let place = self.core.root.join(&real);
        if real != path {
            self.core.watch.tree(&place, |_| false);
        }
        Ok(place)
    }

    /// The visible names in a folder of the core, in order. A folder that does not exist has none.
    fn list(&mut self, folder: &str) -> Vec<String> {
        let place = self.core.root.join(folder);
        if !place.exists() {
            return Vec::new();
        }
        let entries = self.admit(folder).and_then(|real| fs::read_dir(real).map_err(|e| Fault::io(&place, "list", &e)));
        let entries = self.keep(entries).into_iter().flatten().flatten();
        let mut found: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        found.retain(|name| !name.starts_with('.') && name != "__pycache__");
        found.sort();
        found
    }

    fn read_text(&mut self, path: &str) -> Result<String, Fault> {
        crate::files::read_text(&self.admit(path)?)
    }
}
