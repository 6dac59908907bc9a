//! `ctx.state`.

use demiurge_grants::{Capability, Name};
use demiurge_sandbox::wit::types::{self as wit, RefusalKind};
use demiurge_sandbox::{Answer, StateScope};
use serde_json::Value;

use super::{Guest, parse};
use crate::StateChange;

/// The scope as the host names it, and the capabilities to read and to write it.
fn parts(scope: StateScope) -> (crate::StateScope, Name, Name) {
    match scope {
        StateScope::Core => (crate::StateScope::Core, Name::StateCoreRead, Name::StateCoreWrite),
        StateScope::Session => (crate::StateScope::Session, Name::StateSessionRead, Name::StateSessionWrite),
    }
}

pub(super) async fn get(guest: &Guest, scope: StateScope, key: &str) -> Answer<Option<String>> {
    let (scope, read, _) = parts(scope);
    guest.need(read, key)?;
    Ok(guest.host()?.state_get(scope, key).await?.map(|value| value.to_string()))
}

pub(super) async fn snapshot(guest: &Guest, scope: StateScope) -> Answer<String> {
    let (scope, read, _) = parts(scope);
    let needed = Capability::bare(read);
    if !guest.component.grants().allows(&needed) {
        return Err(guest.lacks(needed, "*"));
    }
    guest.used(needed, "*");
    Ok(Value::from(guest.host()?.state_snapshot(scope).await?).to_string())
}

pub(super) async fn write(
    guest: &Guest,
    scope: StateScope,
    key: &str,
    change: wit::StateChange,
) -> Answer<Option<String>> {
    let (scope, read, write) = parts(scope);
    guest.need(write, key)?;
    let (wit::StateChange::Set(json) | wit::StateChange::Merge(json) | wit::StateChange::Append(json)) = &change;
    // Python writes a character in up to three times its bytes, so this only keeps what cannot fit from being parsed.
    let limit = guest.runner.limits.state_value;
    if json.len() / 4 > limit.bytes() {
        return Err(RefusalKind::Failed.because(format!("a state value can be at most {limit} (limits.state_value)")));
    }
    let change = match &change {
        wit::StateChange::Set(_) => StateChange::Set(parse(json, "the value")?),
        wit::StateChange::Merge(_) => StateChange::Merge(parse(json, "the value to merge")?),
        wit::StateChange::Append(_) => StateChange::Append(parse(json, "the value")?),
    };
    let value = guest.host()?.state_write(scope, key, change).await?;
    Ok(guest.component.grants().allows(&Capability::named(read, key)).then(|| value.to_string()))
}
