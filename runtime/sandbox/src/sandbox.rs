//! The one way to run Python: a job, in a fresh instance of the component for its interfaces.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use wasmtime::Store;

use crate::admission::{Admission, run_fairly};
use crate::cache::{Cache, key};
use crate::ending::Ended;
use crate::instance::Variant;
use crate::interpreter::Interpreter;
use crate::state::State;
use crate::wit::exports::demiurge::ctx::entry;
use crate::wit::types::Role;
use crate::{Code, Ending, Interfaces, Job, Program, SyntaxFault, embedded, wit};

/// The sandbox itself could not be set up. What a guest does is never this.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the sandbox could not start: {0}")]
pub struct Error(String);

impl From<wasmtime::Error> for Error {
    fn from(error: wasmtime::Error) -> Error {
        Error(format!("{error:#}"))
    }
}

pub struct Finished {
    pub ending: Ending,
    pub printed: String,
}

/// Making one costs nothing; the interpreter is loaded when it is first needed.
pub struct Sandbox {
    cache: Cache,
    admission: Arc<Admission>,
    interpreter: OnceCell<Arc<Interpreter>>,
    variants: Mutex<HashMap<Interfaces, Arc<OnceCell<Arc<Variant>>>>>,
    keeps_spares: AtomicBool,
}

impl Sandbox {
    /// `cache` must be outside every mount. At most `instances` calls run at once, in turns nested `deepest` deep.
    pub fn new(cache: PathBuf, instances: usize, deepest: usize) -> Sandbox {
        Sandbox {
            cache: Cache::new(cache),
            admission: Arc::new(Admission::new(instances.min(10_000), deepest)),
            interpreter: OnceCell::new(),
            variants: Mutex::default(),
            keeps_spares: AtomicBool::new(false),
        }
    }

    /// From now on, throws instances away and makes the next ones in the background. Each still serves one call.
    pub fn keep_spares(&self) {
        self.keeps_spares.store(true, Ordering::Relaxed);
    }

    /// Loads the interpreter. `on_compile` is called first if it is not in the cache, which takes seconds.
    pub async fn warm(&self, on_compile: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        self.interpreter(on_compile).await.map(drop)
    }

    /// The imports in the type of the component for these interfaces.
    pub async fn imports(&self, interfaces: Interfaces) -> Result<Vec<String>, Error> {
        let variant = self.variant(interfaces).await?;
        Ok(self.interpreter(|| ()).await?.imports(&variant.pre))
    }

    /// Runs a slot, or with `arguments` a tool.
    pub async fn run(
        &self,
        job: Job,
        program: Arc<Program>,
        role: Role,
        slot_path: String,
        arguments: Option<String>,
    ) -> Result<Finished, Error> {
        self.call(job, move |guest, store| {
            store.data_mut().program = Some(program.clone());
            async move { guest.call_run(store, role, &slot_path, &program.entrypoint, arguments.as_ref()).await }
                .boxed()
        })
        .await
    }

    /// Imports the entrypoint, and confirms that it takes this many arguments.
    pub async fn check(&self, job: Job, program: Arc<Program>, arguments: u8) -> Result<Finished, Error> {
        self.call(job, move |guest, store| {
            store.data_mut().program = Some(program.clone());
            async move { guest.call_check(store, &program.entrypoint, arguments).await }.boxed()
        })
        .await
    }

    /// A call that does nothing, to measure the floor under the others.
    pub async fn ping(&self, job: Job) -> Result<Finished, Error> {
        self.call(job, |guest, store| {
            guest.call_ping(store).map(|done| done.map(|()| wit::types::Ending::Done(None))).boxed()
        })
        .await
    }

    /// Compiles the file that the guest sees at `path`, or takes it from the cache.
    ///
    /// Each file has an instance of its own with no grants, so one author's source cannot touch another's bytecode.
    pub async fn compile(&self, path: &str, source: Vec<u8>) -> Result<Code, Error> {
        let key = key("pyc", &[embedded::GUEST_ID.as_bytes(), path.as_bytes(), &source]);
        if let Some(bytes) = self.cache.read(&key) {
            return Ok(Code { bytes, fault: None });
        }
        let (sender, mut receiver) = tokio::sync::oneshot::channel();
        let (path, text) = (path.to_owned(), source.clone());
        let finished = self.call(Job::default(), move |guest, store| {
            async move {
                let _ = sender.send(guest.call_compile(store, &path, &text).await?);
                Ok(wit::types::Ending::Done(None))
            }
            .boxed()
        });
        let (line, message) = match (finished.await?.ending, receiver.try_recv()) {
            (_, Ok(Ok(bytes))) => {
                self.cache.write(&key, &bytes);
                return Ok(Code { bytes, fault: None });
            }
            (_, Ok(Err(fault))) => fault,
            (Ending::Raised(cause) | Ending::Timeout(cause) | Ending::OutOfMemory(cause), _) => (0, cause),
            (Ending::Done(_), Err(error)) => (0, error.to_string()),
        };
        Ok(Code { bytes: source, fault: Some(SyntaxFault { line: Some(line).filter(|line| *line > 0), message }) })
    }

    async fn interpreter(&self, on_compile: impl FnOnce() + Send + 'static) -> Result<&Arc<Interpreter>, Error> {
        let load = || {
            let (cache, instances) = (self.cache.clone(), self.admission.total());
            blocking(move || Interpreter::load(cache, instances, on_compile).map(Arc::new))
        };
        self.interpreter.get_or_try_init(load).await
    }

    async fn variant(&self, interfaces: Interfaces) -> Result<Arc<Variant>, Error> {
        let cell = self.variants.lock().entry(interfaces).or_default().clone();
        let derive = || async {
            let interpreter = self.interpreter(|| ()).await?.clone();
            blocking(move || interpreter.derive(interfaces).map(Variant::new)).await
        };
        cell.get_or_try_init(derive).await.cloned()
    }

    async fn call<F>(&self, job: Job, export: F) -> Result<Finished, Error>
    where
        F: for<'a> FnOnce(
            &'a entry::Guest,
            &'a mut Store<State>,
        ) -> BoxFuture<'a, wasmtime::Result<wit::types::Ending>>,
        F: Send + 'static,
    {
        let (limits, interfaces) = (job.limits, job.interfaces);
        let variant = self.variant(interfaces).await?;
        let place = self.admission.enter(interfaces, job.depth).await?;
        let _ticking = self.interpreter(|| ()).await?.ticker.during_call();
        // The place is given up only after the instance is, whenever this future is dropped.
        let mut placed = (variant.instance(job).await?, place);
        let is_busy = placed.0.store.data().is_busy.clone();
        let call = async move {
            let outcome = placed.0.call(export).await;
            (placed, outcome)
        };
        let (mut placed, outcome) = run_fairly(call.boxed(), &is_busy).await?;

        let store = &mut placed.0.store;
        let ctx = store.data_mut().release();
        let ended = Ended { limits, interfaces, ctx: ctx.as_deref() };
        let ending = outcome.map_or_else(|trap| ended.by_trap(store, &trap), |ending| ended.by_guest(ending));
        let printed = store.data().printed.text();
        if self.keeps_spares.load(Ordering::Relaxed) {
            let admission = self.admission.clone();
            tokio::spawn(async move {
                drop(placed);
                if let Some(place) = admission.place_for_spare() {
                    variant.add_spare(place).await;
                }
            });
        }
        Ok(Finished { ending, printed })
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> wasmtime::Result<T> + Send + 'static) -> Result<T, Error> {
    Ok(spawn_blocking(work).await.map_err(|error| Error(error.to_string()))??)
}
