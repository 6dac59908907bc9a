//! `packages` in `config.yaml`: the repositories that packages come from.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::units::trimmed;
use crate::yaml::Document;

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Packages {
    /// By alias. `builtin` is always there.
    pub repositories: IndexMap<String, Repository>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    #[serde(rename = "type")]
    pub kind: RepositoryKind,
    /// The folder of a `path` repository.
    #[serde(default, deserialize_with = "trimmed", skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The address of a `git` repository.
    #[serde(default, deserialize_with = "trimmed", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The branch, tag or commit to use.
    #[serde(rename = "ref", default, deserialize_with = "trimmed", skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<String>,
    /// The folder inside it that holds the repository.
    #[serde(default, deserialize_with = "trimmed", skip_serializing_if = "Option::is_none")]
    pub subdir: Option<String>,
    /// Whether its packages install without a question.
    #[serde(default)]
    pub trusted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RepositoryKind {
    Builtin,
    Path,
    Git,
}

const BUILTIN: Repository =
    Repository { kind: RepositoryKind::Builtin, path: None, url: None, git_ref: None, subdir: None, trusted: false };

impl Default for Packages {
    fn default() -> Self {
        Self { repositories: IndexMap::from([("builtin".to_owned(), BUILTIN)]) }
    }
}

impl Packages {
    pub(super) fn settle(&mut self, document: &Document, faults: &mut Vec<Fault>) {
        if !self.repositories.contains_key("builtin") {
            self.repositories.shift_insert(0, "builtin".to_owned(), BUILTIN);
        }
        for (alias, repository) in &self.repositories {
            let at = ["packages", "repositories", alias];
            if !crate::is_valid_id(alias) {
                faults.push(
                    document.fault(&at, format!("`{alias}` cannot be a repository's alias")).hint(crate::ID_RULE),
                );
            }
            let rule = repository.fault();
            faults.extend(rule.map(|rule| document.fault(&at, format!("the repository `{alias}` {rule}"))));
        }
    }
}

impl Repository {
    /// What is wrong with it, as the end of a sentence about it.
    pub fn fault(&self) -> Option<&'static str> {
        Some(match (self.kind, self.path.is_some(), self.url.is_some()) {
            (RepositoryKind::Builtin, false, false) | (RepositoryKind::Path, true, false) => return None,
            (RepositoryKind::Git, false, true) => return None,
            (RepositoryKind::Builtin, ..) => "is built in, so it takes no `path` or `url`",
            (RepositoryKind::Path, ..) => "has the type `path`, so it needs a `path` and no `url`",
            (RepositoryKind::Git, ..) => "has the type `git`, so it needs a `url` and no `path`",
        })
    }
}
