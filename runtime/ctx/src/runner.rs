//! The one way to call a slot or a tool.

use std::sync::Arc;
use std::time::Instant;

use demiurge_egress::{Egress, SecretError, Secrets};
use demiurge_grants::{Lane, Phase};
use demiurge_sandbox::{Ending, Finished, Job, Sandbox, wit};
use demiurge_surface::{Component, Config, Fault, Faults, Home, Limits};

use crate::code::{Prepared, Programs};
use crate::guest::Guest;
use crate::{Call, Host, Outcome, Role, Status, interfaces, mounts, secrets};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sandbox(#[from] demiurge_sandbox::Error),
    #[error("{0}")]
    Files(Faults),
    #[error(transparent)]
    Secret(#[from] SecretError),
}

impl From<Faults> for Error {
    fn from(faults: Faults) -> Error {
        Error::Files(faults)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Error {
        Error::Files(Faults(vec![fault]))
    }
}

/// Making one costs nothing, and a clone shares its sandbox.
#[derive(Clone)]
pub struct Runner(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub sandbox: Arc<Sandbox>,
    pub programs: Arc<Programs>,
    pub home: Home,
    pub limits: Limits,
    pub egress: Egress,
    pub secrets: Secrets,
}

impl Runner {
    pub fn new(home: &Home, config: &Config, egress: Egress, secrets: Secrets) -> Runner {
        let limits = config.limits.clone();
        let sandbox =
            Arc::new(Sandbox::new(home.cache_dir().to_owned(), limits.live_instances.get(), limits.child_depth));
        Runner(Arc::new(Shared { sandbox, programs: Arc::default(), home: home.clone(), limits, egress, secrets }))
    }

    /// The same sandbox and limits, over another home and its secrets.
    pub fn at(&self, home: &Home, secrets: Secrets) -> Runner {
        let Shared { sandbox, programs, limits, egress, .. } = &*self.0;
        let (sandbox, programs, limits, egress) = (sandbox.clone(), programs.clone(), limits.clone(), egress.clone());
        Runner(Arc::new(Shared { sandbox, programs, home: home.clone(), limits, egress, secrets }))
    }

    /// Loads the interpreter. `on_compile` is called first if it is not in the cache, which takes seconds.
    pub async fn warm(&self, on_compile: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        Ok(self.0.sandbox.warm(Box::new(on_compile)).await?)
    }

    /// The imports in the type of the component that would run.
    pub async fn imports(&self, component: &Component, role: Role) -> Result<Vec<String>, Error> {
        Ok(self.0.sandbox.imports(interfaces::of(component, role)).await?)
    }

    /// A call into the component's own kind of instance that runs none of its code: the floor under any real call.
    pub async fn ping(&self, component: &Component, role: Role) -> Result<(), Error> {
        self.0.sandbox.ping(Job { interfaces: interfaces::of(component, role), ..Job::default() }).await?;
        Ok(())
    }

    /// Runs the call in a fresh instance. Whatever goes wrong is in the outcome. Drop the future to cancel it.
    pub async fn call(&self, call: Call<'_>, host: Arc<dyn Host>) -> Outcome {
        let started = Instant::now();
        let failed =
            |error: Error| (Finished { ending: Ending::Raised(error.to_string()), printed: String::new() }, None);
        let (finished, guest) =
            self.run(&call, host).await.map_or_else(failed, |(finished, guest)| (finished, Some(guest)));
        for line in finished.printed.lines() {
            tracing::info!(target: "guest", "{}: {line}", call.component.path);
        }
        let (status, error, returned) = match finished.ending {
            Ending::Done(returned) => match returned.as_deref().map(serde_json::from_str).transpose() {
                Ok(returned) => (Status::Ok, None, returned),
                Err(error) => {
                    (Status::Failed, Some(format!("ValueError: the tool's result is not JSON: {error}")), None)
                }
            },
            Ending::Raised(error) => (Status::Failed, Some(error), None),
            Ending::Timeout(error) => (Status::Timeout, Some(error), None),
            Ending::OutOfMemory(error) => (Status::OutOfMemory, Some(error), None),
        };
        let mut unseen_denials = guest.map(|guest| guest.denials()).unwrap_or_default();
        unseen_denials.retain(|denial| !error.as_ref().is_some_and(|error| error.contains(denial)));
        Outcome { status, error, returned, printed: finished.printed, unseen_denials, elapsed: started.elapsed() }
    }

    async fn run(&self, call: &Call<'_>, host: Arc<dyn Host>) -> Result<(Finished, Arc<Guest>), Error> {
        let shared = &self.0;
        let prepared = shared.programs.of(&shared.sandbox, call.core, call.component).await?;
        let given = secrets::give(&shared.secrets, call.core, call.component, &prepared)?;
        let guest = Guest::new(shared.clone(), call, prepared.clone(), given.lent, Some(host));
        given.bound.into_iter().for_each(|grant| guest.used_named(grant));

        let mut job = self.job(call, &prepared, guest.clone());
        job.interfaces = interfaces::of(call.component, call.role);
        job.environment.extend(given.environment);
        job.mounts.extend(given.configs);
        let role = match call.role {
            Role::Slot(Phase::Bootstrap, _) => wit::types::Role::Bootstrap,
            Role::Slot(Phase::Input, Lane::Serial) => wit::types::Role::Input,
            Role::Slot(Phase::Input, Lane::Parallel) => wit::types::Role::ParallelInput,
            Role::Slot(Phase::Output, Lane::Serial) => wit::types::Role::Output,
            Role::Slot(Phase::Output, Lane::Parallel) => wit::types::Role::ParallelOutput,
            Role::Tool => wit::types::Role::Tool,
        };
        let arguments =
            (call.role == Role::Tool).then(|| call.arguments.map_or_else(|| "{}".into(), ToString::to_string));
        let running = shared.sandbox.run(job, prepared.program.clone(), role, call.component.path.clone(), arguments);
        Ok((running.await?, guest))
    }

    /// A job with the component's code, folders and limits, and as yet no interface or secret.
    pub(crate) fn job(&self, call: &Call<'_>, prepared: &Prepared, guest: Arc<Guest>) -> Job {
        let Shared { home, limits, .. } = &*self.0;
        let mut mounts = mounts::of(home, call.core, call.component, call.scene);
        mounts.extend_from_slice(&prepared.mounts);
        Job {
            mounts,
            environment: vec![("HOME".into(), "/home/guest".into()), ("USER".into(), "guest".into())],
            limits: demiurge_sandbox::Limits {
                time: call.component.timeout(limits),
                memory: limits.call_memory.bytes(),
                output: limits.call_output.bytes(),
                writes: limits.call_writes.bytes() as u64,
            },
            depth: call.scene.depth,
            ctx: Some(guest),
            ..Job::default()
        }
    }
}
