//! The interfaces that a component may have or lack, and the linking of those that it has.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use wasmtime::component::{HasSelf, Linker};
use wasmtime_wasi::cli::{WasiCli, WasiCliView};
use wasmtime_wasi::p2::bindings::{cli, filesystem};

use crate::state::State;
use crate::{fs, wit};

/// The interfaces that every guest has.
const ALWAYS: [&str; 4] = ["files", "modules", "operations", "types"];

/// An interface of `wit/` that a guest has only if its job lists it. Two of the same name are the same.
pub struct Interface {
    pub name: String,
    /// Defines its host functions.
    pub link: fn(&mut Linker<State>) -> wasmtime::Result<()>,
    /// Whether a guest that has it can wait for another guest, as it does for a tool or a child agent.
    pub nests: bool,
}

impl PartialEq for Interface {
    fn eq(&self, other: &Interface) -> bool {
        self.name == other.name
    }
}

impl Eq for Interface {}

impl Hash for Interface {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// Each distinct list of interfaces has a component of its own. The default is empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Interfaces(pub Arc<[&'static Interface]>);

impl Interfaces {
    /// Whether a guest with these has the interface of this name.
    pub(crate) fn has(&self, name: &str) -> bool {
        ALWAYS.contains(&name) || self.0.iter().any(|interface| interface.name == name)
    }

    /// Whether the derived component keeps the guest's import with this full name.
    pub(crate) fn keeps(&self, import: &str) -> bool {
        let (package, name) = import.split('@').next().and_then(|path| path.split_once('/')).unwrap_or_default();
        package != "wasi:sockets" && (package != "demiurge:ctx" || self.has(name))
    }

    /// Defines these interfaces, those that every guest has, and no others.
    pub(crate) fn link(&self, linker: &mut Linker<State>) -> wasmtime::Result<()> {
        wasmtime_wasi::p2::add_to_linker_proxy_interfaces_async(linker)?;
        cli::environment::add_to_linker::<_, WasiCli>(linker, State::cli)?;
        cli::exit::add_to_linker::<_, WasiCli>(linker, State::cli)?;
        cli::terminal_input::add_to_linker::<_, WasiCli>(linker, State::cli)?;
        cli::terminal_output::add_to_linker::<_, WasiCli>(linker, State::cli)?;
        cli::terminal_stdin::add_to_linker::<_, WasiCli>(linker, State::cli)?;
        cli::terminal_stdout::add_to_linker::<_, WasiCli>(linker, State::cli)?;
        cli::terminal_stderr::add_to_linker::<_, WasiCli>(linker, State::cli)?;
        filesystem::preopens::add_to_linker::<_, fs::HasFiles>(linker, State::files)?;
        filesystem::types::add_to_linker::<_, fs::HasFiles>(linker, State::files)?;

        wit::types::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        wit::files::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        wit::modules::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        wit::operations::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        self.0.iter().try_for_each(|interface| (interface.link)(linker))
    }
}
