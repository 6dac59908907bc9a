//! A package operation, worked out in memory and then carried out whole.

use demiurge_ctx::Runner;
use demiurge_revisions::Revisions;
use demiurge_surface::Home;

use crate::error::{Result, refuse};
use crate::operation::{Effects, current_ledger, expect_core};
use crate::wheels::{self, Index, Progress, Resolution, Staged};
use crate::{Action, Operation, Preview, approve, install, uninstall};

/// An operation that has been checked and has changed nothing yet.
pub struct Plan {
    pub preview: Preview,
    operation: Operation,
    libraries: Libraries,
    staged: Option<Staged>,
}

/// A recipe's `dependencies`. They are resolved once, so that the wheels installed are the very ones that were shown.
#[derive(Default)]
pub(crate) struct Libraries {
    pub asked: Vec<String>,
    pub resolved: Option<Resolution>,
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
            let (old, _, recipe) = install::find(home, &self, &current_ledger(home)?)?;
            if !recipe.dependencies.is_empty() {
                let index = Index::new(None, &real_home.config()?, &real_home.env()?)?;
                let pinned = old.map(|old| old.wheels).unwrap_or_default();
                let resolving = wheels::resolve_for_package(real_home, &recipe.dependencies, &pinned, &index, progress);
                libraries.resolved = Some(resolving.await?);
            }
            libraries.asked = recipe.dependencies;
        }
        Ok(Plan { preview: self.work_out(home, &libraries)?.0, operation: self, libraries, staged: None })
    }

    fn work_out(&self, home: &Home, libraries: &Libraries) -> Result<(Preview, Effects)> {
        expect_core(home, &self.core)?;
        let ledger = current_ledger(home)?;
        match self.action {
            Action::Install | Action::Upgrade => install::plan(home, self, libraries, ledger),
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
        let Some(resolved) = &self.libraries.resolved else { return Ok(Vec::new()) };
        let Some(staged) = resolved.stage_for_package(home)? else { return Ok(Vec::new()) };
        let notes = match runner.prepare_libraries(staged.folder(), progress).await {
            Ok(notes) => notes,
            Err(error) => refuse!("the package's libraries cannot be installed: {error}"),
        };
        self.staged = Some(staged);
        Ok(notes)
    }

    /// Carries the operation out, all of it or none, and saves a revision. Call it once the operator has consented.
    pub fn apply(self, home: &Home) -> Result<Preview> {
        if self.has_libraries() && self.staged.is_none() {
            refuse!("the package's libraries have not been prepared");
        }
        let revisions = Revisions::of(home);
        revisions.autosave(None);
        let lock = home.lock()?;
        // The lock was not held while the operator read, so the source or the core may have changed since.
        let (preview, effects) = self.operation.work_out(home, &self.libraries)?;
        if preview != self.preview {
            refuse!("the package or the core changed after the preview was made; run the command again");
        }
        // An environment that no record names is never used, so it goes in first.
        self.staged.iter().try_for_each(Staged::commit)?;
        effects.commit(home, lock)?;
        drop(self.staged);
        wheels::prune(home);
        revisions.autosave(Some(&format!("{} package {} in {}", preview.action.verb(), preview.package, preview.core)));
        Ok(preview)
    }
}
