//! Signs the packages of a repository, for its author.

use std::fs;
use std::path::Path;

use demiurge_surface::config::RepositoryKind;
use demiurge_surface::consent::{Signature, Signer};
use demiurge_surface::{Fault, Home, expand_tilde, real_path};

use crate::error::{Result, alternatives, refuse};
use crate::plan::Libraries;
use crate::source::without_links;
use crate::statement::{self, Statement};
use crate::wheels::Progress;
use crate::{Catalog, Recipe, Repository};

/// The statements of some of a repository's packages, which are yet to be signed.
pub struct Unsigned {
    pub statements: Vec<Statement>,
    repository: Repository,
}

impl Unsigned {
    /// Hashes the packages `only`, or else all, and chooses their wheels. `repository` is a folder, or the alias of one.
    pub async fn read(home: &Home, repository: &str, only: &[String], progress: Progress<'_>) -> Result<Self> {
        let repository = open(home, repository)?;
        let mut statements = Vec::new();
        for recipe in chosen(&repository, only)? {
            let wheels = Libraries::resolve(home, &recipe.dependencies, &[], progress).await?.wheels();
            statements.push(Statement::of(recipe, &repository.source, wheels)?);
        }
        Ok(Self { statements, repository })
    }

    /// Signs them, and writes the signatures into the repository once all are made.
    pub fn sign(&self, key: &Path) -> Result<Signer> {
        let key = expand_tilde(key);
        fs::metadata(&key).map_err(|error| Fault::io(&key, "read", &error))?;
        if self.statements.is_empty() {
            refuse!("the repository has no package to sign");
        }
        let signatures = Signature::make(self.statements.iter().map(Statement::to_text).collect(), &key)?;
        let (signer, source) = (signatures[0].signer()?, &self.repository.source);
        let (root, folder) = (source.locate(""), source.locate(statement::FOLDER));
        fs::create_dir_all(&folder).map_err(|error| Fault::io(&folder, "create", &error))?;
        for (signed, signature) in self.statements.iter().zip(signatures) {
            for (path, text) in statement::paths(&signed.package).iter().zip([signature.statement, signature.armored]) {
                // A repository that others have written to could hold a link here, to any file of the signer's.
                without_links(&root, if source.has(path) { path } else { statement::FOLDER })?;
                let path = root.join(path);
                fs::write(&path, text).map_err(|error| Fault::io(&path, "write", &error))?;
            }
        }
        Ok(signer)
    }
}

fn open(home: &Home, repository: &str) -> Result<Repository> {
    let (folder, catalog) = (real_path(repository.as_ref()), Catalog::of(home)?);
    if !folder.exists() && catalog.aliases().any(|alias| alias == repository) {
        let opened = catalog.open(repository)?;
        if opened.settings.kind != RepositoryKind::Path {
            refuse!("the repository `{repository}` is not a folder of yours; sign a checkout of it, and commit that");
        }
        return Ok(opened);
    }
    Repository::in_folder(home, "", &folder)
}

/// A recipe that cannot be read stops the signing, so that none is left out unnoticed.
fn chosen<'a>(repository: &'a Repository, only: &[String]) -> Result<Vec<&'a Recipe>> {
    let broken = repository.broken.iter().map(|(id, _)| id.as_str());
    let all: Vec<&str> = repository.recipes.iter().map(|recipe| recipe.id.as_str()).chain(broken).collect();
    let wanted = if only.is_empty() { all.clone() } else { only.iter().map(|id| id.trim()).collect() };
    let find = |id: &str| match repository.recipe(id) {
        Some(recipe) => Ok(recipe?),
        None => refuse!("the repository has no package `{id}`{}", alternatives(id, all.iter().copied())),
    };
    wanted.into_iter().map(find).collect()
}
