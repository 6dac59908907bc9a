//! What the operator asks for, and the writes that carry it out.

use demiurge_egress::Secrets;
use demiurge_grants::Capability;
use demiurge_surface::consent::{Ledger, PackageRecord};
use demiurge_surface::{Change, Env, Home, real_path};
use serde::Serialize;

use crate::error::{Error, Result, alternatives, refuse};
use crate::source::Files;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Install,
    /// Replaces an installed package with what its repository now holds, keeping its options and added grants.
    Upgrade,
    Uninstall,
    /// Consents to what an installed package's manifests now ask.
    Approve,
    /// Makes an installed package the operator's own code.
    Adopt,
}

impl Action {
    /// Its name at the start of a sentence.
    pub fn verb(self) -> String {
        format!("{self:?}")
    }
}

/// What the operator asked for.
#[derive(Clone)]
pub struct Operation {
    pub action: Action,
    pub core: String,
    /// `ID` or `REPOSITORY/ID`.
    pub package: String,
    pub options: Vec<(String, String)>,
    pub grant: Vec<Capability>,
    pub deny: Vec<Capability>,
    /// Whether the operator's edits to the package's files may be lost.
    pub force_drift: bool,
    /// The fingerprint of the key that must have signed it, or `none`. Naming it accepts a change of signer.
    pub signer: Option<String>,
    /// Whether its author is trying it, and may have changed it since it was signed.
    pub is_draft: bool,
}

/// All that an operation writes.
#[derive(Default)]
pub(crate) struct Effects {
    /// Done before the record is written: whatever stops being a package's must be gone by then.
    pub first: Vec<Step>,
    pub ledger: Ledger,
    /// Done after it: whatever becomes a package's must never be taken for the operator's.
    pub then: Vec<Step>,
    /// The secrets to keep, by their names in the store.
    pub store: Vec<(String, String)>,
    pub forget: Vec<String>,
}

/// One change to a path under `agents/`.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    File(String, Vec<u8>),
    Folder(String, Files),
    Remove(String),
}

impl Step {
    pub fn path(&self) -> &str {
        match self {
            Self::File(path, _) | Self::Folder(path, _) | Self::Remove(path) => path,
        }
    }

    fn stage(&self, home: &Home, change: &mut Change<'_>) -> Result<()> {
        let place = home.agents_dir().join(self.path());
        match self {
            Self::File(_, content) => change.write(&real_path(&place), content)?,
            Self::Folder(_, files) => {
                change.write_folder(&place, files.iter().map(|(name, file)| (&**name, &**file)))?
            }
            Self::Remove(_) => change.remove(&place),
        }
        Ok(())
    }
}

impl Operation {
    pub fn new(action: Action, core: &str, package: &str) -> Self {
        let (options, grant, deny, force_drift, signer, is_draft) = Default::default();
        let (core, package) = (core.to_owned(), package.to_owned());
        Self { action, core, package, options, grant, deny, force_drift, signer, is_draft }
    }

    /// The id of the package, without its repository.
    pub(crate) fn id(&self) -> &str {
        self.package.split_once('/').map_or(&self.package, |(_, id)| id)
    }

    /// The record of the installed package that the operation names.
    pub(crate) fn installed(&self, ledger: &Ledger) -> Result<PackageRecord> {
        let here = || ledger.packages.iter().filter(|record| record.package.core == self.core);
        match here().find(|record| record.package.id == self.package || record.package.to_string() == self.package) {
            Some(record) => Ok(record.clone()),
            None => {
                let others = alternatives(self.id(), here().map(|record| record.package.id.as_str()));
                refuse!("the package `{}` is not installed in the core `{}`{others}", self.package, self.core)
            }
        }
    }
}

pub(crate) fn expect_core(home: &Home, core: &str) -> Result<()> {
    let cores = home.core_ids();
    if !cores.iter().any(|id| id == core) {
        refuse!("there is no core `{core}`{}", alternatives(core, cores.iter().map(String::as_str)));
    }
    Ok(())
}

/// The record, with the packages that only a `packages.yaml` knows of entered in memory.
pub(crate) fn current_ledger(home: &Home) -> Result<Ledger> {
    let mut ledger = Ledger::load(home.root())?;
    ledger.enrol(&home.agents_dir());
    Ok(ledger)
}

impl Effects {
    /// Adds its files to a change, which may hold those of other operations.
    pub fn stage(&self, home: &Home, change: &mut Change<'_>) -> Result<()> {
        self.first.iter().try_for_each(|step| step.stage(home, change))?;
        change.write(&Ledger::path(home.root()), &self.ledger.to_json())?;
        self.then.iter().try_for_each(|step| step.stage(home, change))
    }

    /// Carries out `change` with each of `all` after it, or none of them.
    pub fn commit(all: &[Self], home: &Home, mut change: Change<'_>) -> Result<()> {
        let secrets = Secrets::new(home.root(), Env::default());
        let refused = |error: demiurge_egress::SecretError| Error::Refused(error.to_string());
        all.iter().try_for_each(|effects| effects.stage(home, &mut change))?;
        // A secret that no record names is never used, so storing it first is safe and losing it is not.
        all.iter().flat_map(|one| &one.store).try_for_each(|(key, value)| secrets.set(key, value)).map_err(refused)?;
        change.commit()?;
        all.iter().flat_map(|one| &one.forget).try_for_each(|key| secrets.remove(key).map(drop)).map_err(refused)
    }
}
