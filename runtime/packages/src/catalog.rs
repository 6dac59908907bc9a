//! The repositories that a home knows: finding a package in them, and adding, fetching and removing one.

use std::fs;

use demiurge_surface::config::{Repository as Settings, RepositoryKind};
use demiurge_surface::consent::Ledger;
use demiurge_surface::{Fault, Home, ID_RULE, edit, is_valid_id, real_path};
use indexmap::IndexMap;
use serde::Serialize;

use crate::error::{Result, alternatives, refuse};
use crate::repository::{checkout_dir, expect_allowed};
use crate::{Recipe, Repository, git};

/// The repositories in a home's `config.yaml`.
pub struct Catalog<'a> {
    home: &'a Home,
    configured: IndexMap<String, Settings>,
}

/// A repository to add.
#[derive(Debug, Clone, Default)]
pub struct NewRepository {
    /// A folder, or a Git address.
    pub location: String,
    pub alias: Option<String>,
    pub git_ref: Option<String>,
    pub subdir: Option<String>,
    pub trusted: bool,
}

/// How a repository stands.
#[derive(Debug, Clone, Serialize)]
pub struct RepositoryStatus {
    pub alias: String,
    #[serde(rename = "type")]
    pub kind: RepositoryKind,
    pub location: Option<String>,
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub commit: Option<String>,
    pub trusted: bool,
    pub packages: usize,
    /// Whether it could be read at all.
    pub ready: bool,
    /// Why it, or some of its recipes, could not be read.
    pub problems: Vec<String>,
}

impl<'a> Catalog<'a> {
    pub fn of(home: &'a Home) -> Result<Self> {
        Ok(Self { home, configured: home.config()?.packages.repositories })
    }

    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        self.configured.keys().map(String::as_str)
    }

    /// Reads a repository, if the policy allows it.
    pub fn open(&self, alias: &str) -> Result<Repository> {
        expect_allowed(self.home, self.settings(alias)?)?;
        self.read(alias)
    }

    fn read(&self, alias: &str) -> Result<Repository> {
        Repository::open(self.home, alias, self.settings(alias)?)
    }

    pub fn status(&self, alias: &str) -> Result<RepositoryStatus> {
        let (settings, opened) = (self.settings(alias)?, self.open(alias));
        let problems = match &opened {
            Ok(found) => found.broken.iter().flat_map(|(_, faults)| &faults.0).map(Fault::to_string).collect(),
            Err(error) => vec![error.to_string()],
        };
        Ok(RepositoryStatus {
            alias: alias.to_owned(),
            kind: settings.kind,
            location: settings.url.as_deref().map(git::shown).or_else(|| settings.path.clone()),
            git_ref: settings.git_ref.clone(),
            commit: opened.as_ref().ok().and_then(Repository::commit),
            trusted: settings.trusted || settings.kind == RepositoryKind::Builtin,
            packages: opened.as_ref().map_or(0, |found| found.recipes.len()),
            ready: opened.is_ok(),
            problems,
        })
    }

    /// Finds the package `ID` or `REPOSITORY/ID`. A bare id must be in exactly one repository.
    pub fn find(&self, name: &str) -> Result<(Repository, Recipe)> {
        let (searched, id) = match name.split_once('/') {
            Some((alias, id)) => (vec![self.open(alias)?], id),
            // One that the policy forbids is searched too, so that the refusal of its package can say why.
            None => (self.aliases().filter_map(|alias| self.read(alias).ok()).collect(), name),
        };
        let (mut holding, others): (Vec<_>, Vec<_>) = searched.into_iter().partition(|one| one.recipe(id).is_some());
        if holding.len() > 1 {
            let names: Vec<_> = holding.iter().map(|one| format!("`{}/{id}`", one.alias)).collect();
            refuse!("several repositories have a package `{id}`; name one of {}", names.join(", "));
        }
        if let Some(repository) = holding.pop()
            && let Some(recipe) = repository.recipe(id)
        {
            let recipe = recipe?.clone();
            return Ok((repository, recipe));
        }
        let ids = others.iter().flat_map(|one| &one.recipes).map(|recipe| recipe.id.as_str());
        refuse!("there is no package `{name}` in `demiurge package list`{}", alternatives(id, ids))
    }

    /// Reads a new repository, fetching it if need be, and enters it in `config.yaml`. Returns its alias.
    pub fn add(&mut self, new: NewRepository) -> Result<String> {
        let folder = real_path(new.location.as_ref());
        let is_git = new.git_ref.is_some() || git::is_url(&new.location) && !folder.join("repository.yaml").exists();
        let location = if is_git && !folder.exists() { new.location } else { folder.display().to_string() };
        let settings = Settings {
            kind: if is_git { RepositoryKind::Git } else { RepositoryKind::Path },
            path: (!is_git).then(|| location.clone()),
            url: is_git.then_some(location),
            git_ref: new.git_ref,
            subdir: new.subdir,
            trusted: new.trusted,
        };
        let (fetched, repository) = Repository::fetch(self.home, "", &settings, settings.git_ref.as_deref())?;
        let alias = new.alias.unwrap_or(repository.manifest.id);
        if !is_valid_id(&alias) {
            refuse!("`{alias}` cannot be a repository's alias; pass `--alias`, and {ID_RULE}");
        }
        let lock = self.home.lock()?;
        *self = Self::of(self.home)?;
        if self.aliases().any(|taken| taken.eq_ignore_ascii_case(&alias)) {
            refuse!("there is already a repository `{alias}`; choose another name with `--alias`");
        }
        let entry = serde_json::json!(settings);
        fetched.map_or(Ok(()), |checkout| checkout.keep(self.home, &alias))?;
        let path = self.home.config_path();
        lock.edit(&path, |text| edit::set(&path, text, &["packages", "repositories", &alias], &entry))?;
        self.configured.insert(alias.clone(), settings);
        Ok(alias)
    }

    /// Fetches a Git repository again, keeping the files that it had if that fails. Any other kind is only read.
    pub fn sync(&self, alias: &str) -> Result<()> {
        let settings = self.settings(alias)?;
        let (fetched, _) = Repository::fetch(self.home, alias, settings, settings.git_ref.as_deref())?;
        let _lock = self.home.lock()?;
        fetched.map_or(Ok(()), |checkout| checkout.keep(self.home, alias))
    }

    /// Forgets a repository. Unless `force` is set, none of its packages may be installed.
    pub fn remove(&mut self, alias: &str, force: bool) -> Result<()> {
        self.settings(alias)?;
        if alias == "builtin" {
            refuse!("the built-in repository cannot be removed");
        }
        let lock = self.home.lock()?;
        let ledger = Ledger::load(self.home.root())?;
        let installed = ledger.packages.iter().map(|record| &record.package).filter(|one| one.repository == alias);
        let installed: Vec<_> = installed.map(|one| format!("`{}` in {}", one.id, one.core)).collect();
        if !force && !installed.is_empty() {
            refuse!(
                "packages from `{alias}` are installed ({}); uninstall them, or pass `--force`",
                installed.join(", ")
            );
        }
        let path = self.home.config_path();
        lock.edit(&path, |text| edit::remove(&path, text, &["packages", "repositories", alias]))?;
        let checkout = checkout_dir(self.home, alias);
        if self.configured.shift_remove(alias).is_some() && checkout.exists() {
            fs::remove_dir_all(&checkout).map_err(|error| Fault::io(&checkout, "remove", &error))?;
        }
        Ok(())
    }

    fn settings(&self, alias: &str) -> Result<&Settings> {
        match self.configured.get(alias) {
            Some(settings) => Ok(settings),
            None => refuse!("there is no repository `{alias}`{}", alternatives(alias, self.aliases())),
        }
    }
}
