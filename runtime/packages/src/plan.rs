//! A package operation, worked out in memory and then carried out whole.

use demiurge_ctx::Runner;
use demiurge_revisions::Revisions;
use demiurge_surface::consent::WheelRecord;
use demiurge_surface::{Home, HomeLock};

use crate::error::{Result, refuse};
use crate::operation::{Effects, current_ledger, expect_core};
use crate::wheels::{self, Index, Progress, Resolution, Staged};
use crate::{Action, Operation, Preview, approve, install, uninstall};

/// An operation that has been checked and has changed nothing yet.
pub struct Plan {
    pub preview: Preview,
    operation: Operation,
    libraries: Libraries,
    staged: Vec<Staged>,
}

/// A recipe's `dependencies`. They are resolved once, so that the wheels installed are the very ones that were shown.
#[derive(Default)]
pub(crate) struct Libraries {
    pub asked: Vec<String>,
    pub resolved: Option<Resolution>,
}

impl Libraries {
    /// Chooses wheels for `asked` from the index of `home`, keeping those in `pinned` where they fit.
    pub async fn resolve(
        home: &Home,
        asked: &[String],
        pinned: &[WheelRecord],
        progress: Progress<'_>,
    ) -> Result<Self> {
        if asked.is_empty() {
            return Ok(Self::default());
        }
        let index = Index::new(None, &home.config()?, &home.env()?)?;
        let resolved = wheels::resolve_pinned(home, asked, pinned, &index, progress).await?;
        Ok(Self { asked: asked.to_vec(), resolved: Some(resolved) })
    }

    pub fn wheels(&self) -> Vec<WheelRecord> {
        self.resolved.as_ref().map(|resolved| resolved.lock.records()).unwrap_or_default()
    }
}

impl Operation {
    /// Checks the operation and says what it would do. It writes nothing in the home.
    pub async fn plan(self, home: &Home, progress: Progress<'_>) -> Result<Plan> {
        self.plan_apart(home, home, progress).await
    }

    /// The same for a scratch home, with the package index of `real_home` and the wheels that it keeps.
    pub async fn plan_apart(self, home: &Home, real_home: &Home, progress: Progress<'_>) -> Result<Plan> {
        let mut libraries = Libraries::default();
        if matches!(self.action, Action::Install | Action::Upgrade) {
            expect_core(home, &self.core)?;
            let (old, release) = install::find(home, &self, &current_ledger(home)?)?;
            let installed = old.map(|old| old.wheels).unwrap_or_default();
            let pinned = release.wheels().unwrap_or(&installed);
            libraries = Libraries::resolve(real_home, &release.recipe.dependencies, pinned, progress).await?;
        }
        Ok(Plan { preview: self.work_out(home, &libraries)?.0, operation: self, libraries, staged: Vec::new() })
    }

    fn work_out(&self, home: &Home, libraries: &Libraries) -> Result<(Preview, Effects)> {
        expect_core(home, &self.core)?;
        let ledger = current_ledger(home)?;
        match self.action {
            Action::Install | Action::Upgrade => {
                let (_, release) = install::find(home, self, &ledger)?;
                install::plan(home, self, &release, libraries, None, ledger)
            }
            Action::Uninstall => uninstall::plan(home, self, ledger),
            Action::Approve => approve::plan(home, self, ledger),
            Action::Adopt => uninstall::plan_adoption(home, self, ledger),
        }
    }
}

impl Plan {
    /// Whether it has wheels to install, and so needs [`Plan::prepare_libraries`] before it is applied.
    pub fn has_libraries(&self) -> bool {
        self.libraries.resolved.as_ref().is_some_and(|resolved| !resolved.lock.packages.is_empty())
    }

    /// Builds the package's environment beside its place, and gives what the operator should know of it. This runs
    /// the libraries' code in the sandbox, so call it once the operator has consented.
    pub async fn prepare_libraries(
        &mut self,
        home: &Home,
        runner: &Runner,
        progress: Progress<'_>,
    ) -> Result<Vec<String>> {
        let staged = wheels::stage_all(home, &Vec::from_iter(&self.libraries.resolved), None)?;
        let notes = prepare(&staged, runner, progress).await?;
        self.staged = staged;
        Ok(notes)
    }

    /// Carries the operation out, all of it or none, and saves a revision. Call it once the operator has consented.
    pub fn apply(self, home: &Home) -> Result<Preview> {
        if self.has_libraries() && self.staged.is_empty() {
            refuse!("the package's libraries have not been prepared");
        }
        let lock = begin_change(home)?;
        // The lock was not held while the operator read, so the source or the core may have changed since.
        let (preview, effects) = self.operation.work_out(home, &self.libraries)?;
        if preview != self.preview {
            refuse!("the package or the core changed after the preview was made; run the command again");
        }
        // An environment that no record names is never used, so it goes in first.
        self.staged.iter().try_for_each(Staged::commit)?;
        Effects::commit(&[effects], home, lock.change()?)?;
        drop(lock);
        drop(self.staged);
        end_change(home, &format!("{} package {} in {}", preview.action.verb(), preview.package, preview.core));
        Ok(preview)
    }
}

/// Locks the home, after saving the operator's own edits as a revision apart from the change.
pub(crate) fn begin_change(home: &Home) -> Result<HomeLock> {
    Revisions::of(home).autosave(None);
    Ok(home.lock()?)
}

/// Deletes the libraries that a change left unused, and saves it as a revision. Every lock must have been dropped.
pub(crate) fn end_change(home: &Home, summary: &str) {
    wheels::prune(home);
    Revisions::of(home).autosave(Some(summary));
}

/// Runs the libraries of each new environment in the sandbox, and gives what the operator should know of them.
pub(crate) async fn prepare(staged: &[Staged], runner: &Runner, progress: Progress<'_>) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for environment in staged {
        match runner.prepare_libraries(environment.folder(), progress).await {
            Ok(more) => notes.extend(more),
            Err(error) => refuse!("the package's libraries cannot be installed: {error}"),
        }
    }
    Ok(notes)
}
