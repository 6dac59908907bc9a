//! `ctx.state` for one run: the store's rules, in memory.

use demiurge_ctx::{HostError, StateChange, StateScope};
use demiurge_store::StateOp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Map, Value};

use crate::case::State;

pub(crate) struct ScratchState(Mutex<State>);

impl ScratchState {
    pub fn new(given: State) -> Self {
        Self(Mutex::new(given))
    }

    pub fn get(&self, scope: StateScope, key: &str) -> Result<Option<Value>, HostError> {
        Ok(demiurge_store::find_in(&self.scope(scope), key))
    }

    pub fn snapshot(&self, scope: StateScope) -> Map<String, Value> {
        self.scope(scope).clone()
    }

    pub fn write(&self, scope: StateScope, key: &str, change: StateChange) -> Result<Value, HostError> {
        let (op, operand) = match change {
            StateChange::Set(value) => (StateOp::Set, value),
            StateChange::Merge(members) => (StateOp::Merge, members.into()),
            StateChange::Append(item) => (StateOp::Append, item),
        };
        demiurge_store::change_in(&mut self.scope(scope), op, key, operand).map_err(|error| match error {
            demiurge_store::Error::Invalid(cause) => HostError::Invalid(cause),
            other => HostError::Failed(other.to_string()),
        })
    }

    pub fn whole(&self) -> State {
        self.0.lock().clone()
    }

    fn scope(&self, scope: StateScope) -> MappedMutexGuard<'_, Map<String, Value>> {
        MutexGuard::map(self.0.lock(), |state| match scope {
            StateScope::Core => &mut state.core,
            StateScope::Session => &mut state.session,
        })
    }
}
