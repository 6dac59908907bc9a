//! Machine code in the cache.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use wasmtime::component::Component;
use wasmtime::{Engine, Module, Result};

use crate::cache::Cache;

pub(crate) trait Compiled: Sized {
    fn serialize(&self) -> Result<Vec<u8>>;
    /// `path` must come from [`Cache::verified`].
    fn open(engine: &Engine, path: &Path) -> Result<Self>;
    /// `code` must be what this program compiled: a verified file's content, a worker's output, or shipped code.
    fn load(engine: &Engine, code: &[u8]) -> Result<Self>;
}

macro_rules! compiled {
    ($($kind:ident)*) => {$(
        impl Compiled for $kind {
            fn serialize(&self) -> Result<Vec<u8>> {
                $kind::serialize(self)
            }

            #[allow(unsafe_code)]
            fn open(engine: &Engine, path: &Path) -> Result<Self> {
                // SAFETY: the file has the hash of what `serialize` gave. The cache is the user's own, outside every
                // mount, and its entries are replaced by renaming, never written in place.
                unsafe { $kind::deserialize_file(engine, path) }
            }

            #[allow(unsafe_code)]
            fn load(engine: &Engine, code: &[u8]) -> Result<Self> {
                // SAFETY: each caller has it from `serialize` or `precompile`, by a way that no guest can write to.
                unsafe { $kind::deserialize(engine, code) }
            }
        }
    )*};
}

compiled!(Module Component);

pub(crate) fn cached<T: Compiled>(engine: &Engine, cache: &Cache, key: &str) -> Option<T> {
    let path = cache.verified(key)?;
    // A file on a `noexec` mount cannot be mapped as code, but can still be read.
    let read = || T::load(engine, &std::fs::read(&path)?);
    T::open(engine, &path).or_else(|_| read().inspect(|_| cache.note_unmappable())).ok()
}

pub(crate) fn cached_or_made<T: Compiled>(
    engine: &Engine,
    cache: &Cache,
    key: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if let Some(found) = cached(engine, cache, key) {
        return Ok(found);
    }
    let made = make()?;
    cache.write_large(key, &made.serialize()?);
    // Code that is mapped from a file is shared between processes, and only its used pages are resident.
    Ok(cached(engine, cache, key).unwrap_or(made))
}

pub(crate) fn compatibility(engine: &Engine) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut hasher);
    hasher.finish().to_le_bytes()
}

/// A module that can be mapped again after it was dropped, even if the cache has been deleted since.
pub(crate) enum Reopenable {
    File(File),
    /// The cache could not be written, or its files cannot be mapped.
    Resident(Module),
}

impl Reopenable {
    pub fn new(cache: &Cache, key: &str, module: Module) -> Reopenable {
        cache
            .verified(key)
            .filter(|_| cache.is_mappable())
            .and_then(|path| File::open(path).ok())
            .map_or(Reopenable::Resident(module), Reopenable::File)
    }

    /// The same module for another engine with the same settings.
    pub fn for_engine(&self, engine: &Engine) -> Result<Reopenable> {
        Ok(match self {
            Reopenable::File(file) => Reopenable::File(file.try_clone()?),
            Reopenable::Resident(module) if Engine::same(module.engine(), engine) => {
                Reopenable::Resident(module.clone())
            }
            Reopenable::Resident(module) => Reopenable::Resident(Module::load(engine, &module.serialize()?)?),
        })
    }

    #[allow(unsafe_code)]
    pub fn open(&self, engine: &Engine) -> Result<Module> {
        match self {
            // SAFETY: as for `Compiled::open`.
            Reopenable::File(file) => unsafe { Module::deserialize_open_file(engine, file.try_clone()?) },
            Reopenable::Resident(module) => Ok(module.clone()),
        }
    }
}
