//! The one way to call a slot or a tool.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_egress::{Egress, Secrets};
use demiurge_grants::Role;
use demiurge_sandbox::{Ending, Finished, Instances, Job, Sandbox, ShowProgress, Warming};
use demiurge_surface::policy::capped;
use demiurge_surface::rules::Rulebook;
use demiurge_surface::{Component, Config, Home, Limits, ToolResult};

use crate::call::{Call, MOST_NESTED, Outcome, Status};
use crate::clients::{self, Host};
use crate::code::Prepared;
use crate::error::Error;
use crate::guest::{Auditor, Guest, Services};
use crate::view::Served;
use crate::{mounts, secrets};

/// Making one costs nothing, and a clone shares its sandbox.
#[derive(Clone)]
pub struct Runner(pub(crate) Arc<Services>);

impl Runner {
    pub fn new(home: &Home, config: &Config, egress: Egress, secrets: Secrets) -> Runner {
        let limits = config.limits.clone();
        let sandbox = Arc::new(Sandbox::new(
            home.cache_dir().to_owned(),
            limits.live_instances.get(),
            limits.child_depth + MOST_NESTED - 1,
            limits.guest_memory(),
            Warming {
                limits: call_limits(&limits, limits.call_timeout_seconds.duration()),
                variables: usual_variables(),
                excluded: config.dependencies.snapshot_exclude.clone(),
            },
        ));
        Runner(Arc::new(Services { sandbox, programs: Arc::default(), home: home.clone(), limits, egress, secrets }))
    }

    /// The same sandbox and limits, over another home and its secrets.
    pub fn at(&self, home: &Home, secrets: Secrets) -> Runner {
        Runner(Arc::new(Services { home: home.clone(), secrets, ..Services::clone(&self.0) }))
    }

    /// The same sandbox, with other limits for each call. Those on the sandbox as a whole stay as they were.
    pub fn with_limits(&self, limits: Limits) -> Runner {
        Runner(Arc::new(Services { limits, ..Services::clone(&self.0) }))
    }

    /// Loads the interpreter. `on_compile` is called first if it is not in the cache, which takes seconds.
    pub async fn warm(&self, on_compile: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        Ok(self.0.sandbox.warm(Box::new(on_compile)).await?)
    }

    /// Starts to load the interpreter in the background, if it is in the cache.
    pub fn preload(&self) {
        self.0.sandbox.preload();
    }

    pub fn instances(&self) -> Instances {
        self.0.sandbox.instances()
    }

    /// Sets how the wait is shown when a call finds that the snapshot of its libraries has to be made.
    pub fn show_progress(&self, show: ShowProgress) {
        self.0.sandbox.show_progress(show);
    }

    /// The imports in the type of the component that would run.
    pub async fn imports(&self, component: &Component, role: Role) -> Result<Vec<String>, Error> {
        Ok(self.0.sandbox.imports(clients::interfaces(component, role)).await?)
    }

    /// A call into the component's own kind of instance that runs none of its code: the floor under any real call.
    pub async fn ping(&self, component: &Component, role: Role) -> Result<(), Error> {
        self.0.sandbox.ping(Job { interfaces: clients::interfaces(component, role), ..Job::default() }).await?;
        Ok(())
    }

    /// Runs the call in a fresh instance. Whatever goes wrong is in the outcome. Drop the future to cancel it.
    pub async fn call(&self, call: Call<'_>, host: Arc<dyn Host>) -> Outcome {
        let started = Instant::now();
        let failed =
            |error: Error| (Finished { ending: Ending::Raised(error.to_string()), printed: String::new() }, None);
        let (finished, guest) =
            self.run(&call, host).await.map_or_else(failed, |(finished, guest)| (finished, Some(guest)));
        let redact = |text: String| match &guest {
            Some(guest) => guest.bound.redact(text),
            None => text,
        };
        let printed = redact(finished.printed);
        // What the model's own code prints is its result.
        for line in printed.lines().filter(|_| !call.component.runs_model_code()) {
            tracing::info!(target: "guest", "{}: {line}", call.component.path);
        }
        let (mut returned, mut command) = (None, None);
        let (status, error) = match finished.ending {
            Ending::Done(None) => (Status::Ok, None),
            Ending::Done(Some(json)) => {
                let read = match call.role {
                    Role::Command => serde_json::from_str(&json).map(|reply| command = Some(reply)),
                    _ => serde_json::from_str(&json).map(|result| returned = Some(result)),
                };
                match read {
                    Ok(()) => (Status::Ok, None),
                    Err(error) => (Status::Failed, Some(format!("ValueError: the result is not JSON: {error}"))),
                }
            }
            Ending::Raised(error) => (Status::Failed, Some(error)),
            Ending::Timeout(error) => (Status::Timeout, Some(error + capped("call_timeout_seconds").as_str())),
            Ending::OutOfMemory(error) => (Status::OutOfMemory, Some(error + capped("call_memory").as_str())),
        };
        let images = guest.as_ref().map(|guest| std::mem::take(&mut *guest.pictures.lock())).unwrap_or_default();
        let returned = returned.map(|result: ToolResult| ToolResult { images, ..result });
        let error = error.map(redact);
        // A tool that catches an exception often returns its text.
        let returned = returned.map(|result| match result.is_error {
            true => ToolResult {
                content: redact(result.content),
                model_output: result.model_output.map(redact),
                display_output: result.display_output.map(redact),
                ..result
            },
            false => result,
        });
        let mut unseen_denials = guest.map(|guest| guest.denials()).unwrap_or_default();
        unseen_denials.retain(|denial| !error.as_ref().is_some_and(|error| error.contains(denial)));
        Outcome { status, error, returned, command, printed, unseen_denials, elapsed: started.elapsed() }
    }

    async fn run(&self, call: &Call<'_>, host: Arc<dyn Host>) -> Result<(Finished, Arc<Guest>), Error> {
        let services = &self.0;
        let prepared = services.programs.of(&services.sandbox, call.core, call.component).await?;
        let bound = Rulebook::new(call.core, &call.turn.callers).bound(call.component, &call.turn.sender);
        let call = &Call { component: bound.as_ref().unwrap_or(call.component), ..*call };
        let given = secrets::give(&services.secrets, call.core, call.component, &prepared)?;
        let guest = Guest::new(
            services.clone(),
            call,
            prepared.clone(),
            given.lent,
            given.bound,
            Some(host.clone() as Arc<dyn Auditor>),
        );
        guest.bound.grants().for_each(|grant| guest.used_named(grant));
        given.unset.iter().for_each(|name| guest.warn(secrets::not_set(name)));

        let mut job = self.job(call, &prepared, guest.clone(), Some(host));
        job.interfaces = clients::interfaces(call.component, call.role);
        job.environment.extend(given.environment);
        job.mounts.extend(given.configs);
        let role = clients::context(call.role);
        let arguments = match call.role {
            Role::Slot(..) => None,
            Role::Tool => Some(call.arguments.map_or_else(|| "{}".into(), ToString::to_string)),
            Role::Command => Some(call.arguments.map_or_else(|| r#""""#.into(), ToString::to_string)),
        };
        let running = services.sandbox.run(job, prepared.program.clone(), role, call.component.path.clone(), arguments);
        Ok((running.await?, guest))
    }

    /// A job with the component's code, folders and limits, and as yet no secret and no interface that opens anything.
    pub(crate) fn job(
        &self,
        call: &Call<'_>,
        prepared: &Prepared,
        guest: Arc<Guest>,
        host: Option<Arc<dyn Host>>,
    ) -> Job {
        let Services { home, limits, .. } = &*self.0;
        let mut mounts = mounts::of(home, call.core, call.component, call.turn);
        mounts.extend_from_slice(&prepared.mounts);
        Job {
            mounts,
            environment: usual_variables(),
            limits: call_limits(limits, call.component.timeout(limits)),
            notes_imports: !call.component.runs_model_code(),
            depth: call.turn.depth + call.nesting,
            interfaces: clients::basic_interfaces(),
            ctx: Some(guest.clone()),
            data: Some(Box::new(Served { guest, host })),
        }
    }
}

/// The variables that every call has.
pub(crate) fn usual_variables() -> Vec<(String, String)> {
    vec![("HOME".into(), "/home/guest".into()), ("USER".into(), "guest".into())]
}

pub(crate) fn call_limits(limits: &Limits, time: Duration) -> demiurge_sandbox::Limits {
    demiurge_sandbox::Limits {
        time,
        memory: limits.call_memory.bytes(),
        output: limits.call_output.bytes(),
        writes: limits.call_writes.bytes() as u64,
    }
}
