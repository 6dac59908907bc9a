//! The guest as machine code: its shared core modules, and the components derived from it. All of it is cached.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Module, Result};

use crate::cache::{Cache, key};
use crate::embedded::{self, GUEST_ID};
use crate::engine::{self, Ticker};
use crate::state::State;
use crate::wit::GuestPre;
use crate::{Interfaces, derive};

pub(crate) struct Interpreter {
    pub engine: Engine,
    pub ticker: Ticker,
    cache: Cache,
    modules: Vec<Module>,
    /// Names the skeleton, which a change to our Python leaves as it is.
    skeleton: String,
}

impl Interpreter {
    /// Blocks. `on_compile` is called first if it will take seconds.
    pub fn load(cache: Cache, instances: u32, on_compile: impl FnOnce()) -> Result<Interpreter> {
        let engine = engine::new(instances)?;
        let (skeleton, modules) = match cached_parts(&engine, &cache) {
            Some(parts) => parts,
            None => {
                on_compile();
                let _lock = cache.lock();
                cached_parts(&engine, &cache).map_or_else(|| compile_parts(&engine, &cache), Ok)?
            }
        };
        Ok(Interpreter { ticker: Ticker::start(&engine)?, engine, cache, modules, skeleton })
    }

    /// The component that imports `granted` and nothing else that could be withheld, linked to just that. Blocks.
    pub fn derive(&self, granted: Interfaces) -> Result<GuestPre<State>> {
        let names: Vec<&str> = granted.iter().map(|interface| interface.name()).collect();
        let version = env!("CARGO_PKG_VERSION");
        let key = key("component", &[self.skeleton.as_bytes(), names.join(" ").as_bytes(), version.as_bytes()]);
        let component = cached_or_made(&self.engine, &self.cache, &key, || {
            Component::new(&self.engine, derive::derive(&embedded::guest()?, granted)?)
        })?;
        let mut linker = Linker::new(&self.engine);
        for (index, module) in self.modules.iter().enumerate() {
            linker.root().module(&derive::module_name(index), module)?;
        }
        granted.link(&mut linker)?;
        GuestPre::new(linker.instantiate_pre(&component)?)
    }

    /// The interfaces with functions in a component's own type.
    pub fn imports(&self, guest: &GuestPre<State>) -> Vec<String> {
        let described = guest.instance_pre().component().component_type();
        let interfaces = described.imports(&self.engine).filter(|(name, import)| {
            matches!(import.ty, ComponentItem::ComponentInstance(_)) && !name.starts_with("demiurge:ctx/types@")
        });
        let mut names: Vec<String> = interfaces.map(|(name, _)| name.to_owned()).collect();
        names.sort();
        names
    }
}

/// Machine code that can be kept in the cache.
trait Compiled: Sized {
    fn serialize(&self) -> Result<Vec<u8>>;
    /// `path` must come from [`Cache::verified`].
    fn open(engine: &Engine, path: &Path) -> Result<Self>;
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
        }
    )*};
}

compiled!(Module Component);

fn cached<T: Compiled>(engine: &Engine, cache: &Cache, key: &str) -> Option<T> {
    T::open(engine, &cache.verified(key)?).ok()
}

fn cached_or_made<T: Compiled>(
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

fn compatibility(engine: &Engine) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut hasher);
    hasher.finish().to_le_bytes()
}

/// The entry that lists the keys of the skeleton and of each module, so that a warm start need not unpack the guest.
fn parts_key(engine: &Engine) -> String {
    key("parts", &[GUEST_ID.as_bytes(), &compatibility(engine)])
}

fn cached_parts(engine: &Engine, cache: &Cache) -> Option<(String, Vec<Module>)> {
    let listed = String::from_utf8(cache.read(&parts_key(engine))?).ok()?;
    let mut keys = listed.lines();
    Some((keys.next()?.to_owned(), keys.map(|key| cached(engine, cache, key)).collect::<Option<_>>()?))
}

fn compile_parts(engine: &Engine, cache: &Cache) -> Result<(String, Vec<Module>)> {
    cache.remove_stale();
    let guest = embedded::guest()?;
    let split = derive::split(&guest)?;
    let skeleton = key("skeleton", &[&split.skeleton, &compatibility(engine)]);
    let (mut listed, mut modules) = (skeleton.clone(), Vec::new());
    for module in split.modules {
        let key = key("module", &[module, &compatibility(engine)]);
        modules.push(cached_or_made(engine, cache, &key, || Module::new(engine, module))?);
        listed = format!("{listed}\n{key}");
    }
    cache.write(&parts_key(engine), listed.as_bytes());
    Ok((skeleton, modules))
}
