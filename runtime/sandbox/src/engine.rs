//! wasmtime's settings, and the tick that lets a running guest be interrupted.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::{Config, Engine, InstanceAllocationStrategy, PoolingAllocationConfig, Result};

const MIB: usize = 1 << 20;
/// With less, deep recursion in the interpreter's C code is a trap and not a Python error.
const WASM_STACK: usize = 64 * MIB;
pub(crate) const TICK: Duration = Duration::from_millis(5);

/// An engine with room for this many instances.
pub(crate) fn new(instances: u32) -> Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .max_wasm_stack(WASM_STACK)
        .async_stack_size(WASM_STACK + 4 * MIB)
        // Also what gives back the pages of a deep recursion.
        .async_stack_zeroing(true)
        .memory_guaranteed_dense_image_size(256 * MIB as u64)
        // The dump is how the Python frames of a stopped guest are read.
        .coredump_on_trap(true)
        .wasm_backtrace_max_frames(NonZeroUsize::new(1))
        .generate_address_map(false)
        .native_unwind_info(cfg!(not(target_os = "linux")));

    // A derived component has the interpreter's memory and tables, and those of its stubs. No memory is kept resident
    // between calls: with `pagemap_scan` that saves a fifth of a turn's CPU, but holds about 30 MiB more.
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(instances)
        .total_core_instances(instances.saturating_mul(32))
        .total_memories(instances.saturating_mul(2))
        .total_tables(instances.saturating_mul(4))
        .total_stacks(instances)
        .table_elements(16_384)
        .max_component_instance_size(4 * MIB)
        .max_core_instance_size(4 * MIB)
        .table_keep_resident(MIB / 8)
        .async_stack_keep_resident(MIB / 4);
    Engine::new(config.clone().allocation_strategy(InstanceAllocationStrategy::Pooling(pool))).or_else(|error| {
        tracing::info!("no address space for a pool of instances, so each is mapped on demand: {error:#}");
        Engine::new(&config)
    })
}

/// Advances the engine's epoch while any call runs, and sleeps while none does.
pub(crate) struct Ticker {
    calls: Arc<AtomicUsize>,
    thread: Thread,
}

pub(crate) struct Ticking(Arc<AtomicUsize>);

impl Ticker {
    pub fn start(engine: &Engine) -> Result<Ticker> {
        let calls = Arc::new(AtomicUsize::new(0));
        let (engine, running) = (engine.weak(), calls.clone());
        let tick = move || {
            while let Some(()) = engine.upgrade().map(|engine| engine.increment_epoch()) {
                if running.load(Ordering::SeqCst) == 0 {
                    thread::park_timeout(Duration::from_secs(60));
                }
                thread::sleep(TICK);
            }
        };
        Ok(Ticker { calls, thread: thread::Builder::new().name("epoch".into()).spawn(tick)?.thread().clone() })
    }

    pub fn during_call(&self) -> Ticking {
        self.calls.fetch_add(1, Ordering::SeqCst);
        self.thread.unpark();
        Ticking(self.calls.clone())
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
