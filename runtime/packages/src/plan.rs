//! A package operation, worked out in memory and then carried out whole.

use demiurge_revisions::Revisions;
use demiurge_surface::Home;

use crate::error::{Result, refuse};
use crate::operation::{Effects, current_ledger, expect_core};
use crate::{Action, Operation, Preview, approve, install, uninstall};

/// An operation that has been checked and has changed nothing yet.
pub struct Plan {
    pub preview: Preview,
    operation: Operation,
}

impl Operation {
    /// Checks the operation and says what it would do. It writes nothing in the home.
    pub fn plan(self, home: &Home) -> Result<Plan> {
        Ok(Plan { preview: self.work_out(home)?.0, operation: self })
    }

    fn work_out(&self, home: &Home) -> Result<(Preview, Effects)> {
        expect_core(home, &self.core)?;
        let ledger = current_ledger(home)?;
        match self.action {
            Action::Install | Action::Upgrade => install::plan(home, self, ledger),
            Action::Uninstall => uninstall::plan(home, self, ledger),
            Action::Approve => approve::plan(home, self, ledger),
            Action::Adopt => uninstall::plan_adoption(home, self, ledger),
        }
    }
}

impl Plan {
    /// Carries the operation out, all of it or none, and saves a revision. Call it once the operator has consented.
    pub fn apply(self, home: &Home) -> Result<Preview> {
        let revisions = Revisions::of(home);
        revisions.autosave(None);
        let lock = home.lock()?;
        // The lock was not held while the operator read, so the source or the core may have changed since.
        let (preview, effects) = self.operation.work_out(home)?;
        if preview != self.preview {
            refuse!("the package or the core changed after the preview was made; run the command again");
        }
        effects.commit(home, lock)?;
        revisions.autosave(Some(&format!("{} package {} in {}", preview.action.verb(), preview.package, preview.core)));
        Ok(preview)
    }
}
