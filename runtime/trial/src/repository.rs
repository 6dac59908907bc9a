//! Trying a package's code where its author keeps it. The package is installed in a scratch home, so that its code has
//! the libraries, the settings and the grants that an operator's install would give it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use demiurge_ctx::Runner;
use demiurge_packages::{
    Action, Catalog, NewRepository, Operation, OptionKind, PackageOption, Recipe, RecipeComponent, Repository,
};
use demiurge_surface::{Component, Fault, Home, real_path};
use serde_json::Value;

use crate::{CASES_FILE, Error, Stage, SuiteReport};

const ALIAS: &str = "trial";

/// What the recipes of a repository install from one of its folders.
pub struct Sources {
    pub found: Vec<Source>,
    /// The faults of the recipes that cannot be read, and so may list more.
    pub faults: Vec<Fault>,
}

/// The folder of one slot, tool or command in a repository.
pub struct Source {
    /// From the repository's top: `input/style_hint`.
    pub path: String,
    pub folder: PathBuf,
    root: PathBuf,
    recipe: Recipe,
    listed: RecipeComponent,
}

impl Sources {
    /// Those at or below `folder`; or `None`, if it is no folder of a repository.
    pub fn at(home: &Home, folder: &Path) -> Result<Option<Self>, Error> {
        let folder = real_path(folder);
        let root = folder.ancestors().find(|top| top.join("repository.yaml").is_file());
        let Some(root) = root.filter(|_| folder.is_dir()) else { return Ok(None) };
        let Repository { recipes, broken, .. } = Repository::in_folder(home, ALIAS, root)?;
        let mut found = Vec::<Source>::new();
        for recipe in &recipes {
            for listed in &recipe.components {
                let path = listed.source_path();
                let own = root.join(&path);
                let is_code = ["slot.yaml", "tool.yaml", "command.yaml"].iter().any(|name| own.join(name).is_file());
                if is_code && own.starts_with(&folder) && found.iter().all(|other| other.path != path) {
                    found.push(Source {
                        path,
                        folder: own,
                        root: root.into(),
                        recipe: recipe.clone(),
                        listed: listed.clone(),
                    });
                }
            }
        }
        Ok(Some(Self { found, faults: broken.into_iter().flat_map(|(_, faults)| faults.0).collect() }))
    }
}

impl Source {
    pub fn has_cases(&self) -> bool {
        self.folder.join(CASES_FILE).exists()
    }

    /// Installs its package apart from `real_home`, of which it gets only the operator's libraries and the index.
    pub async fn stage(&self, runner: &Runner, real_home: &Home) -> Result<(Stage, Arc<Component>), Error> {
        let scratch = tempfile::Builder::new().prefix("demiurge-package-").tempdir()?;
        let home = Home::at(scratch.path().join("home"));
        home.create()?;
        // The packages' environments are not lent, since an install here would prune them.
        if let Ok(libraries) = real_home.libraries_dir(None).canonicalize() {
            std::fs::create_dir_all(home.runtime_dir())?;
            std::os::unix::fs::symlink(libraries, home.libraries_dir(None))?;
        }
        let location = self.root.display().to_string();
        Catalog::of(&home)?.add(NewRepository { location, alias: Some(ALIAS.into()), ..NewRepository::default() })?;
        let core = home.config()?.runtime.default_core;
        let install = Operation::new(Action::Install, &core, &format!("{ALIAS}/{}", self.recipe.id));
        let install = Operation { options: self.options(), is_draft: true, ..install };
        let mut plan = install.plan_apart(&home, real_home, &|_| {}).await?;
        plan.prepare_libraries(&home, runner, &|_| {}).await?;
        plan.apply(&home)?;

        let core = home.load_core(&core)?;
        let id = Path::new(self.listed.target.as_ref().unwrap_or(&self.listed.source)).file_name();
        let component = core.components().find(|one| one.is_packaged() && id.is_some_and(|id| id == one.id.as_str()));
        let component = component.ok_or_else(|| Error::Given(format!("its package does not install {}", self.path)))?;
        Ok((Stage::new(runner, &home, &core)?.keeping(scratch), component.clone()))
    }

    /// Runs its cases. A package that cannot be installed is a fault of this report, and stops no other.
    pub async fn test(&self, runner: &Runner, real_home: &Home, filter: Option<&str>) -> Result<SuiteReport, Error> {
        let mut report = match self.stage(runner, real_home).await {
            Ok((stage, component)) => {
                let mut report = stage.test(&component, filter, false).await?;
                report.faults.iter_mut().for_each(|fault| fault.path = self.folder.join(CASES_FILE));
                report
            }
            Err(error) => {
                let message = format!("the package `{}` cannot be installed: {error}", self.recipe.id);
                SuiteReport::of_faults(&self.listed.id, vec![Fault::new(&self.folder, message)])
            }
        };
        report.path.clone_from(&self.path);
        Ok(report)
    }

    /// The values under which it is installed, and a stand-in for each other option that needs one.
    fn options(&self) -> Vec<(String, String)> {
        let open = self.recipe.options.iter().filter(|option| option.required && option.default.is_null());
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let chosen = self.listed.when.iter().filter(|(_, value)| !value.is_null());
        let stand_ins = open.map(|option| (option.id.clone(), stand_in(option)));
        stand_ins.chain(chosen.map(|(id, value)| (id.clone(), text(value)))).collect()
    }
}

fn stand_in(option: &PackageOption) -> String {
    match option.kind {
        OptionKind::String | OptionKind::Path => "example".into(),
        OptionKind::Secret => "stand-in-secret".into(),
        OptionKind::Url => "https://example.com".into(),
        OptionKind::Bool => "true".into(),
        OptionKind::Integer => option.minimum.unwrap_or(1).to_string(),
        OptionKind::Choice => option.choices.first().map(|choice| choice.value.clone()).unwrap_or_default(),
    }
}
