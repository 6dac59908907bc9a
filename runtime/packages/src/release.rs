//! A package as its repository holds it now, once the policy has admitted it and its signature has been found good.

use std::fmt::Display;

use demiurge_surface::consent::{Ledger, PackageRecord, Signature, SourceRecord, WheelRecord};
use demiurge_surface::{Home, Policy};

use crate::error::{Error, Result};
use crate::render::Rendered;
use crate::repository::location;
use crate::statement::{self, Statement};
use crate::text::inert;
use crate::{Operation, Preview, Recipe, Repository};

/// What stands for a signer's key where there is no signature.
const NOBODY: &str = "none";

pub(crate) struct Release {
    pub repository: Repository,
    pub recipe: Recipe,
    pub source: SourceRecord,
    statement: Option<Statement>,
    /// Whether a policy lists the signers, so that the operator has no say in who they are.
    is_vetted: bool,
}

impl Release {
    /// With `is_draft`, the files may have changed since they were signed, so they count as unsigned where they may.
    pub fn open(home: &Home, repository: Repository, recipe: Recipe, is_draft: bool) -> Result<Self> {
        let (policy, location) = (Policy::load()?, location(home, &repository.settings));
        let barred = |cause: &dyn Display| {
            Error::Barred(format!("`{}/{}` cannot be installed, since {cause}", repository.alias, recipe.id))
        };
        policy.check_repository(home, &repository.settings).map_err(|cause| barred(&cause))?;
        let is_vetted = policy.signers().next().is_some();
        let mut signature = statement::read_signature(&repository.source, &recipe.id)?;
        // The built-in packages are a part of the program that enforces the policy.
        let listed = if location.is_some() { policy.admit_signature(signature.as_ref()) } else { Ok(None) };
        let listed = listed.map_err(|cause| barred(&cause))?;
        signature = signature.filter(|_| is_vetted || !is_draft);
        let signer = match listed {
            None => signature.as_ref().map(Signature::signer).transpose().map_err(|cause| barred(&cause))?,
            listed => listed,
        };
        let statement = signature.as_ref().map(|signed| Statement::parse(&signed.statement, &recipe)).transpose()?;
        let source =
            SourceRecord { location, commit: repository.commit(), recipe: recipe.sha256.clone(), signer, signature };
        Ok(Self { repository, recipe, source, statement, is_vetted })
    }

    /// The wheels that its author chose, if it is signed.
    pub fn wheels(&self) -> Option<&[WheelRecord]> {
        Some(&self.statement.as_ref()?.wheels)
    }

    /// Refuses to install anything that its signature, if it has one, does not cover.
    pub fn expect_signed(&self, rendered: &[Rendered], wheels: &[WheelRecord]) -> Result<()> {
        let Some(statement) = &self.statement else { return Ok(()) };
        statement.expect_files(&self.recipe, &self.repository.source, rendered)?;
        statement.expect_wheels(wheels)
    }

    /// Names the signer in the preview, and remembers it in `ledger`. Where no policy lists the signers, a change of
    /// signer needs the operator's consent, even in a repository that is trusted.
    pub fn settle_signer(
        &self,
        operation: &Operation,
        old: Option<&PackageRecord>,
        ledger: &mut Ledger,
        preview: &mut Preview,
    ) -> Result<()> {
        let (name, signer) = (format!("{}/{}", self.repository.alias, self.recipe.id), self.source.signer.as_ref());
        let key = signer.map_or(NOBODY, |signer| signer.key.as_str());
        let now = signer.map_or("is not signed".to_owned(), |signer| format!("is signed by {signer}"));
        if let Some(expected) = operation.signer.as_deref().map(str::trim).filter(|expected| *expected != key) {
            return Err(Error::Barred(format!("`{name}` {now}, and `--signer` names {expected}")));
        }
        preview.name_signer(signer);
        if signer.is_none() && self.source.location.is_some() {
            preview.notes.push("It is not signed, so nothing shows who made it.".into());
        }
        let remembered = match signer {
            Some(signer) => ledger.signers.insert(name, signer.clone()),
            None => ledger.signers.remove(&name),
        };
        let before = old.and_then(|old| old.source.as_ref()?.signer.clone()).or(remembered);
        let Some(before) = before.filter(|before| before.key != key) else { return Ok(()) };
        preview.warnings.push(inert(&format!("Its signer has changed: it was signed by {before}, and now it {now}.")));
        preview.needs_consent |= !self.is_vetted && operation.signer.is_none();
        Ok(())
    }
}
