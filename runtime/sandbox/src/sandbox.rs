//! The one way to run Python: a job, in a fresh instance of the component for its interfaces.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use wasmtime::Store;

use crate::admission::{Admission, Instances, run_fairly};
use crate::cache::{Cache, key};
use crate::ending::Ended;
use crate::environment::{self, Environments, Image};
use crate::instance::Instance;
use crate::interpreter::Interpreter;
use crate::pool::Pool;
use crate::snapshot::Derived;
use crate::state::State;
use crate::ticker::Ticking;
use crate::wit::exports::demiurge::ctx::entry;
use crate::wit::types::Role;
use crate::{
    Code, Ending, Interfaces, Job, LeftOut, Program, Progress, ShowProgress, SyntaxFault, Warming, embedded, wit,
};

/// A guest that is blocked in a WASI call sees no tick, so it is dropped this long after its time is up. That is longer
/// than a round of many busy guests, each of which would rather be stopped by its tick and report its line.
pub(crate) const OVERRUN: Duration = Duration::from_secs(2);

/// The sandbox itself could not be set up. What a guest does is never this.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the sandbox could not start: {0}")]
    Start(String),
    /// Nothing can run with these libraries.
    #[error("{0}")]
    Libraries(String),
}

impl From<wasmtime::Error> for Error {
    fn from(error: wasmtime::Error) -> Error {
        Error::Start(format!("{error:#}"))
    }
}

pub struct Finished {
    pub ending: Ending,
    pub printed: String,
}

/// Making one costs nothing; the interpreter is loaded when it is first needed.
///
/// Its parts and its futures are behind `dyn`. Otherwise the compiler would go through all of wasmtime's types to prove
/// each future above this crate `Send`, which takes it minutes.
pub struct Sandbox(Box<dyn Deref<Target = Arc<Parts>> + Send + Sync>);

pub(crate) struct Parts {
    pub cache: Cache,
    pub environments: Environments,
    admission: Admission,
    interpreter: OnceCell<Arc<Interpreter>>,
}

type Pending<'a, T> = BoxFuture<'a, Result<T, Error>>;

impl Sandbox {
    /// `cache` must be outside every mount. At most `instances` calls run at once, in turns nested `deepest` deep,
    /// and all guests together have `memory` bytes.
    pub fn new(cache: PathBuf, instances: usize, deepest: usize, memory: usize, warming: Warming) -> Sandbox {
        Sandbox(Box::new(Box::new(Arc::new(Parts {
            cache: Cache::new(cache),
            environments: Environments::new(warming),
            admission: Admission::new(instances.min(10_000), deepest, memory),
            interpreter: OnceCell::new(),
        }))))
    }

    pub fn instances(&self) -> Instances {
        self.0.admission.instances()
    }

    /// Sets how the wait is shown when a call finds that the snapshot of its libraries has to be made.
    pub fn show_progress(&self, show: ShowProgress) {
        self.0.environments.show.get_or_init(|| show);
    }

    /// Links, compiles and imports the libraries in `folder`, ahead of the calls that will mount it, and says which it could
    /// not import. This runs their code, in an instance with no grants. The folder may then be renamed, but not moved.
    pub fn prepare_libraries<'a>(&'a self, folder: &'a Path, progress: Progress<'a>) -> Pending<'a, Vec<LeftOut>> {
        Box::pin(self.0.prepare(folder, progress))
    }

    /// Does now what the first call that mounts `folder` would wait for.
    pub fn load_libraries<'a>(&'a self, folder: &'a Path) -> BoxFuture<'a, ()> {
        Box::pin(self.0.environment(folder).map(drop))
    }

    /// Puts in the snapshots now what calls have had to import. Otherwise that is done a while later, beside other calls.
    pub fn update_snapshots(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.0.catch_up())
    }

    /// Removes from the cache what was made for libraries that are no longer installed.
    pub fn prune_snapshots(&self) {
        environment::prune(&self.0.cache);
    }

    /// Loads the interpreter. `on_compile` is called first if it is not in the cache, which takes seconds.
    pub fn warm(&self, on_compile: Box<dyn FnOnce() + Send>) -> Pending<'_, ()> {
        Box::pin(async move { self.0.interpreter(on_compile).await.map(drop) })
    }

    /// Starts to load the interpreter beside the caller's other work, if it is in the cache. If that fails, the first
    /// call tries again and reports why.
    pub fn preload(&self) {
        let (Ok(threads), parts) = (Handle::try_current(), Arc::clone(&self.0)) else { return };
        threads.spawn(async move {
            let (cache, instances) = (parts.cache.clone(), parts.admission.total());
            let load = || blocking(move || Interpreter::load_cached(cache, instances).map(Arc::new));
            _ = parts.interpreter.get_or_try_init(load).await;
        });
    }

    /// The imports in the type of the component for these interfaces.
    pub fn imports(&self, interfaces: Interfaces) -> Pending<'_, Vec<String>> {
        Box::pin(async move {
            let interpreter = self.0.interpreter(|| ()).await?;
            let component = component(interpreter, &interpreter.pool(), interfaces).await?;
            Ok(Interpreter::imports(&component))
        })
    }

    /// Machine code for [`crate::use_shipped_code`]: the interpreter's, and that of each component that was used so far.
    pub fn portable_code(&self) -> Pending<'_, Vec<u8>> {
        Box::pin(async move {
            let interpreter = self.0.interpreter(|| ()).await?.clone();
            // The one that compiles authored files, which a warm cache would not have needed.
            component(&interpreter, &interpreter.pool(), Interfaces::default()).await?;
            blocking(move || interpreter.portable_code()).await
        })
    }

    /// Runs a slot, or with `arguments` a tool.
    pub fn run(
        &self,
        job: Job,
        program: Arc<Program>,
        role: Role,
        slot_path: String,
        arguments: Option<String>,
    ) -> Pending<'_, Finished> {
        Box::pin(self.0.call(job, Some(program.clone()), move |guest, store| {
            async move { guest.call_run(store, role, &slot_path, &program.entrypoint, arguments.as_ref()).await }
                .boxed()
        }))
    }

    /// Imports the entrypoint, and confirms that it takes this many arguments.
    pub fn check(&self, job: Job, program: Arc<Program>, arguments: u8) -> Pending<'_, Finished> {
        Box::pin(self.0.call(job, Some(program.clone()), move |guest, store| {
            async move { guest.call_check(store, &program.entrypoint, arguments).await }.boxed()
        }))
    }

    /// A call that does nothing, to measure the floor under the others.
    pub fn ping(&self, job: Job) -> Pending<'_, Finished> {
        Box::pin(self.0.call(job, None, |guest, store| {
            guest.call_ping(store).map(|done| done.map(|()| wit::types::Ending::Done(None))).boxed()
        }))
    }

    /// Compiles the file that the guest sees at `path`, or takes it from the cache.
    ///
    /// Each file has an instance of its own with no grants, so one author's source cannot touch another's bytecode.
    pub fn compile<'a>(&'a self, path: &'a str, source: Vec<u8>) -> Pending<'a, Code> {
        Box::pin(self.0.compile(path, source))
    }
}

impl Parts {
    async fn compile(self: &Arc<Self>, path: &str, source: Vec<u8>) -> Result<Code, Error> {
        let key = key("pyc", &[embedded::GUEST_ID.as_bytes(), path.as_bytes(), &source]);
        if let Some(bytes) = self.cache.read(&key) {
            return Ok(Code { bytes, fault: None });
        }
        let (sender, mut receiver) = tokio::sync::oneshot::channel();
        let (path, text) = (path.to_owned(), source.clone());
        let finished = self.call(Job::default(), None, move |guest, store| {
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

    pub async fn interpreter(&self, on_compile: impl FnOnce() + Send + 'static) -> Result<&Arc<Interpreter>, Error> {
        let load = || {
            let (cache, instances) = (self.cache.clone(), self.admission.total());
            blocking(move || Interpreter::load(cache, instances, on_compile).map(Arc::new))
        };
        self.interpreter.get_or_try_init(load).await
    }

    /// Waits for a place. The pool stays, and its guests can be interrupted, for as long as the [`Ticking`] is held.
    pub async fn instantiate(
        &self,
        job: Job,
        program: Option<Arc<Program>>,
        image: Option<&Image>,
    ) -> Result<(Instance, Ticking), Error> {
        let interpreter = self.interpreter(|| ()).await?;
        let ticking = interpreter.ticker.during_call();
        let pool = interpreter.pool();
        let component = component(interpreter, &pool, job.interfaces.clone()).await?;
        let place = self.admission.enter(&job.interfaces, job.depth, program.as_deref()).await?;
        let linked = pool.link(&component, image)?;
        let state = State::new(job, program, image, &self.admission.memory);
        Ok((Instance::new(&linked, state, place).await?, ticking))
    }

    async fn call<F>(self: &Arc<Self>, job: Job, program: Option<Arc<Program>>, export: F) -> Result<Finished, Error>
    where
        F: for<'a> FnOnce(
            &'a entry::Guest,
            &'a mut Store<State>,
        ) -> BoxFuture<'a, wasmtime::Result<wit::types::Ending>>,
        F: Send + 'static,
    {
        let (interfaces, ctx) = (job.interfaces.clone(), job.ctx.clone());
        let ended = Ended { limits: job.limits, interfaces: &interfaces, ctx: ctx.as_deref() };
        let environment = match job.libraries() {
            Some(folder) => self.environment(folder).await,
            None => None,
        };
        let image = match &environment {
            Some(environment) => environment.image(self, &job.environment).await?,
            None => None,
        };
        let (mut instance, _ticking) = self.instantiate(job, program, image.as_deref()).await?;
        let (place, libraries) = (instance.place.clone(), image.map_or(0, |image| image.extra));
        let State { is_busy, clock, printed, .. } = instance.store.data();
        let (is_busy, clock, printed) = (is_busy.clone(), clock.clone(), printed.clone());
        let call = async move {
            let outcome = instance.call(export).await;
            (instance, outcome)
        };
        let (mut instance, outcome) = tokio::select! {
            biased;
            called = run_fairly(call.boxed(), &is_busy) => called?,
            never = self.admission.free_when(&place, libraries, || clock.is_idle() || !is_busy.load(Ordering::Relaxed)) => match never {},
            () = clock.runs_out().then(|()| tokio::time::sleep(OVERRUN)) => {
                return Ok(Finished { ending: ended.by_overrun(), printed: printed.text() });
            }
        };

        if let Some((environment, imported)) = environment.zip(instance.store.data_mut().imported.take()) {
            environment.note_imports(self, imported);
        }
        let ending = outcome.map_or_else(
            |trap| ended.by_trap(&instance.store, &trap),
            |ending| ended.by_guest(&instance.store, ending),
        );
        Ok(Finished { ending, printed: printed.text() })
    }
}

async fn component(
    interpreter: &Arc<Interpreter>,
    pool: &Arc<Pool>,
    interfaces: Interfaces,
) -> Result<Arc<Derived>, Error> {
    let cell = pool.components.lock().entry(interfaces.clone()).or_default().clone();
    let derive = || {
        let (interpreter, pool) = (interpreter.clone(), pool.clone());
        blocking(move || interpreter.derive(&pool, interfaces).map(Arc::new))
    };
    cell.get_or_try_init(derive).await.cloned()
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> wasmtime::Result<T> + Send + 'static,
) -> Result<T, Error> {
    Ok(spawn_blocking(work).await.map_err(|error| Error::Start(error.to_string()))??)
}
