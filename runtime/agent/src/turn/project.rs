//! The workspace's instructions and skills, in one turn.

use std::path::Path;
use std::sync::LazyLock;

use demiurge_grants::flow::Marks;
use demiurge_surface::Skill;

use super::Turn;
use crate::error::Error;
use crate::projects::{OfferedProject, writers_scope};

impl Turn {
    /// It is fixed for the turn before any slot runs, and marks the session before the model can see it.
    pub(super) fn read_project(&self) -> Result<(), Error> {
        // A child in quarantine has one thing to read, and nothing else is to steer it.
        if self.origin.lineage.as_ref().is_some_and(|lineage| lineage.is_quarantined) {
            return Ok(());
        }
        let offered = self.runtime.project_for(&self.judge())?;
        offered.project.problems.iter().for_each(|problem| self.warn_once(problem.to_string()));
        if offered.is_restricted {
            self.note(
                "the workspace's instructions or skills were left out, since this turn may not read them unasked",
            );
        }
        if !offered.project.is_empty() {
            self.note(format!("the prompt has the workspace's {}", offered.project.in_words()));
            self.record.mark(&self.runtime.store().read(|view| offered.marks(view))?);
        }
        _ = self.project.set(offered);
        Ok(())
    }

    /// A turn that has no prompt has none.
    pub(super) fn project(&self) -> &OfferedProject {
        static NONE: LazyLock<OfferedProject> = LazyLock::new(OfferedProject::default);
        self.project.get().unwrap_or(&NONE)
    }

    pub(super) fn workspace_skills(&self) -> &[Skill] {
        &self.project().project.skills
    }

    /// In a trusted folder, notes that `text`, which later turns may be given as instructions, comes with `marks`.
    pub(super) async fn record_project_writer(&self, path: &Path, text: &str, marks: Marks) -> Result<(), Error> {
        let (store, workspace) = (self.runtime.store(), &self.info.workspace);
        let Some(digest) = self.project().digest_of_edit(workspace, path, text) else { return Ok(()) };
        let Some(trust) = store.read(|view| view.trusted_folder(workspace))? else { return Ok(()) };
        Ok(store.write(move |tx| tx.add_writer(&writers_scope(&trust), &digest, &marks)).await?)
    }
}
