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
    /// The same, but as a copy in memory.
    fn read(engine: &Engine, path: &Path) -> Result<Self>;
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
            fn read(engine: &Engine, path: &Path) -> Result<Self> {
                // SAFETY: as for `open`.
                unsafe { $kind::deserialize(engine, std::fs::read(path)?) }
            }
        }
    )*};
}

compiled!(Module Component);

pub(crate) fn cached<T: Compiled>(engine: &Engine, cache: &Cache, key: &str) -> Option<T> {
    let path = cache.verified(key)?;
    // A file on a `noexec` mount cannot be mapped as code, but can still be read.
    T::open(engine, &path).or_else(|_| T::read(engine, &path).inspect(|_| cache.note_unmappable())).ok()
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

/// `bytes` must be what this very program wrote when it was started as the compiler.
#[allow(unsafe_code)]
pub(crate) fn precompiled(engine: &Engine, bytes: &[u8]) -> Result<Module> {
    // SAFETY: they come from `Engine::precompile_module` in a child that ended well, through a pipe that only it had.
    unsafe { Module::deserialize(engine, bytes) }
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
    #[allow(unsafe_code)]
    pub fn for_engine(&self, engine: &Engine) -> Result<Reopenable> {
        Ok(match self {
            Reopenable::File(file) => Reopenable::File(file.try_clone()?),
            Reopenable::Resident(module) if Engine::same(module.engine(), engine) => {
                Reopenable::Resident(module.clone())
            }
            // SAFETY: the bytes are what `serialize` has just given.
            Reopenable::Resident(module) => {
                Reopenable::Resident(unsafe { Module::deserialize(engine, module.serialize()?) }?)
            }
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
