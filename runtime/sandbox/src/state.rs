//! What the host keeps for one instance.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, Result, UpdateDeadline};
use wasmtime_wasi::{HostMonotonicClock, WasiCtx, WasiCtxView, WasiView};

use crate::admission::PREPAID_GROWTH;
use crate::environment::Image;
use crate::fs::{Files, FilesView};
use crate::memory::{Budget, Exceeded, Reservation};
use crate::operations::Operations;
use crate::printed::Printed;
use crate::wit::types::RefusalKind;
use crate::{Answer, Clock, Ctx, Job, Program};

const MOST_RESOURCES: usize = 4096;

pub struct State {
    wasi: WasiCtx,
    table: ResourceTable,
    pub(crate) ctx: Option<Arc<dyn Ctx>>,
    data: Option<Box<dyn Any + Send + Sync>>,
    pub(crate) program: Option<Arc<Program>>,
    /// What a guest that starts from a snapshot of libraries puts in `os.environ`.
    pub(crate) variables: Vec<(String, String)>,
    /// The modules that it has asked for, if those are noted.
    pub(crate) imported: Option<Vec<String>>,
    pub(crate) has_native_modules: bool,
    pub(crate) files: Files,
    pub operations: Operations,
    pub(crate) printed: Printed,
    pub clock: Clock,
    memory_limit: usize,
    /// How far its memory has grown from the snapshot's, and that as counted towards the memory of all guests.
    growth: usize,
    reserved: Reservation,
    pub(crate) refused_memory: Option<Exceeded>,
    /// The guest has been told that its time is up, and has this many ticks to say where it was.
    grace: u32,
    has_just_waited: bool,
    /// It has computed from one tick to the next without waiting, and so is moved off the threads that serve turns.
    pub(crate) is_busy: Arc<AtomicBool>,
}

/// The trap that ends a call whose time is up. It holds the frames in which the guest's tasks were waiting, if any.
#[derive(Debug, Default, thiserror::Error)]
#[error("the call's time is up")]
pub(crate) struct Expired(pub String);

/// A monotonic clock that does not start at zero, so that it never seems to a library to have run backwards.
struct Continued {
    from: Duration,
    started: Instant,
}

impl HostMonotonicClock for Continued {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        (self.from + self.started.elapsed()).as_nanos() as u64
    }
}

impl State {
    /// Starts the call's clock.
    pub(crate) fn new(
        job: Job,
        program: Option<Arc<Program>>,
        image: Option<&Image>,
        all_guests: &Arc<Budget>,
    ) -> State {
        let printed = Printed::new(job.limits.output);
        let mut wasi = WasiCtx::builder();
        wasi.envs(&job.environment).stdout(printed.clone()).stderr(printed.clone()).max_random_size(16 << 20);
        if let Some(image) = image {
            wasi.monotonic_clock(Continued { from: image.age, started: Instant::now() });
        }
        let mut table = ResourceTable::new();
        table.set_max_capacity(MOST_RESOURCES);
        State {
            wasi: wasi.build(),
            table,
            files: Files::new(job.mounts, job.limits.writes, job.ctx.clone()),
            ctx: job.ctx,
            data: job.data,
            program,
            variables: job.environment,
            imported: job.notes_imports.then(Vec::new),
            has_native_modules: image.is_some_and(|image| image.native.is_some()),
            operations: Operations::new(Budget::new(job.limits.memory, Some(all_guests.clone()))),
            printed,
            clock: Clock::start(job.limits.time),
            // The libraries in the snapshot take nothing from the call's allowance.
            memory_limit: job.limits.memory.saturating_add(image.map_or(0, |image| image.extra)),
            growth: 0,
            reserved: all_guests.reservation(),
            refused_memory: None,
            grace: 0,
            has_just_waited: false,
            is_busy: Arc::default(),
        }
    }

    /// The job's `data`, if it is a `T`.
    pub fn data<T: 'static>(&self) -> Option<&T> {
        self.data.as_ref()?.downcast_ref()
    }

    /// Waits for one of the guest's [`Operations`], and takes what it came to.
    pub async fn finish<T: 'static>(&mut self, operation: u32) -> Answer<T> {
        let product = self.idle(|operations| operations.finish(operation).boxed()).await??;
        let other_kind = |_| RefusalKind::Invalid.because("the operation belongs to another interface");
        product.downcast().map(|product| *product).map_err(other_kind)
    }

    pub(crate) fn allow_more_memory(&mut self, bytes: usize) {
        self.memory_limit = self.memory_limit.saturating_add(bytes);
    }

    pub(crate) fn files(&mut self) -> FilesView<'_> {
        FilesView { files: &mut self.files, table: &mut self.table }
    }

    pub(crate) fn on_tick(&mut self) -> Result<UpdateDeadline> {
        if self.clock.is_up() {
            self.grace = self.grace.checked_sub(1).ok_or_else(Expired::default)?;
        }
        if !std::mem::take(&mut self.has_just_waited) {
            self.is_busy.store(true, Ordering::Relaxed);
        }
        Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
    }

    /// Waits on the guest's operations, which is the only time that its clock can stop.
    pub(crate) async fn idle<T>(&mut self, wait: impl FnOnce(&mut Operations) -> BoxFuture<'_, T>) -> Answer<T> {
        self.clock.set_idle(true);
        let waited = Instant::now();
        let outcome = self.clock.within(wait(&mut self.operations)).await;
        self.clock.set_idle(false);
        self.has_just_waited |= waited.elapsed() > crate::ticker::TICK;
        outcome
    }

    /// Lets the guest run a little past its time, once, so that it can report where it was waiting.
    pub(crate) fn allow_grace(&mut self) -> Result<()> {
        if self.grace > 0 {
            return Err(Expired::default().into());
        }
        self.grace = 20;
        Ok(())
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> Result<bool> {
        // The first call is for the snapshot itself.
        let growth = self.growth + if current == 0 { 0 } else { desired.saturating_sub(current) };
        let allowed = match desired <= self.memory_limit {
            true => self.reserved.grow_to(growth.saturating_sub(PREPAID_GROWTH)),
            false => Err(Exceeded::Call),
        };
        match allowed {
            Ok(()) => self.growth = growth,
            Err(exceeded) => self.refused_memory = Some(exceeded),
        }
        Ok(allowed.is_ok())
    }

    /// Python cannot grow a table; the pool bounds them anyway.
    fn table_growing(&mut self, _current: usize, _desired: usize, _maximum: Option<usize>) -> Result<bool> {
        Ok(true)
    }
}
