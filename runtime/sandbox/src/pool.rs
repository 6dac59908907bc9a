//! An engine with its pool of instances, and all that is loaded into it.
//!
//! Each place in the pool that was ever used keeps 1 to 2 MiB of heap, stack and tables, to spare its next call the page
//! faults. wasmtime gives those back only with the whole pool, so after a burst of calls a fresh pool takes its place.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use wasmtime::{Engine, Module, Result};

use crate::compiled::Reopenable;
use crate::environment::{Image, Native};
use crate::snapshot::{Derived, Snapshot};
use crate::state::State;
use crate::wit::GuestPre;
use crate::{Interfaces, engine};

pub(crate) struct Pool {
    pub engine: Engine,
    pub snapshot: Snapshot,
    code: Module,
    code_source: Reopenable,
    pub components: Mutex<HashMap<Interfaces, Arc<OnceCell<Arc<Derived>>>>>,
    /// The snapshots of environments that calls are using, and the code of those with native modules, each by its key.
    images: Mutex<HashMap<String, Arc<Snapshot>>>,
    native: Mutex<HashMap<String, (Weak<Native>, Module)>>,
}

impl Pool {
    pub fn new(engine: Engine, memory: Reopenable, code: Module, code_source: Reopenable) -> Pool {
        let (components, images, native) = Default::default();
        Pool { engine, snapshot: Snapshot::new(memory, code.clone()), code, code_source, components, images, native }
    }

    /// The component with an environment's memory and code, or without one with the interpreter's own.
    pub fn link(&self, derived: &Derived, image: Option<&Image>) -> Result<GuestPre<State>> {
        let Some(image) = image else { return self.snapshot.link(derived) };
        let snapshot = get_or_load(&self.images, &image.key, || {
            let code = image.native.as_ref().map_or_else(|| Ok(self.code.clone()), |native| self.code_of(native))?;
            Ok(Arc::new(Snapshot::new(image.memory.for_engine(&self.engine)?, code)))
        })?;
        snapshot.link(derived)
    }

    fn code_of(&self, native: &Arc<Native>) -> Result<Module> {
        let load = || Ok((Arc::downgrade(native), native.code.for_engine(&self.engine)?.open(&self.engine)?));
        get_or_load(&self.native, &native.key, load).map(|(_, code)| code)
    }

    /// Lets every snapshot go, and the code of environments that are gone. A call that is under way keeps what it uses.
    pub fn release(&self) {
        self.snapshot.release();
        let images = std::mem::take(&mut *self.images.lock());
        drop(images);
        self.native.lock().retain(|_, (native, _)| native.strong_count() > 0);
    }

    /// An unused pool with the same interpreter. Nothing is compiled for it, even if the cache has been deleted.
    pub fn fresh(&self, instances: u32) -> Result<Pool> {
        let engine = engine::pooled(instances)?;
        let (memory, code) = (self.snapshot.source.for_engine(&engine)?, self.code_source.for_engine(&engine)?);
        Ok(Pool::new(engine.clone(), memory, code.open(&engine)?, code))
    }
}

fn get_or_load<T: Clone>(loaded: &Mutex<HashMap<String, T>>, key: &str, load: impl FnOnce() -> Result<T>) -> Result<T> {
    if let Some(found) = loaded.lock().get(key) {
        return Ok(found.clone());
    }
    let made = load()?;
    Ok(loaded.lock().entry(key.to_owned()).or_insert(made).clone())
}
