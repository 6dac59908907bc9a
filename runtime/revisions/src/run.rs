//! Evolve runs: each has a candidate, a copy of the agents tree that the evolver edits.

use std::fs;
use std::path::PathBuf;

use demiurge_surface::{create_private_dir, is_valid_id};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, failed};
use crate::git::RUNS;
use crate::history::{Revisions, read_record, write_record};
use crate::secrets::PLACEHOLDER;

/// An open evolve run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub run_id: String,
    /// The core that the goal is about.
    pub core: String,
    pub goal: String,
    /// The revision that the candidate is a copy of.
    pub base_revision: String,
    pub created: Timestamp,
}

impl Run {
    pub(crate) fn git_ref(&self) -> String {
        format!("{RUNS}/{}", self.run_id)
    }
}

impl Revisions {
    /// Saves any local edits, and copies the live revision into a new candidate. It holds no secret and no data.
    pub fn start_run(&self, core: &str, goal: &str) -> Result<Run> {
        self.save(None)?;
        let base_revision = self.current().ok_or(Error::NoRevision)?;
        let run_id = format!("evolve-{:08x}", rand::random::<u32>());
        let run = Run {
            run_id,
            core: core.to_owned(),
            goal: goal.trim().to_owned(),
            base_revision,
            created: Timestamp::now(),
        };
        let folder = self.runs_dir().join(&run.run_id);
        create_private_dir(&folder).map_err(failed("create", &folder))?;
        self.git.tree(&run.base_revision)?.write(&self.candidate_dir(&run), PLACEHOLDER)?;
        write_record(&folder.join("run.json"), &run)?;
        Ok(run)
    }

    /// The top of the run's copy of the agents tree.
    pub fn candidate_dir(&self, run: &Run) -> PathBuf {
        self.runs_dir().join(&run.run_id).join("agents")
    }

    pub fn run(&self, id: &str) -> Result<Run> {
        let id = id.trim();
        let run = is_valid_id(id).then(|| read_record::<Run>(&self.runs_dir().join(id).join("run.json"))).flatten();
        run.filter(|run| run.run_id == id).ok_or_else(|| Error::UnknownRun(id.chars().take(80).collect()))
    }

    /// The open runs, oldest first.
    pub fn runs(&self) -> Vec<Run> {
        let folders = fs::read_dir(self.runs_dir()).into_iter().flatten().flatten();
        let mut runs: Vec<Run> = folders.filter_map(|folder| self.run(folder.file_name().to_str()?).ok()).collect();
        runs.sort_by_key(|run| run.created);
        runs
    }

    /// Removes the run, its candidate and its ref.
    pub fn discard_run(&self, run: &Run) -> Result<()> {
        self.git.delete_ref(&run.git_ref())?;
        let folder = self.runs_dir().join(&run.run_id);
        fs::remove_dir_all(&folder).map_err(failed("remove", &folder))
    }

    pub(crate) fn runs_dir(&self) -> PathBuf {
        self.home.runtime_dir().join("evolve")
    }
}
