//! `ctx.state`.

use async_trait::async_trait;
use demiurge_grants::{Capability, Name, StateScope};
use demiurge_sandbox::wit::types::{self, RefusalKind};
use demiurge_sandbox::{Answer, wit};
use serde_json::{Map, Value};

use crate::error::HostError;
use crate::guest::{Guest, parse};
use crate::view::{Row, View, row};

pub(super) fn rows<H: StateHost + ?Sized>() -> Vec<Row> {
    vec![
        row!(H, state_core_read, State).granted_by(Name::StateCoreRead),
        row!(H, state_core_write, State).granted_by(Name::StateCoreWrite),
        row!(H, state_session_read, State).granted_by(Name::StateSessionRead),
        row!(H, state_session_write, State).granted_by(Name::StateSessionWrite),
    ]
}

#[async_trait]
pub trait StateHost: Send + Sync + 'static {
    async fn state_get(&self, scope: StateScope, key: &str) -> Result<Option<Value>, HostError>;

    async fn state_snapshot(&self, scope: StateScope) -> Result<Map<String, Value>, HostError>;

    /// Gives the key's new value.
    async fn state_write(&self, scope: StateScope, key: &str, change: StateChange) -> Result<Value, HostError>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum StateChange {
    Set(Value),
    Merge(Map<String, Value>),
    Append(Value),
}

macro_rules! scope {
    ($scope:expr, $reader:ident $read:expr, $writer:ident $write:expr) => {
        impl<H: StateHost + ?Sized> wit::$reader::Host for View<'_, H> {
            async fn get(&mut self, key: String) -> Answer<Option<String>> {
                self.guest.need($read, &key)?;
                let value = self.clock().within(self.host()?.state_get($scope, &key)).await??;
                Ok(value.map(|value| value.to_string()))
            }

            async fn snapshot(&mut self) -> Answer<String> {
                need_every_key(&self.guest, $read)?;
                let whole = self.clock().within(self.host()?.state_snapshot($scope)).await??;
                Ok(Value::from(whole).to_string())
            }
        }

        impl<H: StateHost + ?Sized> wit::$writer::Host for View<'_, H> {
            async fn write(&mut self, key: String, change: types::StateChange) -> Answer<Option<String>> {
                self.guest.need($write, &key)?;
                let change = checked(&self.guest, &change)?;
                let value = self.clock().within(self.host()?.state_write($scope, &key, change)).await??;
                Ok(self.guest.component.grants().allows(&Capability::named($read, key)).then(|| value.to_string()))
            }
        }
    };
}

scope!(StateScope::Core, state_core_read Name::StateCoreRead, state_core_write Name::StateCoreWrite);
scope!(StateScope::Session, state_session_read Name::StateSessionRead, state_session_write Name::StateSessionWrite);

fn need_every_key(guest: &Guest, read: Name) -> Answer<()> {
    let needed = Capability::bare(read);
    if !guest.component.grants().allows(&needed) {
        return Err(guest.lacks(needed, "*"));
    }
    guest.used(needed, "*");
    Ok(())
}

fn checked(guest: &Guest, change: &types::StateChange) -> Answer<StateChange> {
    let (types::StateChange::Set(json) | types::StateChange::Merge(json) | types::StateChange::Append(json)) = change;
    // The store checks the exact size. This only spares parsing text that is too long even if all of it is escapes.
    let limit = guest.services.limits.state_value;
    if json.len() / 4 > limit.bytes() {
        return Err(RefusalKind::Failed.because(format!("a state value can be at most {limit} (limits.state_value)")));
    }
    Ok(match change {
        types::StateChange::Set(_) => StateChange::Set(parse(json, "the value")?),
        types::StateChange::Merge(_) => StateChange::Merge(parse(json, "the value to merge")?),
        types::StateChange::Append(_) => StateChange::Append(parse(json, "the value")?),
    })
}
