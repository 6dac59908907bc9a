//! What an instance is made of, where that is not the interpreter as it was built. None of it is tied to one pool.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::{Module, Result};

use crate::cache::Cache;
use crate::compiled::{Reopenable, cached, cached_or_made};
use crate::interpreter::Interpreter;

const PAGE_BYTES: usize = 1 << 16;
/// Later than any reading of the monotonic clock that a library made while it was imported.
const AFTER_WARMING: Duration = Duration::from_secs(24 * 60 * 60);

/// A memory, and the code that goes with it.
pub(crate) struct Image {
    pub key: String,
    pub memory: Reopenable,
    pub native: Option<Arc<Native>>,
    /// The bytes by which it is larger than the interpreter's own snapshot.
    pub extra: usize,
    /// Where the monotonic clock starts.
    pub age: Duration,
}

/// The interpreter's code with an environment's native modules linked in.
pub(crate) struct Native {
    pub key: String,
    pub code: Reopenable,
    /// All that it has in the cache.
    pub entries: Vec<String>,
}

impl Image {
    pub fn new(
        interpreter: &Interpreter,
        cache: &Cache,
        key: &str,
        memory: Module,
        native: Option<Arc<Native>>,
    ) -> Result<Image> {
        let pool = interpreter.pool();
        let bytes =
            |memory: &Module| memory.resources_required().max_initial_memory_size.unwrap_or(0) as usize * PAGE_BYTES;
        let extra = bytes(&memory).saturating_sub(bytes(&pool.snapshot.source.open(&pool.engine)?));
        Ok(Image {
            key: key.to_owned(),
            memory: Reopenable::new(cache, key, memory),
            native,
            extra,
            age: Duration::ZERO,
        })
    }

    /// Blocks. None if it is not in the cache and there is no `module` to make it from.
    pub fn warmed(
        interpreter: &Interpreter,
        cache: &Cache,
        key: &str,
        module: Option<&[u8]>,
        native: Option<Arc<Native>>,
    ) -> Result<Option<Arc<Image>>> {
        let engine = interpreter.pool().engine.clone();
        let memory = match module {
            Some(module) => Some(cached_or_made(&engine, cache, key, || Module::new(&engine, module))?),
            None => cached(&engine, cache, key),
        };
        let image = memory.map(|memory| Image::new(interpreter, cache, key, memory, native)).transpose()?;
        Ok(image.map(|image| Arc::new(Image { age: AFTER_WARMING, ..image })))
    }
}
