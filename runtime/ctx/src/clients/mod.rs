//! The clients of `ctx`, a module each. A module has its rows, which say who has each of its interfaces; its host
//! functions, which check targets and sizes; the trait that it needs of a turn; and that trait's double for
//! `cases.yaml`. JSON arrives as text that the guest may have malformed.

pub mod agents;
pub mod artifact;
pub mod capability;
pub mod delivery;
pub mod effects;
mod files;
pub mod history;
pub mod http;
pub mod marks;
pub mod model;
pub mod output;
pub mod prompt;
pub mod state;
pub mod tools;
pub mod turn;

use std::path::Path;
use std::sync::LazyLock;

use demiurge_grants::{Capability, Client, Role};
use demiurge_sandbox::wit::types::{self, Refusal};
use demiurge_sandbox::{Answer, Barrier, Ctx, FileUse, Interfaces};
use demiurge_surface::Component;
use serde::de::MapAccess;

use crate::guest::{Auditor, Guest, brief, holds};
use crate::view::Row;

macro_rules! clients {
    ($($module:ident $(: $host:ident)?,)*) => {
        /// The turn, as one call of a slot or tool reaches it. Each request has passed the checks of grant, phase, lane
        /// and size before it arrives.
        pub trait Host: Auditor $($(+ $module::$host)?)* {}

        impl<T: Auditor $($(+ $module::$host)?)*> Host for T {}

        static ROWS: LazyLock<Vec<Row>> =
            LazyLock::new(|| [$($module::rows::<dyn Host>()),*].into_iter().flatten().collect());

        /// The turn that the slot, tool or command finds itself in.
        #[derive(Clone, Debug, Default, schemars::JsonSchema)]
        #[schemars(deny_unknown_fields)]
        pub struct Given { $(#[schemars(flatten)] pub $module: $module::Given,)* }

        /// What the call asked of a scripted turn.
        #[derive(Debug, Default, serde::Serialize)]
        pub struct Noted { $(#[serde(flatten)] pub $module: $module::Noted,)* }

        pub(crate) static GIVEN_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| [$($module::Given::KEYS),*].concat());

        impl Given {
            pub(crate) fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
                $(self.$module.read(key, map)?;)*
                Ok(())
            }
        }
    };
}

clients! {
    agents: AgentsHost,
    capability,
    delivery: DeliveryHost,
    effects: EffectsHost,
    history: HistoryHost,
    http: HttpHost,
    marks: MarksHost,
    model: ModelHost,
    output: OutputHost,
    prompt: PromptHost,
    state: StateHost,
    tools: ToolsHost,
    turn: TurnHost,
}

/// The interfaces that a component has in this place. This is what enforces phases, lanes and guarded clients.
pub(crate) fn interfaces(component: &Component, role: Role) -> Interfaces {
    select(|row| row.suits(role) && row.grant.is_none_or(|name| holds(component, name)))
}

/// Those that only report, which every call has.
pub(crate) fn basic_interfaces() -> Interfaces {
    select(|row| row.client.is_none() && row.grant.is_none())
}

fn select(keep: impl Fn(&Row) -> bool) -> Interfaces {
    Interfaces(ROWS.iter().filter(|row| keep(row)).map(|row| &row.interface).collect())
}

/// Which of the SDK's classes `ctx` is. That follows from the clients of the phase.
pub(crate) fn context(role: Role) -> types::Role {
    match role.is_parallel() {
        _ if role.has(Client::Bootstrap) => types::Role::Bootstrap,
        false if role.has(Client::Input) => types::Role::Input,
        true if role.has(Client::Input) => types::Role::ParallelInput,
        false if role.has(Client::Output) => types::Role::Output,
        true if role.has(Client::Output) => types::Role::ParallelOutput,
        _ => types::Role::Tool,
    }
}

impl Ctx for Guest {
    fn missed_library(&self, name: &str) -> Answer<()> {
        capability::missed_library(self, name)
    }

    fn called_absent(&self, interface: &str) -> String {
        let target = format!("demiurge:ctx/{}", brief(interface));
        let row = ROWS.iter().find(|row| row.interface.name == interface && row.suits(self.role));
        let refusal = match row.and_then(|row| row.grant) {
            Some(name) => self.lacks(Capability::bare(name), &target),
            None => self.deny(None, &target, format!("{target} is not available in this phase or lane")),
        };
        refusal.message
    }

    fn admit_file(&self, path: &Path, how: FileUse, deep: bool) -> Answer<()> {
        files::admit(self, path, how, deep)
    }

    fn used_file(&self, path: &Path, how: FileUse) {
        files::used(self, path, how);
    }

    fn refused_file(&self, path: &Path, how: FileUse, barrier: Barrier) -> Refusal {
        files::refused(self, path, how, barrier)
    }
}
