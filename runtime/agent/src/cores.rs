//! The cores that a process has loaded, and what is worked out once for each.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use demiurge_ctx::Runner;
use demiurge_revisions::Revisions;
use demiurge_surface::{Core, Fault, Faults, Home, Skill, consent};
use demiurge_tools::text::{excerpt, one_line};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, timeout_at};

use crate::callable::Callable;
use crate::catalog::Catalog;
use crate::error::Error;

const LONGEST_SKILL_NAME: usize = 200;
const LONGEST_SKILL_DESCRIPTION: usize = 1024;
/// How long turns wait for an edit to be saved as a revision, so that they can record its id.
const SAVE_WAIT: Duration = Duration::from_secs(1);

type RuntimeTools = Box<dyn Fn(&str) -> Option<Arc<dyn Callable>> + Send + Sync>;

pub(crate) struct Cores {
    home: Home,
    runtime_tools: RuntimeTools,
    /// Held only to look a core up or to put one in.
    loaded: Mutex<HashMap<String, Loaded>>,
    /// Held while a core's files are read, so that turns which notice an edit together load it once.
    loading: Mutex<()>,
    saving: watch::Sender<Saving>,
    derived: Mutex<Vec<(Weak<Core>, Arc<Derived>)>>,
}

/// The state of the thread that saves edits as revisions.
#[derive(Clone, Copy, Default)]
struct Saving {
    /// When it started, while it runs.
    since: Option<Instant>,
    /// Whether an edit has come that its current save may have missed.
    again: bool,
}

struct Loaded {
    core: Arc<Core>,
    /// Why the version on disk does not load, while that is so.
    broken: Option<String>,
    /// When `core` was read.
    since: SystemTime,
    /// Set for a core that was loaded again, since its code has yet to show that it builds.
    edit: Option<Arc<Edit>>,
}

/// An edit of a running core.
struct Edit {
    last_good: Arc<Core>,
    good_since: SystemTime,
    /// What the edit broke in the code, if anything, once it has been built.
    faults: OnceCell<Option<String>>,
}

impl Loaded {
    /// What stands in for the next version, should that not build.
    fn before_edit(&self) -> Edit {
        let (last_good, good_since) = match &self.edit {
            Some(edit) => (edit.last_good.clone(), edit.good_since),
            None => (self.core.clone(), self.since),
        };
        Edit { last_good, good_since, faults: OnceCell::new() }
    }
}

/// What every turn of a core needs, and no turn should pay for.
pub(crate) struct Derived {
    /// How the system message starts: `SOUL.md` and the index of skills.
    pub preamble: String,
    pub catalog: Arc<Catalog>,
    /// One for each skill, by which its writer is found.
    pub skill_digests: Vec<String>,
}

impl Cores {
    pub fn new(home: Home, runtime_tools: RuntimeTools) -> Self {
        let (loaded, loading, saving, derived) = Default::default();
        Self { home, runtime_tools, loaded, loading, saving, derived }
    }

    pub fn get(&self, id: &str) -> Result<Arc<Core>, Error> {
        let known = || self.loaded.lock().get(id).map(|known| (known.core.clone(), known.broken.is_none()));
        let current = || known().filter(|(core, loads)| *loads && core.is_current()).map(|(core, _)| core);
        if let Some(core) = current() {
            return Ok(core);
        }
        let _loading = self.loading.lock();
        if let Some(core) = current() {
            return Ok(core);
        }
        if let Some((last_good, _)) = known() {
            match consent::try_settle(self.home.root()) {
                Ok(true) => {}
                // Another process is part-way through changing packages.
                Ok(false) => return Ok(last_good),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        let since = SystemTime::now();
        match self.home.load_core(id) {
            Ok(core) => Ok(self.replace(Arc::new(core), since)),
            Err(faults) => self.last_good(id, faults),
        }
    }

    fn replace(&self, core: Arc<Core>, since: SystemTime) -> Arc<Core> {
        // A process that is only starting holds nobody up, and may end before a thread would.
        if self.loaded.lock().is_empty() {
            Revisions::of(&self.home).autosave(None);
        } else {
            self.save_revision();
        }
        let mut loaded = self.loaded.lock();
        let edit = loaded.get(&core.id).map(|known| Arc::new(known.before_edit()));
        if loaded.insert(core.id.clone(), Loaded { core: core.clone(), broken: None, since, edit }).is_some() {
            tracing::info!("core `{}` changed, and was loaded again", core.id);
        }
        core
    }

    fn last_good(&self, id: &str, faults: Faults) -> Result<Arc<Core>, Error> {
        let mut loaded = self.loaded.lock();
        // A core that was removed is gone, not broken.
        let Some(known) = loaded.get_mut(id).filter(|known| known.core.root.is_dir()) else {
            loaded.remove(id);
            return Err(faults.into());
        };
        let reason = faults.to_string();
        if known.broken.as_ref() != Some(&reason) {
            tracing::warn!("core `{id}` no longer loads, so its last good version goes on running:\n{reason}");
            known.broken = Some(reason);
        }
        Ok(known.core.clone())
    }

    /// Saves the agents tree beside the turns, since that waits for Git and for a backup or a package change.
    fn save_revision(&self) {
        let mut is_running = false;
        self.saving.send_modify(|saving| {
            is_running = saving.since.is_some();
            *saving = Saving { since: saving.since.or(Some(Instant::now())), again: true };
        });
        if is_running {
            return;
        }
        let (revisions, state) = (Revisions::of(&self.home), self.saving.clone());
        // Not one of tokio's blocking threads, which an exit would wait for.
        let started = std::thread::Builder::new().spawn(move || {
            while !state.send_if_modified(|saving| !std::mem::take(&mut saving.again) && saving.since.take().is_some())
            {
                revisions.autosave(None);
            }
        });
        if let Err(error) = started {
            tracing::warn!("the agents tree was not saved as a revision: {error}");
            self.saving.send_replace(Saving::default());
        }
    }

    /// The live revision's id, or `None` while the files are ahead of it because saving them is slow.
    pub async fn revision(&self) -> Option<String> {
        let since = self.saving.borrow().since;
        if let Some(since) = since {
            let mut saving = self.saving.subscribe();
            timeout_at(since + SAVE_WAIT, saving.wait_for(|saving| saving.since.is_none())).await.ok()?.ok()?;
        }
        Revisions::of(&self.home).current()
    }

    /// Why the running version of a core is not the one on disk, if it is not.
    pub fn broken(&self, id: &str) -> Option<String> {
        let loaded = self.loaded.lock();
        let known = loaded.get(id)?;
        known.broken.clone().or_else(|| known.edit.as_ref()?.faults.get()?.clone())
    }

    /// `core`, or the version before it if an edit has left code in it that does not build.
    pub async fn last_that_builds(&self, runner: &Runner, core: Arc<Core>) -> Arc<Core> {
        let is_this = |known: &Loaded| Arc::ptr_eq(&known.core, &core);
        let edit = self.loaded.lock().get(&core.id).filter(|known| is_this(known)).and_then(|known| known.edit.clone());
        let Some(edit) = edit else { return core };
        let build = async || {
            let mut faults = runner.build(&core).boxed().await.ok()?.faults;
            // A fault in a file that nobody touched must not hold back other edits, such as a grant's removal.
            let changed = |fault: &Fault| fault.path.metadata().and_then(|file| file.modified());
            faults.retain(|fault| changed(fault).is_ok_and(|time| time >= edit.good_since));
            let reason = (!faults.is_empty()).then(|| Faults(faults).to_string())?;
            tracing::warn!("core `{}` no longer builds, so its last good version goes on running:\n{reason}", core.id);
            Some(reason)
        };
        if edit.faults.get_or_init(build).await.is_some() {
            return edit.last_good.clone();
        }
        if let Some(known) = self.loaded.lock().get_mut(&core.id).filter(|known| is_this(known)) {
            known.edit = None;
        }
        core
    }

    pub fn derived(&self, core: &Arc<Core>) -> Arc<Derived> {
        let mut all = self.derived.lock();
        if let Some((_, derived)) = all.iter().find(|(of, _)| of.as_ptr() == Arc::as_ptr(core)) {
            return derived.clone();
        }
        let derived = Arc::new(Derived {
            skill_digests: core.skills.iter().map(|skill| crate::writers::digest(&skill.content)).collect(),
            preamble: preamble(core),
            catalog: Arc::new(Catalog::of(core, &self.runtime_tools)),
        });
        all.retain(|(of, _)| of.strong_count() > 0);
        all.push((Arc::downgrade(core), derived.clone()));
        derived
    }
}

fn preamble(core: &Core) -> String {
    format!("{}{}", core.soul.trim(), skill_index("Skills", &core.skills)).trim_start().to_owned()
}

/// A section of the system message, with the blank line before it. Without skills it is empty.
pub(crate) fn skill_index(title: &str, skills: &[Skill]) -> String {
    if skills.is_empty() {
        return String::new();
    }
    let mut text = format!(
        "\n\n## {title}\n\nEach line names a set of instructions that you have not read yet. \
         When one fits the task, read it with skill_view before you act.\n"
    );
    for skill in skills {
        let description = one_line(&skill.description);
        let (name, category) = (excerpt(&skill.name, LONGEST_SKILL_NAME), excerpt(&skill.category, LONGEST_SKILL_NAME));
        _ = write!(text, "\n- {name} [{category}]: {}", excerpt(&description, LONGEST_SKILL_DESCRIPTION));
    }
    text
}
