//! An engine with its pool of instances, and all that is loaded into it.
//!
//! Each place in the pool that was ever used keeps 1 to 2 MiB of heap, stack and tables, to spare its next call the page
//! faults. wasmtime gives those back only with the whole pool, so after a burst of calls a fresh pool takes its place.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use wasmtime::{Engine, Module, Result};

use crate::compiled::Reopenable;
use crate::snapshot::{Derived, Snapshot};
use crate::{Interfaces, engine};

pub(crate) struct Pool {
    pub engine: Engine,
    pub snapshot: Snapshot,
    pub code: Module,
    code_source: Reopenable,
    pub components: Mutex<HashMap<Interfaces, Arc<OnceCell<Arc<Derived>>>>>,
}

impl Pool {
    pub fn new(engine: Engine, memory: Reopenable, code: Module, code_source: Reopenable) -> Pool {
        Pool { engine, snapshot: Snapshot::new(memory), code, code_source, components: Mutex::default() }
    }

    /// An unused pool with the same interpreter. Nothing is compiled for it, even if the cache has been deleted.
    pub fn fresh(&self, instances: u32) -> Result<Pool> {
        let engine = engine::pooled(instances)?;
        let (memory, code) = (self.snapshot.source.for_engine(&engine)?, self.code_source.for_engine(&engine)?);
        Ok(Pool::new(engine.clone(), memory, code.open(&engine)?, code))
    }
}
