//! The guest as machine code: its shared core modules, and the components derived from it. All of it is cached.

use std::sync::Arc;

use parking_lot::Mutex;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Module, Result};

use crate::cache::{Cache, key};
use crate::compiled::{Reopenable, cached, cached_or_made, compatibility};
use crate::embedded::{self, GUEST_ID};
use crate::pool::Pool;
use crate::snapshot::Derived;
use crate::ticker::Ticker;
use crate::{Interfaces, derive, engine};

/// How a component is derived, so that a build which does it differently never takes another's from the cache.
const RECIPE: &str = concat!(env!("CARGO_PKG_VERSION"), include_str!("derive.rs"), include_str!("interface.rs"));

pub(crate) struct Interpreter {
    pub ticker: Ticker,
    pool: Arc<Mutex<Arc<Pool>>>,
    cache: Cache,
    /// Names the skeleton, which a change to our Python leaves as it is.
    skeleton: String,
}

struct Parts {
    skeleton: String,
    pool: Pool,
}

impl Interpreter {
    /// Blocks. `on_compile` is called first if it will take seconds.
    pub fn load(cache: Cache, instances: u32, on_compile: impl FnOnce()) -> Result<Interpreter> {
        let engine = engine::new(instances)?;
        let Parts { skeleton, pool } = match cached_parts(&engine, &cache) {
            Some(parts) => parts,
            None => {
                on_compile();
                let _lock = cache.lock();
                cached_parts(&engine, &cache).map_or_else(|| compile_parts(&engine, &cache), Ok)?
            }
        };
        let pool = Arc::new(Mutex::new(Arc::new(pool)));
        Ok(Interpreter { ticker: Ticker::start(Arc::downgrade(&pool), instances)?, pool, cache, skeleton })
    }

    /// It is not replaced while [`Ticker::during_call`] is held, so take that first to run a guest in it.
    pub fn pool(&self) -> Arc<Pool> {
        self.pool.lock().clone()
    }

    /// The component that imports these interfaces and nothing else that could be withheld, linked to just that. Blocks.
    pub fn derive(&self, pool: &Pool, interfaces: Interfaces) -> Result<Derived> {
        let names: Vec<&str> = interfaces.0.iter().map(|interface| interface.name.as_str()).collect();
        let key = key("component", &[self.skeleton.as_bytes(), names.join(" ").as_bytes(), RECIPE.as_bytes()]);
        let component = cached_or_made(&pool.engine, &self.cache, &key, || {
            Component::new(&pool.engine, derive::derive(&embedded::guest()?, &interfaces)?)
        })?;
        let mut linker = Linker::new(&pool.engine);
        interfaces.link(&mut linker)?;
        Ok(Derived { interfaces, component, linker })
    }

    /// The interfaces with functions in a component's own type.
    pub fn imports(derived: &Derived) -> Vec<String> {
        let described = derived.component.component_type();
        let interfaces = described.imports(derived.linker.engine()).filter(|(name, import)| {
            matches!(import.ty, ComponentItem::ComponentInstance(_)) && !name.starts_with("demiurge:ctx/types@")
        });
        let mut names: Vec<String> = interfaces.map(|(name, _)| name.to_owned()).collect();
        names.sort();
        names
    }
}

/// The entry that lists the keys of the skeleton and of each module, so that a warm start need not unpack the guest.
fn parts_key(engine: &Engine) -> String {
    key("parts", &[GUEST_ID.as_bytes(), &compatibility(engine)])
}

fn cached_parts(engine: &Engine, cache: &Cache) -> Option<Parts> {
    let listed = String::from_utf8(cache.read(&parts_key(engine))?).ok()?;
    let [skeleton, memory, code] = listed.lines().collect::<Vec<_>>()[..] else { return None };
    let memory = Reopenable::new(cache, memory, cached(engine, cache, memory)?);
    let pool = new_pool(engine, cache, memory, code, cached(engine, cache, code)?);
    Some(Parts { skeleton: skeleton.to_owned(), pool })
}

fn compile_parts(engine: &Engine, cache: &Cache) -> Result<Parts> {
    cache.remove_stale();
    let guest = embedded::guest()?;
    let split = derive::split(&guest)?;
    let compile = |module: &[u8]| {
        let key = key("module", &[module, &compatibility(engine)]);
        cached_or_made(engine, cache, &key, || Module::new(engine, module)).map(|module| (key, module))
    };
    let ((memory_key, memory), (code_key, code)) = (compile(split.memory)?, compile(split.code)?);
    let skeleton = key("skeleton", &[&split.skeleton, &compatibility(engine)]);
    cache.write(&parts_key(engine), format!("{skeleton}\n{memory_key}\n{code_key}").as_bytes());
    let memory = Reopenable::new(cache, &memory_key, memory);
    Ok(Parts { skeleton, pool: new_pool(engine, cache, memory, &code_key, code) })
}

fn new_pool(engine: &Engine, cache: &Cache, memory: Reopenable, code_key: &str, code: Module) -> Pool {
    Pool::new(engine.clone(), memory, code.clone(), Reopenable::new(cache, code_key, code))
}
