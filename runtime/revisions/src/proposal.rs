//! A proposed switch of the live tree, to a candidate or back to a revision: its review, its token, and making it live.
//!
//! A proposal holds its content in memory, so what was gated and reviewed is what becomes live.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use demiurge_surface::consent::Ledger;
use demiurge_surface::{Home, Loader, create_private_dir, scratch_dir};
use serde::Serialize;
use tempfile::TempDir;

use crate::authority::{AuthorityChange, Comparison};
use crate::error::{Error, Result, failed};
use crate::gates::{self, Gate, located};
use crate::git::{Revision, git_program, short};
use crate::history::{Revisions, read_record, write_record};
use crate::run::Run;
use crate::tree::{FileChange, Tree};

/// Takes each secret's place in a trial home. It is a URL because some secrets have to be.
const STAND_IN: &str = "https://withheld.invalid/";

/// What a person, or a model, is shown of a proposal. It never holds the token.
#[derive(Clone, Debug, Serialize)]
pub struct Review {
    pub changes: Vec<FileChange>,
    pub gates: Vec<Gate>,
    pub authority: Vec<AuthorityChange>,
    pub needs_token: bool,
    pub diff: String,
}

impl Review {
    pub fn passed(&self) -> bool {
        self.gates.iter().all(|gate| gate.passed)
    }
}

/// A copy of an agents tree in a home of its own, which has no secrets, sessions or data, and is removed when dropped.
#[derive(Debug)]
pub struct TrialHome {
    pub home: Home,
    /// The cores to try.
    pub core_ids: Vec<String>,
    _folder: TempDir,
}

#[derive(Debug)]
pub struct Proposal {
    /// The caller adds the gates that need the sandbox.
    pub review: Review,
    pub trial: TrialHome,
    revisions: Revisions,
    purpose: Purpose,
    before: Tree,
    after: Tree,
}

#[derive(Debug)]
enum Purpose {
    Promote(Run),
    Rollback(String),
}

impl Revisions {
    /// Reads a run's candidate as it is now, and records it under the run's ref if it keeps to its paths.
    pub fn propose_run(&self, run: &Run) -> Result<Proposal> {
        let before = self.clean_tree()?;
        if self.git.tree(&run.base_revision)?.files != before.files {
            return Err(Error::Stale);
        }
        let proposal = self.propose(Purpose::Promote(run.clone()), before, Tree::read(&self.candidate_dir(run))?)?;
        if proposal.review.passed() {
            let _lock = self.home.lock()?;
            self.git.commit(&run.git_ref(), &proposal.after, Some(&run.base_revision), &proposal.message(None))?;
        }
        Ok(proposal)
    }

    /// `target` is `previous`, or names a revision that has been live.
    pub fn propose_rollback(&self, target: &str) -> Result<Proposal> {
        let before = self.clean_tree()?;
        let (live, target) = (self.current().ok_or(Error::NoRevision)?, target.trim());
        let target = match target {
            "" | "previous" => self.previous().ok_or_else(|| Error::UnknownRevision("previous".to_owned()))?,
            _ => self.git.ancestor(target, &live)?,
        };
        let after = self.git.tree(&target)?;
        if after.files == before.files {
            return Err(Error::NoChange);
        }
        self.propose(Purpose::Rollback(target), before, after)
    }

    /// A trial home with the live tree as it is, saved or not. It needs no Git.
    pub fn trial_of_live(&self, core_ids: Vec<String>) -> Result<TrialHome> {
        self.trial_home(&self.live_tree()?, core_ids)
    }

    /// The live tree, if it has no unsaved edits.
    fn clean_tree(&self) -> Result<Tree> {
        git_program().ok_or(Error::NoGit)?;
        let _lock = self.home.lock()?;
        let live = self.live_tree()?;
        if self.saved_tree()?.files == live.files { Ok(live) } else { Err(Error::Unsaved) }
    }

    fn trial_home(&self, tree: &Tree, core_ids: Vec<String>) -> Result<TrialHome> {
        let runs = self.runs_dir();
        create_private_dir(&runs).map_err(failed("create", &runs))?;
        let folder = scratch_dir(&runs).map_err(failed("write in", &runs))?;
        let home = Home::at(folder.path());
        tree.write(&home.agents_dir(), STAND_IN)?;
        create_private_dir(&home.runtime_dir()).map_err(failed("create", &home.runtime_dir()))?;
        let copy = |from: &Path, to: &Path| {
            if from.exists() { fs::copy(from, to).map(drop).map_err(failed("copy", from)) } else { Ok(()) }
        };
        copy(&Ledger::path(self.home.root()), &Ledger::path(home.root()))?;
        copy(&self.home.config_path(), &home.config_path())?;
        self.home.lend_libraries(&home).map_err(failed("write in", &home.runtime_dir()))?;
        Ok(TrialHome { home, core_ids, _folder: folder })
    }

    fn propose(&self, purpose: Purpose, before: Tree, after: Tree) -> Result<Proposal> {
        let changes = before.changes(&after);
        let touched: BTreeSet<&str> =
            changes.iter().filter_map(|change| Some(change.path.split_once('/')?.0)).collect();
        let mut trial = self.trial_home(&after, Vec::new())?;
        let (loader, agents) = (Loader::new(&trial.home), trial.home.agents_dir());
        let (present, was_present) = (loader.core_ids(), self.home.core_ids());
        let all_touched = changes.iter().any(|change| !change.path.contains('/'));
        let core_ids: Vec<String> =
            present.iter().filter(|id| all_touched || touched.contains(id.as_str())).cloned().collect();

        let mut comparison = Comparison::new(&before, &after, &changes);
        let (mut cores, mut faults) = (Vec::new(), Vec::new());
        for id in &core_ids {
            let old = self.home.load_core(id).ok();
            match loader.load(id) {
                Ok(new) => {
                    comparison.core(old.as_ref(), &new);
                    // A rollback may bring back a package that has lost its consent, which then runs with no grants.
                    if matches!(purpose, Purpose::Promote(_)) {
                        let known: Vec<_> =
                            old.iter().flat_map(|old| &old.problems).map(|fault| &fault.message).collect();
                        faults.extend(
                            new.problems
                                .iter()
                                .filter(|fault| !known.contains(&&fault.message))
                                .map(|fault| located(fault, &agents)),
                        );
                    }
                    cores.push(new);
                }
                Err(found) => faults.extend(found.0.iter().map(|fault| located(fault, &agents))),
            }
            cores.extend(old);
        }
        was_present.iter().filter(|id| !present.contains(id)).for_each(|id| comparison.removed_core(id));
        let authority = comparison.finish();
        let mut gates = vec![Gate::of("check", faults)];
        if let Purpose::Promote(_) = purpose {
            gates.insert(0, gates::paths(&before, &after, &changes, &present, &cores));
        }
        let needs_token = authority.iter().any(|change| change.widens || matches!(purpose, Purpose::Promote(_)));
        let review = Review { diff: before.diff(&after), changes, gates, authority, needs_token };
        trial.core_ids = core_ids;
        Ok(Proposal { review, trial, revisions: self.clone(), purpose, before, after })
    }

    /// The host's own key, without which no token can be worked out from the content.
    fn token_key(&self) -> Result<[u8; 32]> {
        let path = self.home.runtime_dir().join("review-key.json");
        let _lock = self.home.lock()?;
        if let Some(key) = read_record(&path) {
            return Ok(key);
        }
        let key: [u8; 32] = rand::random();
        write_record(&path, &key).map(|()| key)
    }
}

impl Proposal {
    /// The run's id, or the revision that a rollback leads to.
    pub fn subject(&self) -> &str {
        match &self.purpose {
            Purpose::Promote(run) => &run.run_id,
            Purpose::Rollback(target) => short(target),
        }
    }

    pub fn is_rollback(&self) -> bool {
        matches!(self.purpose, Purpose::Rollback(_))
    }

    /// The token that makes exactly this switch, if it needs one and has passed. Show it to a person and never to a model.
    pub fn token(&self) -> Result<Option<String>> {
        if !self.review.needs_token || !self.review.passed() {
            return Ok(None);
        }
        let content = format!("{} {} {}", self.subject(), self.before.digest(), self.after.digest());
        let mac = blake3::keyed_hash(&self.revisions.token_key()?, content.as_bytes());
        Ok(Some(format!("review-{}", &mac.to_hex()[..20])))
    }

    /// Says why this proposal cannot be made live with `token`, if it cannot.
    pub fn admit(&self, token: Option<&str>) -> Result<()> {
        if !self.review.passed() {
            let failed = self.review.gates.iter().filter(|gate| !gate.passed);
            let lines: Vec<String> = failed
                .flat_map(|gate| gate.details.iter().map(|detail| format!("- {}: {detail}", gate.name)))
                .collect();
            return Err(Error::GateFailed(lines.join("\n")));
        }
        match (self.token()?, token) {
            (None, _) => Ok(()),
            (Some(_), None) => Err(Error::TokenNeeded),
            // Hashes compare in constant time.
            (Some(right), Some(given)) if blake3::hash(right.as_bytes()) == blake3::hash(given.trim().as_bytes()) => {
                Ok(())
            }
            (Some(_), Some(_)) => Err(Error::WrongToken),
        }
    }

    /// Makes the proposal the live revision. A promoted run is closed.
    pub fn apply(self, token: Option<&str>, reason: Option<&str>) -> Result<Revision> {
        self.admit(token)?;
        let revisions = &self.revisions;
        let lock = revisions.home.lock()?;
        let live = revisions.live_tree()?;
        if live.files != self.before.files {
            return Err(Error::Stale);
        }
        // Files come first. After a kill between the two steps the core is whole, and is saved like any local edit.
        revisions.check_out(&lock, &live, &self.after)?;
        let revision = revisions.commit(&self.after, &self.message(reason)).or_else(|error| {
            revisions.check_out(&lock, &revisions.live_tree()?, &live)?;
            Err(error)
        })?;
        if let Purpose::Promote(run) = &self.purpose
            && let Err(error) = revisions.discard_run(run)
        {
            tracing::warn!("the promoted run was not cleared away: {error}");
        }
        Ok(revision)
    }

    fn message(&self, reason: Option<&str>) -> String {
        let summary = match &self.purpose {
            Purpose::Promote(run) => {
                let goal: String = run.goal.lines().next().unwrap_or_default().chars().take(100).collect();
                format!("Evolve {}: {goal}", run.core)
            }
            Purpose::Rollback(target) => format!("Roll back to {}", short(target)),
        };
        format!("{summary}\n\n{}", reason.unwrap_or_default())
    }
}
