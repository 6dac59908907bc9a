//! A folder of installed libraries, and the snapshot in which they are already imported.
//!
//! A job names its environment by mounting it. All that is made for one is kept in the cache under a hash of its files, so
//! equal environments share it, and the code of a library can only ever touch the snapshot of a folder that holds it.

pub(crate) mod compiler;
mod contents;
mod image;
mod native;
mod record;
mod warming;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use demiurge_linker::memory_module;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::contents::{Contents, Stamp, is_within};
pub(crate) use self::image::{Image, Native};
use self::record::Made;
pub(crate) use self::record::prune;
use crate::cache::key;
use crate::compiled::compatibility;
use crate::embedded::GUEST_ID;
use crate::sandbox::{Parts, blocking};
use crate::{Error, Limits};

/// Where the guest sees its libraries.
pub const SITE_PACKAGES: &str = "/site-packages";
const MOST_SEEN: usize = 20_000;
/// How long calls have to import more, before the first snapshot is replaced. It doubles each time.
const GATHERING: Duration = Duration::from_secs(2);
/// How a snapshot is made, so that a build which does it differently never takes another's from the cache.
const RECIPE: &str = concat!(env!("CARGO_PKG_VERSION"), include_str!("warming.rs"));

/// Is told of each step that takes seconds.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);
/// Shows a step until what it returns is dropped.
pub type ShowProgress = Box<dyn Fn(&str) -> Box<dyn Send> + Send + Sync>;

/// How libraries are imported for a snapshot.
#[derive(Clone, Debug, Default)]
pub struct Warming {
    /// The time is for each import.
    pub limits: Limits,
    /// Those that every call has.
    pub variables: Vec<(String, String)>,
    /// The distributions and modules that no snapshot holds.
    pub excluded: Vec<String>,
}

/// A module that could not be put in the snapshot, so that each call imports it for itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub module: String,
    pub cause: String,
}

type Opened = Arc<OnceCell<Option<Arc<Environment>>>>;

/// Those that this process has run calls in.
#[derive(Default)]
pub(crate) struct Environments {
    pub warming: Warming,
    pub show: OnceLock<ShowProgress>,
    opened: Mutex<HashMap<Stamp, (PathBuf, Opened)>>,
}

pub(crate) struct Environment {
    contents: Contents,
    excluded: Vec<String>,
    /// The interpreter with the native modules, before any of their code has run.
    linked: Option<Arc<Image>>,
    /// The modules that calls have had to import.
    seen: Mutex<BTreeSet<String>>,
    warmed: Mutex<Arc<Warmed>>,
    /// For the calls that cannot use `warmed`.
    bare: OnceCell<Warmed>,
    making: tokio::sync::Mutex<()>,
    is_due: AtomicBool,
    times_made: AtomicU32,
}

#[derive(Default)]
struct Warmed {
    /// None where the interpreter's own snapshot serves as well.
    image: Option<Arc<Image>>,
    made: Made,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Holding {
    Libraries,
    /// The native modules are ready to be imported, and nothing has been.
    Nothing,
}

impl Environments {
    pub fn new(warming: Warming) -> Environments {
        Environments { warming, ..Environments::default() }
    }
}

impl Parts {
    /// None if the folder holds no library, or if its calls have to do without a snapshot.
    pub async fn environment(&self, folder: &Path) -> Option<Arc<Environment>> {
        let stamp = Stamp::of(folder)?;
        let cell = {
            let mut opened = self.environments.opened.lock();
            if !opened.contains_key(&stamp) {
                opened.retain(|stamp, (folder, _)| Stamp::of(folder).as_ref() == Some(stamp));
                opened.insert(stamp, (folder.canonicalize().ok()?, Opened::default()));
            }
            opened.get(&stamp)?.1.clone()
        };
        let open = || async {
            Environment::open(self, folder, &self.shown_progress()).await.unwrap_or_else(|error| {
                let folder = folder.display();
                tracing::warn!("the libraries in {folder} have no snapshot and no native modules: {error}");
                None
            })
        };
        cell.get_or_init(open).await.clone()
    }

    /// Makes all that calls in this folder will need, whatever its name is by then.
    pub async fn prepare(&self, folder: &Path, progress: Progress<'_>) -> Result<Vec<LeftOut>, Error> {
        let Some(environment) = Environment::open(self, folder, progress).await? else { return Ok(Vec::new()) };
        let warmed = environment.warmed.lock().clone();
        let libraries = warmed.made.left_out.iter().filter(|(module, _)| !module.contains('.'));
        Ok(libraries.map(|(module, cause)| LeftOut { module: module.clone(), cause: cause.clone() }).collect())
    }

    /// Puts in the snapshots now what the calls so far have imported.
    pub async fn catch_up(&self) {
        let opened: Vec<_> =
            self.environments.opened.lock().values().filter_map(|(_, cell)| cell.get()?.clone()).collect();
        for environment in opened {
            environment.catch_up(self, &self.shown_progress()).await;
        }
    }

    fn shown_progress(&self) -> impl Fn(&str) + Send + Sync + '_ {
        let shown = Mutex::new(None);
        move |step: &str| {
            tracing::info!("{step}");
            let mut shown = shown.lock();
            drop(shown.take());
            *shown = self.environments.show.get().map(|show| show(step));
        }
    }
}

impl Environment {
    /// Boxed, so that the future of an ordinary call does not carry it.
    fn open<'a>(
        parts: &'a Parts,
        folder: &'a Path,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<Option<Arc<Environment>>, Error>> {
        async move {
            let (cache, folder) = (parts.cache.clone(), folder.to_owned());
            let contents = blocking(move || Ok(Contents::read(&cache, &folder)?)).await?;
            if contents.is_empty() {
                return Ok(None);
            }
            let environment = Environment {
                excluded: contents.modules_named(&parts.environments.warming.excluded),
                linked: native::link(parts, &contents, progress).await?,
                contents,
                seen: Mutex::default(),
                warmed: Mutex::default(),
                bare: OnceCell::new(),
                making: Default::default(),
                is_due: AtomicBool::new(false),
                times_made: AtomicU32::new(0),
            };
            let warmed = match environment.snapshot(parts, Holding::Libraries, progress).await {
                // Only native modules need a snapshot to work at all.
                Err(Error::Libraries(cause)) if environment.linked.is_none() => {
                    tracing::warn!("the libraries have no snapshot, so each call imports them: {cause}");
                    return Ok(None);
                }
                warmed => warmed?,
            };
            *environment.warmed.lock() = Arc::new(warmed);
            Ok(Some(Arc::new(environment)))
        }
        .boxed()
    }

    /// The memory that the job starts from. A call that has a variable which a library looked for while it was imported
    /// does its own importing, so that the library finds it.
    pub async fn image(&self, parts: &Parts, variables: &[(String, String)]) -> Result<Option<Arc<Image>>, Error> {
        let warmed = self.warmed.lock().clone();
        let (usual, read) = (&parts.environments.warming.variables, &warmed.made.variables);
        if variables.iter().all(|one| usual.contains(one) || !read.contains(&one.0)) {
            return Ok(warmed.image.clone());
        }
        let bare = || async { self.snapshot(parts, Holding::Nothing, &parts.shown_progress()).await }.boxed();
        Ok(self.bare.get_or_try_init(bare).await?.image.clone())
    }

    /// Notes what a call had to import. Calls go on from the snapshot that they have until the next one is ready.
    pub fn note_imports(self: &Arc<Self>, parts: &Arc<Parts>, mut modules: Vec<String>) {
        {
            let mut seen = self.seen.lock();
            modules.retain(|module| {
                seen.len() < MOST_SEEN
                    && !seen.contains(module)
                    && self.contents.can_hold(module)
                    && !self.excluded.iter().any(|excluded| is_within(module, excluded))
                    && seen.insert(module.clone())
            });
        }
        if modules.is_empty() {
            return;
        }
        // At once, since a command may exit as soon as its call has ended.
        record::update(&parts.cache, &self.contents, |record| record.seen.extend(modules));
        if self.is_due.swap(true, Ordering::SeqCst) {
            return;
        }
        let delay = GATHERING * (1 << self.times_made.fetch_add(1, Ordering::Relaxed).min(8));
        let (environment, parts) = (Arc::downgrade(self), Arc::downgrade(parts));
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            let Some((environment, parts)) = environment.upgrade().zip(parts.upgrade()) else { return };
            environment.is_due.store(false, Ordering::SeqCst);
            environment.catch_up(&parts, &|step: &str| tracing::info!("{step}")).await;
        });
    }

    async fn catch_up(&self, parts: &Parts, progress: Progress<'_>) {
        let _only_one = self.making.lock().await;
        let held = self.warmed.lock().made.seen;
        if held < self.seen.lock().len() {
            match self.snapshot(parts, Holding::Libraries, progress).await {
                Ok(warmed) => *self.warmed.lock() = Arc::new(warmed),
                Err(error) => tracing::info!("the snapshot of the libraries stays as it is: {error}"),
            }
        }
    }

    /// From the cache if it is there and lacks nothing that has been seen, and otherwise made now.
    async fn snapshot(&self, parts: &Parts, holding: Holding, progress: Progress<'_>) -> Result<Warmed, Error> {
        let native = self.linked.as_ref().and_then(|linked| linked.native.clone());
        if holding == Holding::Nothing && native.is_none() {
            return Ok(Warmed::default());
        }
        let interpreter = parts.interpreter(|| ()).await?;
        let Warming { limits, variables, .. } = &parts.environments.warming;
        let settings = format!("{holding:?} {limits:?} {variables:?} {:?}", self.excluded);
        let machine = compatibility(&interpreter.pool().engine);
        let variant = key("variant", &[GUEST_ID.as_bytes(), RECIPE.as_bytes(), &machine, settings.as_bytes()]);
        let mut record = record::update(&parts.cache, &self.contents, |record| record.note_use(&variant));
        let seen = {
            let mut seen = self.seen.lock();
            seen.append(&mut record.seen);
            if holding == Holding::Libraries { seen.clone() } else { BTreeSet::new() }
        };
        let last = record.made.remove(&variant);
        if let Some(made) = last.clone().filter(|made| made.seen >= seen.len()) {
            let (cache, interpreter, native) = (parts.cache.clone(), interpreter.clone(), native.clone());
            let memory = made.memory.clone();
            if let Some(image) = blocking(move || Image::warmed(&interpreter, &cache, &memory, None, native)).await? {
                return Ok(Warmed { image: Some(image), made });
            }
        }

        progress("Importing the libraries once, in the sandbox, so that calls need not");
        let mut modules = if holding == Holding::Libraries { self.contents.libraries() } else { BTreeSet::new() };
        modules.extend(seen.iter().cloned());
        let mut left_out = last.map(|last| last.left_out).unwrap_or_default();
        let stage = warming::Stage { parts, folder: &self.contents.folder, start: self.linked.as_ref() };
        let captured = stage.warm(&modules, &self.excluded, &mut left_out).await?;
        if Stamp::of(&self.contents.folder) != Some(self.contents.stamp) {
            return Err(Error::Libraries("the libraries were changed while they were being imported".into()));
        }

        let warming::Captured { memory, immortal, variables } = captured;
        let (memory, module) = blocking(move || {
            // The list is the guest's word. Without it the snapshot works as well, and a call writes to more pages.
            let module = memory_module(memory.clone(), &immortal)
                .inspect_err(|error| tracing::info!("the objects of a snapshot stay mortal: {error}"))
                .or_else(|_| memory_module(memory, &[]))?;
            Ok((key(record::SNAPSHOT, &[&module, &machine]), module))
        })
        .await?;
        let entries = native.as_ref().map(|native| native.entries.clone()).unwrap_or_default();
        let made = Made { memory, native: entries, seen: seen.len(), left_out, variables, used: record::today() };
        // The record comes first, so that no other process takes the new entry for an unused one.
        record::update(&parts.cache, &self.contents, |record| {
            record.seen.extend(seen);
            record.made.insert(variant, made.clone());
        });
        let (cache, interpreter, memory) = (parts.cache.clone(), interpreter.clone(), made.memory.clone());
        let image =
            blocking(move || Image::warmed(&interpreter, &cache, &memory, Some(module.as_slice()), native)).await?;
        prune(&parts.cache);
        Ok(Warmed { image, made })
    }
}
