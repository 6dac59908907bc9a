//! The check of a whole home. It reads and never writes.

use crate::config::{BUILTIN_PROVIDERS, RepositoryKind};
use crate::manifest::ModelSettings;
use crate::yaml::Document;
use crate::{Config, Fault, Home, Loader, Report};

impl Home {
    /// Checks `config.yaml`, `.env`, the fallback file, and the core `only` or else every core.
    pub fn check(&self, only: Option<&str>) -> Report {
        if !self.exists() {
            let fault = Fault::new(self.root(), "there is no runtime home here").hint("run `demiurge init`");
            return Report { faults: vec![fault], ..Report::default() };
        }
        let (loader, config) = (Loader::new(self), self.config());
        let ids = only.map_or_else(|| loader.core_ids(), |id| vec![id.to_owned()]);
        let mut report = loader.check(&ids);
        if let Ok(config) = &config {
            report.warnings.extend(self.unknown_providers(config, &ids));
            report.warnings.extend(self.ignored_settings(config));
            report.faults.extend(self.missing_ca_file(config));
            report.faults.extend(self.missing_default_core(config, &ids).filter(|_| only.is_none()));
        }
        let env = self.env().map(|env| report.warnings.extend(env.warnings));
        report.faults.splice(0..0, config.err().into_iter().chain(env.err()).flatten());
        report
    }

    fn ignored_settings(&self, config: &Config) -> Vec<Fault> {
        let (Ok(document), mut warnings) = (Document::read(&self.config_path()), Vec::new()) else { return Vec::new() };
        let mut ignored =
            |keys: &[&str], why: &str| warnings.push(document.fault(keys, format!("this is ignored, since {why}")));
        for (alias, repository) in &config.packages.repositories {
            if repository.git_ref.is_some() && repository.kind != RepositoryKind::Git {
                ignored(&["packages", "repositories", alias, "ref"], "only a `git` repository has a `ref`");
            }
            if repository.subdir.is_some() && repository.kind == RepositoryKind::Builtin {
                ignored(&["packages", "repositories", alias, "subdir"], "the built-in repository has no `subdir`");
            }
        }
        for (list, folders) in [("read", &config.confinement.read), ("write", &config.confinement.write)] {
            for folder in folders.iter().filter(|folder| !folder.exists()).map(|folder| folder.display().to_string()) {
                ignored(&["confinement", list, &folder], &format!("{folder} does not exist"));
            }
        }
        if config.confinement.deny_tcp && config.confinement.network.as_ref().is_some_and(|hosts| !hosts.is_empty()) {
            ignored(&["confinement", "network"], "`deny_tcp` closes these hosts too; remove it to reach them alone");
        }
        warnings
    }

    fn missing_ca_file(&self, config: &Config) -> Option<Fault> {
        let file = config.network.ca_file.as_ref().filter(|file| !file.is_file())?;
        let message = format!("there is no file {}", file.display());
        Some(Document::read(&self.config_path()).ok()?.fault(&["network", "ca_file"], message))
    }

    fn missing_default_core(&self, config: &Config, ids: &[String]) -> Option<Fault> {
        let id = Some(&config.runtime.default_core).filter(|id| !ids.contains(id))?;
        let message = format!("the default core `{id}` does not exist, or has no agent.yaml");
        let fault = match Document::read(&self.config_path()) {
            Ok(document) => document.fault(&["runtime", "default_core"], message),
            Err(_) => Fault::new(self.agents_dir(), message),
        };
        Some(fault.suggest(id, ids.iter().map(String::as_str)))
    }

    /// These are warnings, since `--provider` can stand in for what a file names.
    fn unknown_providers(&self, config: &Config, ids: &[String]) -> Vec<Fault> {
        let custom = config.providers.custom.keys().map(String::as_str);
        let known: Vec<&str> = custom.chain(BUILTIN_PROVIDERS).chain(["fake"]).collect();
        let unknown = |written: &str, fault: &dyn Fn(String) -> Fault| {
            let none = ModelSettings::default();
            let id = ModelSettings { provider: Some(written.trim().into()), ..none.clone() }.over(&none).provider?;
            (!id.is_empty() && !known.contains(&id.as_str()))
                .then(|| fault(format!("there is no provider `{id}`")).suggest(&id, known.iter().copied()))
        };
        let manifests = ids.iter().map(|id| self.core_dir(id).join("agent.yaml")).chain([self.fallback_path()]);
        let settings = manifests.map(|path| (path, ["model", "provider"]));
        let mut warnings = Vec::new();
        for (path, keys) in settings.chain([(self.config_path(), ["providers", "default"])]) {
            let Ok(document) = Document::read(&path) else { continue };
            let written = document.value::<serde_json::Value>().unwrap_or_default();
            let chosen = written[keys[0]][keys[1]].as_str();
            warnings.extend(chosen.and_then(|id| unknown(id, &|message| document.fault(&keys, message))));
            for (index, fallback) in written["model"]["fallbacks"].as_array().into_iter().flatten().enumerate() {
                let fault = |message: String| document.fault_of_item(&["model", "fallbacks"], index, message);
                let provider = fallback["provider"].as_str();
                warnings.extend(provider.and_then(|id| unknown(id, &fault)));
                let is_custom_or_same = provider.is_none_or(|id| config.providers.custom.contains_key(id));
                if is_custom_or_same && fallback["model_name"].is_null() {
                    warnings.push(fault("this fallback names no model".into()).hint("give it a `model_name`"));
                }
            }
        }
        warnings
    }
}
