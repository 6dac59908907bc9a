//! The guest as machine code: its shared core modules, and the components derived from it. All of it is cached.

use std::sync::Arc;

use parking_lot::Mutex;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Module, Result, format_err};

use crate::cache::{Cache, key};
use crate::compiled::{Reopenable, cached, cached_or_made, compatibility};
use crate::derive::derive;
use crate::embedded::{self, GUEST_ID};
use crate::pool::Pool;
use crate::snapshot::Derived;
use crate::ticker::Ticker;
use crate::{Interfaces, engine, shipped, skeleton};

/// How a component is derived, so that a build which does it differently never takes another's from the cache.
const RECIPE: &str = concat!(env!("CARGO_PKG_VERSION"), include_str!("derive.rs"), include_str!("interface.rs"));

pub(crate) struct Interpreter {
    pub ticker: Ticker,
    pool: Arc<Mutex<Arc<Pool>>>,
    cache: Cache,
    /// The guest without its large modules. A change to our Python leaves it as it is.
    skeleton: Vec<u8>,
}

struct Parts {
    skeleton: Vec<u8>,
    pool: Pool,
}

impl Interpreter {
    /// Blocks. `on_compile` is called first if it will take seconds.
    pub fn load(cache: Cache, instances: u32, on_compile: impl FnOnce()) -> Result<Interpreter> {
        let engine = engine::new(instances)?;
        let parts = match cached_parts(&engine, &cache) {
            Some(parts) => parts,
            None => {
                if !shipped::is_present() {
                    on_compile();
                }
                let _lock = cache.lock();
                cached_parts(&engine, &cache).map_or_else(|| compile_parts(&engine, &cache), Ok)?
            }
        };
        Self::start(parts, cache, instances)
    }

    /// The same, but it fails where that would compile.
    pub fn load_cached(cache: Cache, instances: u32) -> Result<Interpreter> {
        let parts = cached_parts(&engine::new(instances)?, &cache).ok_or_else(|| format_err!("it is not cached"))?;
        Self::start(parts, cache, instances)
    }

    fn start(Parts { skeleton, pool }: Parts, cache: Cache, instances: u32) -> Result<Interpreter> {
        let pool = Arc::new(Mutex::new(Arc::new(pool)));
        Ok(Interpreter { ticker: Ticker::start(Arc::downgrade(&pool), instances)?, pool, cache, skeleton })
    }

    /// It is not replaced while [`Ticker::during_call`] is held, so take that first to run a guest in it.
    pub fn pool(&self) -> Arc<Pool> {
        self.pool.lock().clone()
    }

    /// The component that imports these interfaces and nothing else that could be withheld, linked to just that. Blocks.
    pub fn derive(&self, pool: &Pool, interfaces: Interfaces) -> Result<Derived> {
        let (engine, name) = (&pool.engine, self.component_name(&interfaces));
        let compile = || Component::new(engine, derive(&self.skeleton, |name| interfaces.keeps(name))?);
        let key = key("component", &[name.as_bytes(), &compatibility(engine)]);
        let component = cached_or_made(engine, &self.cache, &key, || shipped::or_compiled(engine, &name, compile))?;
        let mut linker = Linker::new(&pool.engine);
        interfaces.link(&mut linker)?;
        Ok(Derived { interfaces, component, linker })
    }

    /// The code, and the component for each set of interfaces that has been used, as a program can ship them. Blocks.
    pub fn portable_code(&self) -> Result<Vec<u8>> {
        let (engine, guest) = (engine::portable()?, embedded::guest()?);
        let mut entries = shipped::entry(GUEST_ID, &engine.precompile_module(skeleton::split(&guest)?.code)?)?;
        let mut used: Vec<Interfaces> = self.pool().components.lock().keys().cloned().collect();
        used.sort_by_cached_key(|interfaces| self.component_name(interfaces));
        for interfaces in used {
            let component = engine.precompile_component(&derive(&self.skeleton, |name| interfaces.keeps(name))?)?;
            entries.extend(shipped::entry(&self.component_name(&interfaces), &component)?);
        }
        Ok(entries)
    }

    fn component_name(&self, interfaces: &Interfaces) -> String {
        let names: Vec<&str> = interfaces.0.iter().map(|interface| interface.name.as_str()).collect();
        key("component", &[&self.skeleton, names.join(" ").as_bytes(), RECIPE.as_bytes()])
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
    let skeleton = cache.read(skeleton)?;
    let memory = Reopenable::new(cache, memory, cached(engine, cache, memory)?);
    let pool = new_pool(engine, cache, memory, code, cached(engine, cache, code)?);
    Some(Parts { skeleton, pool })
}

fn compile_parts(engine: &Engine, cache: &Cache) -> Result<Parts> {
    cache.remove_stale();
    let guest = embedded::guest()?;
    let split = skeleton::split(&guest)?;
    let [memory_key, code_key] = [split.memory, split.code].map(|wasm| key("module", &[wasm, &compatibility(engine)]));
    let compile_code = || shipped::or_compiled(engine, GUEST_ID, || Module::new(engine, split.code));
    let (memory, code) = std::thread::scope(|scope| {
        let memory = scope.spawn(|| cached_or_made(engine, cache, &memory_key, || Module::new(engine, split.memory)));
        let code = cached_or_made(engine, cache, &code_key, compile_code);
        (memory.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), code)
    });
    let (memory, code) = (Reopenable::new(cache, &memory_key, memory?), code?);
    let skeleton_key = key("skeleton", &[&split.skeleton]);
    cache.write(&skeleton_key, &split.skeleton);
    cache.write(&parts_key(engine), format!("{skeleton_key}\n{memory_key}\n{code_key}").as_bytes());
    Ok(Parts { skeleton: split.skeleton, pool: new_pool(engine, cache, memory, &code_key, code) })
}

fn new_pool(engine: &Engine, cache: &Cache, memory: Reopenable, code_key: &str, code: Module) -> Pool {
    Pool::new(engine.clone(), memory, code.clone(), Reopenable::new(cache, code_key, code))
}
