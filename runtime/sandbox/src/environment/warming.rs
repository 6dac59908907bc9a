//! Imports libraries in an instance that has no grants and none of an author's code, and takes its memory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use wasmtime::{Store, Trap};

use super::contents::is_within;
use super::{Image, SITE_PACKAGES};
use crate::admission::run_fairly;
use crate::ending::{Ended, memory_at};
use crate::instance::Instance;
use crate::sandbox::{OVERRUN, Parts};
use crate::state::State;
use crate::wit::exports::demiurge::ctx::entry;
use crate::{Clock, Ending, Error, Exceeded, Interfaces, Job, Limits, Mount, Source};

/// Each failure costs another attempt, since it may have left the instance in any state.
const MOST_ATTEMPTS: usize = 16;
/// For all attempts together. What has not been imported by then is left out.
const MOST_TIME: Duration = Duration::from_secs(600);
/// What our own steps have, whatever the limits of a call are. Settling lists every object, which takes both.
const OWN_TIME: Duration = Duration::from_secs(120);
const OWN_MEMORY: usize = 128 << 20;
const LONGEST_CAUSE: usize = 300;
const MOST_VARIABLE_BYTES: usize = 64 << 10;

pub(super) struct Stage<'a> {
    pub parts: &'a Parts,
    pub folder: &'a Path,
    /// None for the interpreter's own snapshot.
    pub start: Option<&'a Arc<Image>>,
}

pub(super) struct Captured {
    pub memory: Vec<u8>,
    /// The addresses of its objects, of four bytes each.
    pub immortal: Vec<u8>,
    /// The variables that were looked for.
    pub variables: BTreeSet<String>,
}

enum Attempt {
    Done(Captured),
    /// More modules have been left out.
    Again,
    /// It failed, and no one module is to blame.
    Broken(String),
}

struct Plan<'a> {
    modules: &'a BTreeSet<String>,
    /// What no import may reach: the operator's choice, and what has ended an instance.
    barred: Vec<String>,
    left_out: &'a mut BTreeMap<String, String>,
    until: Instant,
}

impl Plan<'_> {
    fn wants(&self, module: &str) -> bool {
        !self.barred.iter().chain(self.left_out.keys()).any(|package| is_within(module, package))
    }

    /// The cause is a library's own text, and is shown to the operator.
    fn leave_out(&mut self, module: &str, cause: &str) {
        let printable = cause.chars().map(|one| if one.is_control() { ' ' } else { one });
        self.left_out.insert(module.to_owned(), printable.take(LONGEST_CAUSE).collect());
    }

    /// False if there was nothing left to leave out.
    fn leave_out_all(&mut self, cause: &str) -> bool {
        let before = self.left_out.len();
        for module in self.modules {
            if self.wants(module) {
                self.leave_out(module, cause);
            }
        }
        self.left_out.len() > before
    }
}

impl Stage<'_> {
    /// Imports what it can of `modules`, and adds the others to `left_out`.
    pub async fn warm(
        &self,
        modules: &BTreeSet<String>,
        excluded: &[String],
        left_out: &mut BTreeMap<String, String>,
    ) -> Result<Captured, Error> {
        let mut plan = Plan { modules, barred: excluded.to_vec(), left_out, until: Instant::now() + MOST_TIME };
        let mut attempts = 0;
        loop {
            attempts += 1;
            if attempts == MOST_ATTEMPTS {
                plan.leave_out_all("too many imports failed");
            }
            match self.attempt(&mut plan).await? {
                Attempt::Done(captured) => return Ok(captured),
                Attempt::Again => {}
                Attempt::Broken(cause) => {
                    if !plan.leave_out_all(&cause) {
                        return Err(Error::Libraries(format!("the libraries cannot be started: {cause}")));
                    }
                }
            }
        }
    }

    async fn attempt(&self, plan: &mut Plan<'_>) -> Result<Attempt, Error> {
        let warming = &self.parts.environments.warming;
        let job = Job {
            mounts: vec![Mount::new(SITE_PACKAGES, Source::Dependencies(self.folder.to_owned()))],
            environment: warming.variables.clone(),
            limits: warming.limits,
            ..Job::default()
        };
        let (instance, _ticking) = self.parts.instantiate(job, None, self.start.map(Arc::as_ref)).await?;
        let mut instance =
            match self.step(instance, OWN_TIME, |guest, store| guest.call_link_native(store).boxed()).await {
                Ok((instance, ())) => instance,
                Err(cause) => return Ok(Attempt::Broken(cause)),
            };

        let (modules, mut has_failed) = (plan.modules, false);
        for module in modules {
            if !plan.wants(module) {
                continue;
            }
            if Instant::now() > plan.until {
                // What was imported before it is kept, so the next attempt has the time for that again.
                for late in modules.range::<String, _>(module..) {
                    if plan.wants(late) {
                        plan.leave_out(late, "importing the other libraries took too long");
                    }
                }
                plan.until = Instant::now() + MOST_TIME;
                break;
            }
            let (name, barred) = (module.clone(), plan.barred.clone());
            let import = self.step(instance, warming.limits.time, move |guest, store| {
                async move { guest.call_import_library(store, &name, &barred).await }.boxed()
            });
            match import.await {
                Ok((same, imported)) => {
                    instance = same;
                    // That says nothing of the library, so it must not be remembered against it.
                    if instance.store.data().refused_memory == Some(Exceeded::AllGuests) {
                        return Err(Error::Libraries(Exceeded::AllGuests.to_string()));
                    }
                    if let Err(cause) = imported {
                        plan.leave_out(module, &cause);
                        has_failed = true;
                    }
                }
                Err(cause) => {
                    plan.leave_out(module, &cause);
                    plan.barred.push(module.clone());
                    return Ok(Attempt::Again);
                }
            }
        }
        if has_failed {
            return Ok(Attempt::Again);
        }
        Ok(self.capture(instance).await.map_or_else(Attempt::Broken, Attempt::Done))
    }

    async fn capture(&self, mut instance: Instance) -> Result<Captured, String> {
        instance.store.data_mut().allow_more_memory(OWN_MEMORY);
        let (instance, (immortal, variables)) =
            self.step(instance, OWN_TIME, |guest, store| guest.call_settle(store).boxed()).await?;
        let (mut instance, ()) =
            self.step(instance, OWN_TIME, |guest, store| guest.call_forget_host(store).boxed()).await?;
        // A component hides its memory from the host except in the dump of a trap. A call whose deadline has passed traps
        // on entering its first function, before it has written anything.
        let stopped = instance.call(|guest, store| {
            store.epoch_deadline_trap();
            store.set_epoch_deadline(0);
            guest.call_ping(store).boxed()
        });
        let trap = stopped.await.err().filter(|trap| matches!(trap.downcast_ref(), Some(Trap::Interrupt)));
        let memory = trap.and_then(|trap| memory_at(&instance.store, &trap)).ok_or("the memory could not be read")?;
        if variables.iter().map(|name| name.len() + 1).sum::<usize>() > MOST_VARIABLE_BYTES {
            return Err("the libraries look for too many variables".into());
        }
        Ok(Captured { memory: memory.to_vec(), immortal, variables: variables.into_iter().collect() })
    }

    /// One call, away from the threads that serve turns. An error is why the instance ended.
    async fn step<T, F>(&self, mut instance: Instance, time: Duration, export: F) -> Result<(Instance, T), String>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a entry::Guest, &'a mut Store<State>) -> BoxFuture<'a, wasmtime::Result<T>>,
        F: Send + 'static,
    {
        let (limits, interfaces) = (Limits { time, ..self.parts.environments.warming.limits }, Interfaces::default());
        instance.store.data_mut().clock = Clock::start(limits.time);
        let call = async move {
            let outcome = instance.call(export).await;
            (instance, outcome)
        };
        let is_busy = AtomicBool::new(true);
        let called =
            tokio::time::timeout(limits.time.saturating_add(OVERRUN), run_fairly(call.boxed(), &is_busy)).await;
        let ended = Ended { limits, interfaces: &interfaces, ctx: None };
        let ending = match called {
            Ok(Ok((instance, Ok(value)))) => return Ok((instance, value)),
            Ok(Ok((instance, Err(trap)))) => ended.by_trap(&instance.store, &trap),
            Ok(Err(error)) => return Err(error.to_string()),
            Err(_) => ended.by_overrun(),
        };
        match ending {
            Ending::Raised(cause) | Ending::Timeout(cause) | Ending::OutOfMemory(cause) => Err(cause),
            Ending::Done(_) => Err("the instance ended".into()),
        }
    }
}
