//! Where a turn comes from: its sender, its cause and, for a child agent, what it inherits from its caller.

use std::sync::Arc;

use demiurge_ctx::{Clock, Selection};
use demiurge_grants::Lane;
use demiurge_grants::flow::{Effect, Marks};
use demiurge_providers::Model;
use demiurge_surface::{Component, Core, Pipeline, consent};

use super::guarded::Vouchers;
use super::marks::words_of;
use crate::catalog::Catalog;
use crate::request::{Cause, Sender};

pub(super) struct Origin {
    pub sender: Sender,
    pub cause: Cause,
    /// What of the turn's text is the operator's own words.
    pub typed: Option<String>,
    pub is_chat: bool,
    /// The sender's line, if it invokes one of the core's commands or skills.
    pub command: Option<String>,
    /// Whether the reply is shown by a program that may fetch its pictures and hide its addresses.
    pub is_rendered: bool,
    /// Set for a child agent's turn.
    pub lineage: Option<Lineage>,
}

impl Origin {
    pub fn is_child(&self) -> bool {
        self.lineage.is_some()
    }

    /// The session that a person is in: `own`, or that of the first of this turn's callers.
    pub fn root_session<'a>(&'a self, own: &'a str) -> &'a str {
        self.lineage.as_ref().map_or(own, |lineage| &lineage.root_session)
    }

    /// The turn in that session: `own`, or that of the first of this turn's callers.
    pub fn root_turn<'a>(&'a self, own: &'a str) -> &'a str {
        self.lineage.as_ref().map_or(own, |lineage| &lineage.root_turn)
    }

    /// A caller in a turn of `core`, in words, with the chain of callers that led to it.
    pub fn describe(&self, caller: &Caller, core: &str) -> String {
        let who = match caller {
            Caller::Model => "the model".into(),
            Caller::Guest { component, .. } => match component.origin() {
                consent::Origin::Operator => component.path.clone(),
                consent::Origin::Package(package) => format!("{} (package {package})", component.path),
            },
        };
        match &self.lineage {
            Some(lineage) => format!("{who} of {core}, started by {}", lineage.started_by),
            None => who,
        }
    }
}

/// Who calls a tool or starts a child agent.
#[derive(Clone)]
pub(super) enum Caller {
    Model,
    Guest {
        component: Arc<Component>,
        lane: Lane,
        /// The guest's time limit, which stands still while a person is awaited.
        clock: Option<Clock>,
        /// For a tool or a hook, who made the call that it runs in.
        within: Option<Arc<Caller>>,
        /// The marks of what the guest has read by its own grants.
        read: Marks,
    },
}

impl Caller {
    /// As the audit and the trace name it.
    pub fn component(&self) -> &str {
        match self {
            Self::Model => "model",
            Self::Guest { component, .. } => &component.path,
        }
    }

    /// This caller, and those that wait for it.
    fn chain(&self) -> impl Iterator<Item = &Caller> {
        std::iter::successors(Some(self), |caller| match caller {
            Self::Guest { within, .. } => within.as_deref(),
            Self::Model => None,
        })
    }

    /// The slots and tools that have a hand in the call.
    pub fn components(&self) -> impl Iterator<Item = &Arc<Component>> {
        self.chain().filter_map(|caller| match caller {
            Self::Guest { component, .. } => Some(component),
            Self::Model => None,
        })
    }

    /// The marks of the untrusted packages among them.
    pub fn packages(&self) -> Marks {
        self.components().fold(Marks::default(), |marks, component| marks.with(&words_of(&component.trust)))
    }

    /// What this caller's words bring to a session, beyond the marks of its own.
    pub fn words(&self) -> Marks {
        self.chain().fold(self.packages(), |marks, caller| match caller {
            Self::Guest { read, .. } => marks.with(read),
            Self::Model => marks,
        })
    }

    /// Stops the clocks of all the guests that wait for the call, until the value is dropped.
    pub fn pause_clock(&self) -> impl Send + use<> {
        let clocks = self.chain().filter_map(|caller| match caller {
            Self::Guest { clock, .. } => clock.as_ref(),
            Self::Model => None,
        });
        clocks.map(Clock::pause).collect::<Vec<_>>()
    }
}

/// What a child's turn inherits from its caller.
pub(super) struct Lineage {
    pub depth: usize,
    /// The caller in words, with its own callers.
    pub started_by: String,
    pub root_session: String,
    pub root_turn: String,
    pub parent_session: String,
    pub parent_turn: String,
    pub model: Model,
    pub input: Pipeline,
    pub output: Pipeline,
    pub use_bootstrap: bool,
    pub context: Vec<String>,
    pub tools: Selection,
    /// For a package's core, the caller's tools, which it cannot exceed.
    pub ceiling: Option<Arc<Catalog>>,
    /// Whether it or one of its callers is in quarantine, and so has only `read` tools.
    pub is_quarantined: bool,
    pub vouchers: Vouchers,
    /// The cores of the turns that led to it. Its calls pass their hooks and rules too.
    pub callers: Vec<Arc<Core>>,
}

impl Lineage {
    /// Whether the child could be offered any tool whose name starts with `prefix`.
    pub fn may_use_any(&self, prefix: &str) -> bool {
        let selected =
            !matches!(&self.tools, Selection::Only(names) if !names.iter().any(|name| name.starts_with(prefix)));
        selected
            && self
                .ceiling
                .as_ref()
                .is_none_or(|ceiling| ceiling.entries().any(|entry| entry.name().starts_with(prefix)))
    }

    pub fn narrow(&self, whole: &Catalog) -> Catalog {
        let mut catalog = whole.clone();
        if let Selection::Only(names) = &self.tools {
            catalog.retain(|name| names.iter().any(|wanted| wanted == name));
        }
        if let Some(ceiling) = &self.ceiling {
            catalog.confine_to(ceiling);
        }
        if self.is_quarantined {
            let reads = catalog.entries().filter(|entry| entry.labels.effect == Effect::Read);
            let reads: Vec<String> = reads.map(|entry| entry.name().to_owned()).collect();
            catalog.retain(|name| reads.iter().any(|read| read == name));
        }
        catalog
    }
}
