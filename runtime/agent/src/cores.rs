//! The cores that a process has loaded, and what is worked out once for each.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use demiurge_ctx::Runner;
use demiurge_revisions::Revisions;
use demiurge_surface::{Core, Fault, Faults, Home, consent};
use demiurge_tools::text::excerpt;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::Error;
use crate::gate::Catalog;

const LONGEST_SKILL_DESCRIPTION: usize = 1024;

#[derive(Default)]
pub(crate) struct Cores {
    loaded: Mutex<HashMap<String, Loaded>>,
    derived: Mutex<Vec<(Weak<Core>, Arc<Derived>)>>,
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
}

impl Cores {
    pub fn get(&self, home: &Home, id: &str) -> Result<Arc<Core>, Error> {
        let mut loaded = self.loaded.lock();
        if let Some(known) = loaded.get(id).filter(|known| known.broken.is_none() && known.core.is_current()) {
            return Ok(known.core.clone());
        }
        if loaded.contains_key(id)
            && let Err(error) = consent::settle(home.root())
        {
            tracing::warn!("{error}");
        }
        let since = SystemTime::now();
        match home.load_core(id) {
            Ok(core) => {
                Revisions::of(home).autosave(None);
                let core = Arc::new(core);
                let edit = loaded.get(id).map(|known| Arc::new(known.before_edit()));
                if loaded.insert(id.to_owned(), Loaded { core: core.clone(), broken: None, since, edit }).is_some() {
                    tracing::info!("core `{id}` changed, and was loaded again");
                }
                Ok(core)
            }
            Err(faults) => {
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
        }
    }

    /// Why the running version of a core is not the one on disk, if it is not.
    pub fn broken(&self, id: &str) -> Option<String> {
        let loaded = self.loaded.lock();
        let known = loaded.get(id)?;
        known.broken.clone().or_else(|| known.edit.as_ref()?.faults.get()?.clone())
    }

    /// `core`, or the version before it if an edit has left code in it that does not build.
    pub async fn sound(&self, runner: &Runner, core: Arc<Core>) -> Arc<Core> {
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
        let derived = Arc::new(Derived { preamble: preamble(core), catalog: Arc::new(Catalog::of(core)) });
        all.retain(|(of, _)| of.strong_count() > 0);
        all.push((Arc::downgrade(core), derived.clone()));
        derived
    }
}

fn preamble(core: &Core) -> String {
    let mut text = core.soul.trim().to_owned();
    if !core.skills.is_empty() {
        text.push_str(
            "\n\n## Skills\n\nEach line names a set of instructions that you have not read yet. \
             When one fits the task, read it with skill_view before you act.\n",
        );
    }
    for skill in &core.skills {
        let description = skill.description.split_whitespace().collect::<Vec<_>>().join(" ");
        _ = write!(
            text,
            "\n- {} [{}]: {}",
            skill.name,
            skill.category,
            excerpt(&description, LONGEST_SKILL_DESCRIPTION)
        );
    }
    text.trim_start().to_owned()
}
