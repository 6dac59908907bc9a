//! The interfaces that a component may have or lack, and the linking of those that it has.

use wasmtime::component::{HasSelf, Linker};
use wasmtime_wasi::cli::{WasiCli, WasiCliView};
use wasmtime_wasi::p2::bindings::{cli, filesystem};

use crate::state::State;
use crate::{fs, wit};

macro_rules! interfaces {
    ($($variant:ident $module:ident $name:literal,)*) => {
        /// An interface of `wit/` that depends on a phase, a lane or a grant.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Interface { $($variant,)* }

        impl Interface {
            pub const ALL: &[Interface] = &[$(Interface::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Interface::$variant => $name,)* }
            }

            fn link(self, linker: &mut Linker<State>) -> wasmtime::Result<()> {
                match self { $(Interface::$variant => wit::$module::add_to_linker::<_, HasSelf<_>>(linker, |state| state),)* }
            }
        }
    };
}

interfaces! {
    AgentsRun agents_run "agents-run",
    AgentsSpawn agents_spawn "agents-spawn",
    Bootstrap bootstrap "bootstrap",
    Delivery delivery "delivery",
    History history "history",
    HistoryFull history_full "history-full",
    Http http "http",
    Input input "input",
    InputRewrite input_rewrite "input-rewrite",
    Output output "output",
    Prompt prompt "prompt",
    Skills skills "skills",
    StateCoreRead state_core_read "state-core-read",
    StateCoreWrite state_core_write "state-core-write",
    StateSessionRead state_session_read "state-session-read",
    StateSessionWrite state_session_write "state-session-write",
    Tools tools "tools",
    Turn turn "turn",
    TurnResult turn_result "turn-result",
}

/// A set of interfaces. Each distinct set has a component of its own. The default is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Interfaces(u32);

impl Interfaces {
    pub fn contains(self, interface: Interface) -> bool {
        self.0 & (1 << interface as u32) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Interface> {
        Interface::ALL.iter().copied().filter(move |interface| self.contains(*interface))
    }

    /// Whether the derived component keeps the guest's import with this full name.
    pub(crate) fn keeps(self, import: &str) -> bool {
        let (package, name) = import.split('@').next().and_then(|path| path.split_once('/')).unwrap_or_default();
        let absent = |interface: &Interface| interface.name() == name && !self.contains(*interface);
        package != "wasi:sockets" && !(package == "demiurge:ctx" && Interface::ALL.iter().any(absent))
    }

    /// Defines these interfaces, those that every guest has, and no others.
    pub(crate) fn link(self, linker: &mut Linker<State>) -> wasmtime::Result<()> {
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
        wit::capability::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        wit::files::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        wit::modules::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        wit::operations::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        wit::session::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
        self.iter().try_for_each(|interface| interface.link(linker))
    }
}

impl FromIterator<Interface> for Interfaces {
    fn from_iter<I: IntoIterator<Item = Interface>>(interfaces: I) -> Interfaces {
        Interfaces(interfaces.into_iter().fold(0, |bits, interface| bits | 1 << interface as u32))
    }
}
