//! Which interfaces a component has. This table is the enforcement of phases, lanes and guarded clients.

use demiurge_grants::{Lane, Name, Phase};
use demiurge_sandbox::{Interface, Interfaces};
use demiurge_surface::Component;

use crate::Role;

pub(crate) fn of(component: &Component, role: Role) -> Interfaces {
    Interface::ALL.iter().copied().filter(|one| suits(*one, role) && is_granted(*one, component)).collect()
}

/// Whether a call in this place could have the interface at all.
pub(crate) fn suits(interface: Interface, role: Role) -> bool {
    use Interface::*;
    let in_turn = !matches!(role, Role::Slot(Phase::Bootstrap, _));
    match interface {
        Http => true,
        Bootstrap => !in_turn,
        Turn | Delivery | StateCoreRead | StateCoreWrite | StateSessionRead | StateSessionWrite => in_turn,
        History | HistoryFull | Tools | AgentsRun | AgentsSpawn => in_turn && role != Role::Tool,
        Input => matches!(role, Role::Slot(Phase::Input, _)),
        Prompt | InputRewrite | Skills => role == Role::Slot(Phase::Input, Lane::Serial),
        Output => matches!(role, Role::Slot(Phase::Output, _)),
        TurnResult => role == Role::Slot(Phase::Output, Lane::Serial),
    }
}

/// The capability of which some scope must be held.
pub(crate) fn guard(interface: Interface) -> Option<Name> {
    use Interface::*;
    match interface {
        AgentsRun => Some(Name::AgentsRun),
        AgentsSpawn => Some(Name::AgentsSpawn),
        HistoryFull => Some(Name::HistoryTools),
        Http => Some(Name::NetworkFetch),
        InputRewrite => Some(Name::InputRewrite),
        Skills => Some(Name::SkillActivate),
        StateCoreRead => Some(Name::StateCoreRead),
        StateCoreWrite => Some(Name::StateCoreWrite),
        StateSessionRead => Some(Name::StateSessionRead),
        StateSessionWrite => Some(Name::StateSessionWrite),
        Tools => Some(Name::ToolCall),
        Bootstrap | Delivery | History | Input | Output | Prompt | Turn | TurnResult => None,
    }
}

/// Whether any scope of a capability is held. The operator's own slots see tool calls without a grant.
pub(crate) fn holds(component: &Component, name: Name) -> bool {
    component.grants().holds(name) || (name == Name::HistoryTools && !component.is_packaged())
}

fn is_granted(interface: Interface, component: &Component) -> bool {
    guard(interface).is_none_or(|name| holds(component, name))
}
