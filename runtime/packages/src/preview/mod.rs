//! What an operation would do and allow, computed from the manifests as the loader reads them.
//!
//! Every string here is inert: see [`crate::inert`].

mod describe;
mod flow;
mod lines;
mod warnings;

use demiurge_grants::flow::Labels;
use demiurge_surface::consent::{Kind, PackageRecord, PackageRef, Signer};
use serde::Serialize;

pub use lines::{Line, Tone};

use crate::text::{inert, inert_signer};
use crate::{Action, drift};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Preview {
    pub action: Action,
    /// `REPOSITORY/ID`.
    pub package: String,
    pub core: String,
    /// Whether the operator must say yes first.
    pub needs_consent: bool,
    /// Who signed it.
    pub signer: Option<Signer>,
    /// The commit of its repository, if that is a Git one.
    pub commit: Option<String>,
    /// The recipe's own name and summary, which nothing checks.
    pub about: String,
    /// The hash of the content that consent is bound to.
    pub content: String,
    pub changes: Vec<Change>,
    /// The operator's edits that the operation loses or, for an approval, accepts.
    pub drift: Vec<String>,
    /// The package's own wheels, to whose hashes consent is bound.
    pub libraries: Vec<LibraryPreview>,
    pub manual_dependencies: Vec<String>,
    pub skills: Vec<SkillPreview>,
    pub schedules: Vec<SchedulePreview>,
    pub cores: Vec<CorePreview>,
    pub servers: Vec<ServerPreview>,
    /// The package's slots, tools and commands.
    pub code: Vec<CodePreview>,
    pub secrets: Vec<SecretPreview>,
    /// For the audit: the names in the secret store that it sets, and those that it removes.
    #[serde(skip)]
    pub(crate) stored_secrets: Vec<String>,
    #[serde(skip)]
    pub(crate) removed_secrets: Vec<String>,
    /// What it could get by steering the model, and what the marks on a session do about that.
    pub through_the_model: Vec<String>,
    /// The places that it uses in which one sender's sessions meet another's.
    pub shared_by_senders: Vec<String>,
    /// Its daily budget of tokens, if its code can call a model.
    pub daily_tokens: Option<u64>,
    /// The rules and other settings that name its parts, and go with them.
    pub removed_settings: Vec<String>,
    /// What the operator must still do, or should know.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    pub kind: Kind,
    /// From the core's folder.
    pub path: String,
    #[serde(rename = "change")]
    pub fate: Fate,
    /// Where a new slot goes in its pipeline.
    pub pipeline: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Add,
    Replace,
    Keep,
    /// Another package holds it too, so it is neither written nor removed.
    Share,
    Remove,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CodePreview {
    pub path: String,
    pub kind: Kind,
    /// What it can do with no grant. It completes "It can …".
    #[serde(skip)]
    pub always: &'static str,
    /// Whether it is a command that senders who are not operators can use.
    pub open_to_all: bool,
    pub grants: Vec<GrantPreview>,
    /// Whether it is a tool that runs without the user being asked.
    pub auto_approval: bool,
    /// Whether it is a tool that runs unasked only where the policy `guarded` lets it.
    pub guarded: bool,
    /// What a tool says of itself, if it says anything.
    pub labels: Option<Labels>,
    /// Whether it is a slot whose failure fails the turn.
    pub fails_the_turn: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct GrantPreview {
    pub capability: String,
    /// Completes "It can …".
    pub meaning: String,
    pub standing: Standing,
    /// The tools that a `tool.call`, `agents.run` or `agents.spawn` leads to.
    pub reaches: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Asked,
    /// Asked for by a package that is installed and did not hold it.
    New,
    /// Given with `--grant`, or under `capabilities.slots` in the core's `agent.yaml`.
    Added,
    Withheld,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ServerPreview {
    pub path: String,
    /// The program and its arguments, for a server that runs on this machine.
    pub command: Vec<String>,
    pub url: Option<String>,
    /// Its folder, environment and headers.
    pub settings: Vec<String>,
    /// Each `${VAR}` that it is handed.
    pub variables: Vec<String>,
    pub auto_approval: bool,
    pub guarded: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CorePreview {
    pub id: String,
    /// The tools that it asks for and that the calling core has.
    pub tools: Vec<String>,
    /// The provider that it names, if it does not leave that to the home.
    pub provider: Option<String>,
    /// The models that it names to take over when its own is down.
    pub fallbacks: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SchedulePreview {
    pub path: String,
    pub schedule: String,
    pub prompt: String,
    /// The channel and target, unless runs are only recorded.
    pub delivery: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct LibraryPreview {
    pub name: String,
    pub version: String,
    pub file: String,
    pub sha256: String,
    /// Whether the package is installed, and did not have this wheel.
    pub new: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SkillPreview {
    pub name: String,
    pub description: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SecretPreview {
    pub option: String,
    /// Where the host swaps the value in.
    pub hosts: Vec<String>,
    /// Whether the package gets the value itself.
    pub bound: bool,
}

impl Preview {
    pub(crate) fn new(action: Action, package: &PackageRef) -> Self {
        let (changes, drift, manual_dependencies, notes, warnings) = Default::default();
        let (skills, schedules, cores, servers, code, secrets) = Default::default();
        Self {
            action,
            package: inert(&package.to_string()),
            core: inert(&package.core),
            needs_consent: false,
            signer: None,
            commit: None,
            about: String::new(),
            content: String::new(),
            changes,
            drift,
            libraries: Vec::new(),
            manual_dependencies,
            skills,
            schedules,
            cores,
            servers,
            code,
            secrets,
            stored_secrets: Vec::new(),
            removed_secrets: Vec::new(),
            through_the_model: Vec::new(),
            shared_by_senders: Vec::new(),
            daily_tokens: None,
            removed_settings: Vec::new(),
            notes,
            warnings,
        }
    }

    pub(crate) fn name_signer(&mut self, signer: Option<&Signer>) {
        self.signer = signer.map(inert_signer);
    }

    pub(crate) fn describe_libraries(&mut self, record: &PackageRecord, old: Option<&PackageRecord>) {
        let libraries = record.wheels.iter().map(|wheel| LibraryPreview {
            name: inert(&wheel.name),
            version: inert(&wheel.version),
            file: inert(&wheel.file),
            sha256: inert(&wheel.sha256),
            new: old.is_some_and(|old| !old.wheels.contains(wheel)),
        });
        self.libraries = libraries.collect();
    }
}

impl Change {
    pub(crate) fn new(core: &str, kind: Kind, path: &str, fate: Fate) -> Self {
        Self { kind, path: drift::shown(core, path), fate, pipeline: None }
    }
}
