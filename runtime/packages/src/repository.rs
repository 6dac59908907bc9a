//! One repository of packages: its identity and its recipes.

use std::fs;
use std::path::{Path, PathBuf};

use demiurge_surface::config::{Repository as Settings, RepositoryKind};
use demiurge_surface::consent::TrustLevel;
use demiurge_surface::manifest::SchemaVersion;
use demiurge_surface::{Fault, Faults, Home, Policy, expand_tilde, real_path, scratch_dir, yaml};
use schemars::JsonSchema;
use serde::Deserialize;
use tempfile::TempDir;

use crate::error::{Error, Result, refuse};
use crate::recipe::is_yaml;
use crate::source::{Source, is_plain_path, without_links};
use crate::{Recipe, git};

/// A repository's `repository.yaml`. Nothing in it can make the repository trusted.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct RepositoryManifest {
    pub schema_version: SchemaVersion,
    /// The alias that it gets when the operator chooses none.
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub summary: String,
}

#[derive(Debug, Clone)]
pub struct Repository {
    pub alias: String,
    pub settings: Settings,
    pub manifest: RepositoryManifest,
    pub recipes: Vec<Recipe>,
    /// The recipes that could not be read, by the name of their file. They do not stop the others.
    pub broken: Vec<(String, Faults)>,
    pub(crate) source: Source,
    checkout: PathBuf,
}

/// Where the files of a Git repository are kept.
pub(crate) fn checkout_dir(home: &Home, alias: &str) -> PathBuf {
    home.root().join("package-repositories").join(alias)
}

/// The folder of a repository, or its address without any password. The built-in one has neither.
pub(crate) fn location(home: &Home, settings: &Settings) -> Option<String> {
    let folder = |path: &String| real_path(&home.root().join(expand_tilde(path.as_ref()))).display().to_string();
    settings.url.as_deref().map(git::shown).or_else(|| settings.path.as_ref().map(folder))
}

/// Refuses a repository that the policy does not list.
pub(crate) fn expect_allowed(home: &Home, settings: &Settings) -> Result<()> {
    Policy::load()?.check_repository(home, settings).map_err(|cause| Error::Barred(cause.to_string()))
}

/// The files of a Git repository, newly fetched into a scratch folder.
pub(crate) struct Checkout(TempDir);

impl Checkout {
    pub fn folder(&self) -> PathBuf {
        self.0.path().join("new")
    }

    /// Makes them the files that the home has of the repository `alias`.
    pub fn keep(self, home: &Home, alias: &str) -> Result<()> {
        let (scratch, place) = (self.0.path(), checkout_dir(home, alias));
        let cleared = if place.exists() { fs::rename(&place, scratch.join("old")) } else { Ok(()) };
        let moved = cleared.and_then(|()| fs::rename(self.folder(), &place));
        Ok(moved.map_err(|error| Fault::io(&place, "replace", &error))?)
    }
}

impl Repository {
    /// Reads a repository that the policy allows; a Git one from a fresh checkout of `reference`.
    pub(crate) fn fetch(
        home: &Home,
        alias: &str,
        settings: &Settings,
        reference: Option<&str>,
    ) -> Result<(Option<Checkout>, Self)> {
        expect_allowed(home, settings)?;
        let Some(url) = &settings.url else { return Ok((None, Self::open(home, alias, settings)?)) };
        let parent = checkout_dir(home, "");
        let scratch = fs::create_dir_all(&parent).and_then(|()| scratch_dir(&parent));
        let scratch = scratch.map_err(|error| Fault::io(&parent, "write", &error))?;
        let checkout = Checkout(scratch);
        git::fetch(url, reference, &checkout.folder())?;
        let repository = Self::read(home, alias, settings, &checkout.folder())?;
        Ok((Some(checkout), repository))
    }

    /// Reads the repository in a folder, which no home need know.
    pub fn in_folder(home: &Home, alias: &str, folder: &Path) -> Result<Self> {
        let path = Some(folder.display().to_string());
        let settings =
            Settings { kind: RepositoryKind::Path, path, url: None, git_ref: None, subdir: None, trusted: false };
        Self::open(home, alias, &settings)
    }

    /// Reads a configured repository. It fetches nothing.
    pub fn open(home: &Home, alias: &str, settings: &Settings) -> Result<Self> {
        let checkout = checkout_dir(home, alias);
        if settings.kind == RepositoryKind::Git && !checkout.is_dir() {
            refuse!("the repository `{alias}` has not been fetched; run `demiurge package repo sync {alias}`");
        }
        Self::read(home, alias, settings, &checkout)
    }

    fn read(home: &Home, alias: &str, settings: &Settings, checkout: &Path) -> Result<Self> {
        let subdir = settings.subdir.as_deref().map_or("", |subdir| subdir.trim_start_matches("./"));
        if !matches!(subdir, "" | ".") && !is_plain_path(subdir) {
            refuse!("the subdir `{subdir}` must be a path inside the repository");
        }
        let source = match (settings.kind, &settings.path) {
            (RepositoryKind::Builtin, _) => Source::Builtin,
            (_, Some(path)) => Source::Folder(without_links(&home.root().join(expand_tilde(path.as_ref())), subdir)?),
            (_, None) => Source::Folder(without_links(checkout, subdir)?),
        };
        let text = source.text("repository.yaml").map_err(|fault| match fault.hint {
            None => {
                fault.hint("a repository has a `repository.yaml` at its top, or in the folder given with `--subdir`")
            }
            Some(_) => fault,
        })?;
        let manifest = yaml::parse(source.locate("repository.yaml"), &text)?;

        let (mut recipes, mut broken) = (Vec::<Recipe>::new(), Vec::new());
        for name in source.names("packages")?.iter().filter(|name| is_yaml(name) && !name.starts_with('.')) {
            let inside = format!("packages/{name}");
            let path = source.locate(&inside);
            let stem = name.rsplit_once('.').map_or(name.as_str(), |(stem, _)| stem).to_owned();
            match source.text(&inside).map_err(Faults::from).and_then(|text| Recipe::parse(&path, &text)) {
                Ok(recipe) if recipes.iter().any(|other| other.id == recipe.id) => {
                    let fault = Fault::new(path, format!("another recipe has the id `{}` too", recipe.id));
                    broken.push((recipe.id, fault.hint("give each its own").into()));
                }
                Ok(recipe) => recipes.push(recipe),
                Err(faults) => broken.push((stem, faults)),
            }
        }
        recipes.retain(|recipe| broken.iter().all(|(id, _)| *id != recipe.id));
        let (alias, settings, checkout) = (alias.to_owned(), settings.clone(), checkout.to_owned());
        Ok(Self { alias, settings, manifest, recipes, broken, source, checkout })
    }

    /// Whether its packages install without a question.
    pub fn is_trusted(&self) -> bool {
        self.settings.trusted || self.settings.kind == RepositoryKind::Builtin
    }

    /// How its packages stand with the marks on a session.
    pub(crate) fn trust(&self) -> TrustLevel {
        if self.is_trusted() { TrustLevel::Trusted } else { TrustLevel::Untrusted }
    }

    /// The commit that a Git repository is at.
    pub fn commit(&self) -> Option<String> {
        (self.settings.kind == RepositoryKind::Git).then(|| git::commit(&self.checkout)).flatten()
    }

    /// The recipe `id`: `None` if there is none, and its faults if it is broken.
    pub fn recipe(&self, id: &str) -> Option<Result<&Recipe, Faults>> {
        let broken = || self.broken.iter().find(|(name, _)| name == id).map(|(_, faults)| Err(faults.clone()));
        self.recipes.iter().find(|recipe| recipe.id == id).map(Ok).or_else(broken)
    }
}
