//! What an author signs: a package's id, with the hashes of its recipe, its files and its wheels.
//!
//! A repository keeps it as `signatures/ID.json`, with `ssh-keygen`'s signature of that file in `ID.json.sig`.

use std::collections::{BTreeMap, BTreeSet};

use demiurge_surface::consent::{Signature, WheelRecord};
use demiurge_surface::manifest::SchemaVersion;
use demiurge_surface::{Fault, files};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Recipe;
use crate::error::{Error, Result, refuse};
use crate::render::Rendered;
use crate::source::{Allowance, Hashes, Source, hashes};

pub(crate) const FOLDER: &str = "signatures";

#[derive(Debug, Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    #[serde(serialize_with = "current_version")]
    schema_version: SchemaVersion,
    pub package: String,
    /// The SHA-256 of its recipe.
    recipe: String,
    /// That of each file of each component, whichever options select it, by its path in the repository.
    pub files: BTreeMap<String, String>,
    pub wheels: Vec<WheelRecord>,
}

pub(crate) fn current_version<S: serde::Serializer>(_: &SchemaVersion, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u8(1)
}

/// Where a repository keeps the statement of the package `id`, and its signature.
pub(crate) fn paths(id: &str) -> [String; 2] {
    [format!("{FOLDER}/{id}.json"), format!("{FOLDER}/{id}.json.sig")]
}

/// The signature that a repository holds for the package `id`. Half of one is a fault.
pub(crate) fn read_signature(source: &Source, id: &str) -> Result<Option<Signature>, Fault> {
    let paths = paths(id);
    if !paths.iter().any(|path| source.has(path)) {
        return Ok(None);
    }
    let [statement, armored] = paths.map(|path| {
        let bytes = source.files(&path, &mut Allowance::default())?.remove("");
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        // A checkout on Windows may have changed the line endings, which say nothing in either file.
        text.map(|text| files::plain(&text))
            .ok_or_else(|| Fault::new(source.locate(&path), "this part of a signature is not a file of UTF-8 text"))
    });
    Ok(Some(Signature { statement: statement?, armored: armored? }))
}

impl Statement {
    pub(crate) fn of(recipe: &Recipe, source: &Source, wheels: Vec<WheelRecord>) -> Result<Self> {
        let files = read_hashes(recipe, source, &[])?.into_iter().collect();
        let (package, recipe) = (recipe.id.clone(), recipe.sha256.clone());
        Ok(Self { schema_version: SchemaVersion, package, recipe, files, wheels })
    }

    pub(crate) fn to_text(&self) -> String {
        format!("{:#}\n", json!(self))
    }

    /// Reads a statement, which must be about this very recipe.
    pub(crate) fn parse(text: &str, recipe: &Recipe) -> Result<Self> {
        let id = &recipe.id;
        let statement: Self = match serde_json::from_str(text) {
            Ok(statement) => statement,
            Err(cause) => refuse!("what was signed for `{id}` cannot be read: {cause}"),
        };
        if statement.package != *id {
            refuse!("the signature of `{id}` was made for another package, `{}`", statement.package);
        }
        statement.expect_none((statement.recipe != recipe.sha256).then(|| "its recipe was changed".to_owned()))?;
        Ok(statement)
    }

    /// Refuses files other than those that were signed. Those of `rendered` are judged as they were read for the
    /// install, so that nothing can be swapped in between.
    pub(crate) fn expect_files(&self, recipe: &Recipe, source: &Source, rendered: &[Rendered]) -> Result<()> {
        let found = read_hashes(recipe, source, rendered)?;
        let present: BTreeSet<&String> = found.iter().map(|(path, _)| path).collect();
        let changed = found.iter().filter_map(|(path, hash)| match self.files.get(path) {
            None => Some(format!("{path} was added")),
            Some(signed) => (signed != hash).then(|| format!("{path} was changed")),
        });
        let removed = self.files.keys().filter(|path| !present.contains(path));
        self.expect_none(changed.chain(removed.map(|path| format!("{path} was removed"))))
    }

    pub(crate) fn expect_wheels(&self, chosen: &[WheelRecord]) -> Result<()> {
        let unsigned = chosen.iter().filter(|wheel| !self.wheels.contains(wheel));
        let unused = self.wheels.iter().filter(|wheel| !chosen.contains(wheel));
        let unsigned = unsigned.map(|wheel| format!("it needs the wheel {}, which was not signed", wheel.file));
        self.expect_none(unsigned.chain(unused.map(|wheel| format!("it does not use the wheel {}", wheel.file))))
    }

    fn expect_none(&self, differences: impl IntoIterator<Item = String>) -> Result<()> {
        const MOST_SHOWN: usize = 10;
        let differences: Vec<String> = differences.into_iter().take(MOST_SHOWN).collect();
        if !differences.is_empty() {
            return Err(Error::Barred(format!(
                "the package `{}` is not what was signed: {}. If the change is its author's, they must run `demiurge \
                 package sign` again",
                self.package,
                differences.join(", ")
            )));
        }
        Ok(())
    }
}

/// The hashes of the files of all of a recipe's components. Only those that `rendered` lacks are read now.
fn read_hashes(recipe: &Recipe, source: &Source, rendered: &[Rendered]) -> Result<Hashes> {
    let mut found: Hashes = rendered.iter().flat_map(|one| one.hashes.clone()).collect();
    let mut unread: BTreeSet<String> = recipe.components.iter().map(|component| component.source_path()).collect();
    unread.retain(|path| rendered.iter().all(|one| one.recipe.source_path() != *path));
    let mut allowance = Allowance::default();
    for path in unread {
        found.extend(hashes(&path, &source.files(&path, &mut allowance)?));
    }
    Ok(found)
}
