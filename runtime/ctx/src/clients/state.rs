//! `ctx.state`.

use async_trait::async_trait;
use demiurge_grants::{Capability, Name, StateScope};
use demiurge_sandbox::wit::types::{RefusalKind, StateChange, StateKey};
use demiurge_sandbox::{Answer, wit};
use demiurge_store::{StateOp, StatePath};
use demiurge_surface::policy::cite_limit;
use parking_lot::{MappedMutexGuard, MutexGuard};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::HostError;
use crate::guest::{Guest, parse};
use crate::script::{Script, double};
use crate::view::{Row, View, row};

/// Far more than the store takes. It only spares copying a list of any length.
const MOST_PARTS: usize = 1024;

pub(super) fn rows<H: StateHost + ?Sized>() -> Vec<Row> {
    vec![
        row!(H, state_core_read, State).granted_by(Name::StateCoreRead),
        row!(H, state_core_write, State).granted_by(Name::StateCoreWrite),
        row!(H, state_sender_read, State).granted_by(Name::StateSenderRead),
        row!(H, state_sender_write, State).granted_by(Name::StateSenderWrite),
        row!(H, state_session_read, State).granted_by(Name::StateSessionRead),
        row!(H, state_session_write, State).granted_by(Name::StateSessionWrite),
    ]
}

#[async_trait]
pub trait StateHost: Send + Sync + 'static {
    async fn state_get(&self, scope: StateScope, key: StatePath) -> Result<Option<Value>, HostError>;

    async fn state_snapshot(&self, scope: StateScope) -> Result<Map<String, Value>, HostError>;

    /// Gives the key's new value.
    async fn state_write(
        &self,
        scope: StateScope,
        key: StatePath,
        op: StateOp,
        operand: Value,
    ) -> Result<Value, HostError>;
}

macro_rules! scope {
    ($scope:expr, $reader:ident $read:expr, $writer:ident $write:expr) => {
        impl<H: StateHost + ?Sized> wit::$reader::Host for View<'_, H> {
            async fn get(&mut self, key: String) -> Answer<Option<String>> {
                wit::$reader::Host::get_at(self, StateKey::Dotted(key)).await
            }

            async fn get_at(&mut self, key: StateKey) -> Answer<Option<String>> {
                let key = allowed(&self.guest, $read, key)?;
                let value = self.clock().within(self.host()?.state_get($scope, key)).await??;
                Ok(value.map(|value| value.to_string()))
            }

            async fn snapshot(&mut self) -> Answer<String> {
                need_every_key(&self.guest, $read)?;
                let whole = self.clock().within(self.host()?.state_snapshot($scope)).await??;
                Ok(Value::from(whole).to_string())
            }
        }

        impl<H: StateHost + ?Sized> wit::$writer::Host for View<'_, H> {
            async fn write(&mut self, key: String, change: StateChange) -> Answer<Option<String>> {
                wit::$writer::Host::write_at(self, StateKey::Dotted(key), change).await
            }

            async fn write_at(&mut self, key: StateKey, change: StateChange) -> Answer<Option<String>> {
                let key = allowed(&self.guest, $write, key)?;
                let may_read = self.guest.component.grants().allows(&Capability::named($read, key.to_string()));
                let (op, operand) = checked(&self.guest, &change)?;
                let value = self.clock().within(self.host()?.state_write($scope, key, op, operand)).await??;
                Ok(may_read.then(|| value.to_string()))
            }

            async fn delete(&mut self, key: StateKey) -> Answer<()> {
                let key = allowed(&self.guest, $write, key)?;
                self.clock().within(self.host()?.state_write($scope, key, StateOp::Delete, Value::Null)).await??;
                Ok(())
            }
        }
    };
}

scope!(StateScope::Core, state_core_read Name::StateCoreRead, state_core_write Name::StateCoreWrite);
scope!(StateScope::Sender, state_sender_read Name::StateSenderRead, state_sender_write Name::StateSenderWrite);
scope!(StateScope::Session, state_session_read Name::StateSessionRead, state_session_write Name::StateSessionWrite);

/// A grant is matched against the key as it is written, in which a dot within a part is not one between parts.
fn allowed(guest: &Guest, name: Name, key: StateKey) -> Answer<StatePath> {
    let key = match key {
        StateKey::Dotted(dotted) => StatePath::Dotted(dotted),
        StateKey::Parts(parts) if (1..=MOST_PARTS).contains(&parts.len()) => StatePath::Parts(parts),
        StateKey::Parts(_) => return Err(RefusalKind::Invalid.because("a state key's list is empty, or far too long")),
    };
    guest.need(name, &key.to_string())?;
    Ok(key)
}

fn need_every_key(guest: &Guest, read: Name) -> Answer<()> {
    let needed = Capability::bare(read);
    if !guest.component.grants().allows(&needed) {
        return Err(guest.lacks(needed, "*"));
    }
    guest.used(needed, "*");
    Ok(())
}

fn checked(guest: &Guest, change: &StateChange) -> Answer<(StateOp, Value)> {
    let (StateChange::Set(json) | StateChange::Merge(json) | StateChange::Append(json)) = change;
    // The store checks the exact size. This only spares parsing text that is too long even if all of it is escapes.
    let limit = guest.services.limits.state_value;
    if json.len() / 4 > limit.bytes() {
        return Err(RefusalKind::Failed
            .because(format!("a state value can be at most {limit} ({})", cite_limit("state_value"))));
    }
    Ok(match change {
        StateChange::Set(_) => (StateOp::Set, parse(json, "the value")?),
        StateChange::Merge(_) => (StateOp::Merge, Value::Object(parse(json, "the value to merge")?)),
        StateChange::Append(_) => (StateOp::Append, parse(json, "the value")?),
    })
}

double! {
    given {
        state: State,
    }
    noted {
        /// As it was after the call.
        state: State,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct State {
    pub session: Map<String, Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub sender: Map<String, Value>,
    pub core: Map<String, Value>,
}

impl Script {
    fn scope(&self, scope: StateScope) -> MappedMutexGuard<'_, Map<String, Value>> {
        MutexGuard::map(self.noted.lock(), |noted| match scope {
            StateScope::Core => &mut noted.state.state.core,
            StateScope::Sender => &mut noted.state.state.sender,
            StateScope::Session => &mut noted.state.state.session,
        })
    }
}

#[async_trait]
impl StateHost for Script {
    async fn state_get(&self, scope: StateScope, key: StatePath) -> Result<Option<Value>, HostError> {
        Ok(demiurge_store::find_in(&self.scope(scope), key))
    }

    async fn state_snapshot(&self, scope: StateScope) -> Result<Map<String, Value>, HostError> {
        Ok(self.scope(scope).clone())
    }

    async fn state_write(
        &self,
        scope: StateScope,
        key: StatePath,
        op: StateOp,
        operand: Value,
    ) -> Result<Value, HostError> {
        Ok(demiurge_store::change_in(&mut self.scope(scope), op, key, operand)?)
    }
}
