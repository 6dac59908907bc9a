//! The memory that every instance starts from, mapped while calls keep coming and let go when they stop.
//!
//! The pool keeps the pages that a call touched, and only resets those that it wrote, so the next call has no page faults.
//! That holds about 12 MiB for each place in the pool. wasmtime gives back those of the snapshot when the module is dropped.

use std::collections::HashMap;

use parking_lot::Mutex;
use wasmtime::component::{Component, Linker};
use wasmtime::{Module, Result};

use crate::Interfaces;
use crate::compiled::Reopenable;
use crate::skeleton::{CODE, MEMORY};
use crate::state::State;
use crate::wit::GuestPre;

/// The component for one set of interfaces, with all that it imports but the code and the memory.
pub(crate) struct Derived {
    pub interfaces: Interfaces,
    pub component: Component,
    pub linker: Linker<State>,
}

pub(crate) struct Snapshot {
    pub source: Reopenable,
    code: Module,
    mapped: Mutex<Option<Mapped>>,
}

struct Mapped {
    memory: Module,
    guests: HashMap<Interfaces, GuestPre<State>>,
}

impl Snapshot {
    pub fn new(source: Reopenable, code: Module) -> Snapshot {
        Snapshot { source, code, mapped: Mutex::new(None) }
    }

    pub fn link(&self, derived: &Derived) -> Result<GuestPre<State>> {
        let mut mapped = self.mapped.lock();
        let Mapped { memory, guests } = match &mut *mapped {
            Some(mapped) => mapped,
            none => none.insert(Mapped { memory: self.source.open(derived.linker.engine())?, guests: HashMap::new() }),
        };
        if let Some(guest) = guests.get(&derived.interfaces) {
            return Ok(guest.clone());
        }
        let mut linker = derived.linker.clone();
        linker.root().module(CODE, &self.code)?;
        linker.root().module(MEMORY, memory)?;
        let guest = GuestPre::new(linker.instantiate_pre(&derived.component)?)?;
        guests.insert(derived.interfaces.clone(), guest.clone());
        Ok(guest)
    }

    /// A call that is under way keeps what it uses.
    pub fn release(&self) {
        let mapped = self.mapped.lock().take();
        drop(mapped);
    }
}
