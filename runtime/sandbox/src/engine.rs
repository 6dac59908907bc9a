//! wasmtime's settings.

use std::num::NonZeroUsize;

use wasmtime::{Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig, Result};

const MIB: usize = 1 << 20;
/// With less, deep recursion in the interpreter's C code is a trap and not a Python error.
const WASM_STACK: usize = 64 * MIB;
/// The only table is the one through which the interpreter reaches the host's functions.
const TABLE_ENTRIES: usize = 512;

/// An engine with room for this many instances.
pub(crate) fn new(instances: u32) -> Result<Engine> {
    pooled(instances).or_else(|error| {
        tracing::info!("no address space for a pool of instances, so each is mapped on demand: {error:#}");
        unpooled()
    })
}

/// What it compiles also runs in a pool.
pub(crate) fn unpooled() -> Result<Engine> {
    Engine::new(&settings())
}

/// What it compiles runs on every processor of this machine's kind, since it assumes none of this one's extensions.
pub(crate) fn portable() -> Result<Engine> {
    Engine::new(settings().target(env!("DEMIURGE_TARGET"))?)
}

fn settings() -> Config {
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
        // Enough to reach a native module from where the C library gave up for it.
        .wasm_backtrace_max_frames(NonZeroUsize::new(16))
        .generate_address_map(false)
        .native_unwind_info(cfg!(not(target_os = "linux")));
    config
}

pub(crate) fn pooled(instances: u32) -> Result<Engine> {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(instances)
        .total_core_instances(instances.saturating_mul(8))
        .total_memories(instances)
        .total_tables(instances)
        .total_stacks(instances)
        .table_elements(TABLE_ENTRIES)
        .max_component_instance_size(4 * MIB)
        .max_core_instance_size(4 * MIB)
        .table_keep_resident(TABLE_ENTRIES * size_of::<usize>())
        .async_stack_keep_resident(MIB / 8);
    // Without the scan (Linux before 6.7, and macOS), resetting resident pages costs more than faulting them in again.
    if PoolingAllocationConfig::is_pagemap_scan_available() {
        pool.pagemap_scan(Enabled::Yes).linear_memory_keep_resident(4 * MIB);
    }
    Engine::new(settings().allocation_strategy(InstanceAllocationStrategy::Pooling(pool)))
}
