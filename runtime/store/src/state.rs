//! `ctx.state`: one JSON object for each core and each session, addressed by dotted keys.
//!
//! Each top-level member is a record of its own, so a write costs the size of that member and not of the scope.

use demiurge_surface::{Limits, Size};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::table::depth;
use crate::{Error, Result, Table, Tx, View};

const LONGEST_KEY: usize = 1024;
/// Leaves room for the documents that wrap a value, under the depth at which JSON readers give up.
const DEEPEST_VALUE: usize = 100;

/// By `(kind of scope, its id, name)`.
const MEMBERS: Table<Member> = Table::new("state");
/// By `(kind of scope, its id)`.
const SIZES: Table<usize> = Table::new("state_sizes");

/// The most JSON in one top-level member, and in all those of a scope with their names.
#[derive(Debug, Clone, Copy)]
pub struct StateLimits {
    pub value: Size,
    pub scope: Size,
}

impl From<&Limits> for StateLimits {
    fn from(limits: &Limits) -> Self {
        Self { value: limits.state_value, scope: limits.state_scope }
    }
}

impl Default for StateLimits {
    fn default() -> Self {
        Self::from(&Limits::default())
    }
}

#[derive(Serialize, Deserialize)]
struct Member {
    name: String,
    value: Value,
    bytes: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    Core(String),
    Session(String),
}

impl Scope {
    fn key(&self) -> (&'static str, &str) {
        match self {
            Self::Core(id) => ("core", id),
            Self::Session(id) => ("session", id),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StateOp {
    Set,
    /// Puts the members of an object into the object at the key, one level deep.
    Merge,
    /// Adds one item to the list at the key.
    Append,
}

impl View<'_> {
    /// The value at a dotted key, if there is one. A key with no name in it gives the whole scope.
    pub fn state(&self, scope: &Scope, key: &str) -> Result<Option<Value>> {
        let mut names = names(key);
        let Some(first) = names.next() else { return Ok(Some(self.state_snapshot(scope)?.into())) };
        let member = self.get(MEMBERS, (scope.key(), first))?;
        Ok(member
            .and_then(|member| names.try_fold(member.value, |mut value, name| value.as_object_mut()?.remove(name))))
    }

    pub fn state_snapshot(&self, scope: &Scope) -> Result<Map<String, Value>> {
        Ok(self.all(MEMBERS, scope.key())?.into_iter().map(|member| (member.name, member.value)).collect())
    }
}

impl Tx<'_> {
    /// Changes the value at a dotted key, making the objects on the way to it, and returns its new value.
    pub fn change_state(
        &mut self,
        scope: &Scope,
        op: StateOp,
        key: &str,
        operand: Value,
        limits: StateLimits,
    ) -> Result<Value> {
        let name = names(key).next().unwrap_or_default();
        let before = self.get(MEMBERS, (scope.key(), name))?;
        let freed = before.as_ref().map_or(0, |member| member.bytes);
        let Changed { member, target } = changed(before.map(|member| member.value), op, key, operand, limits.value)?;
        let total = self.get(SIZES, scope.key())?.unwrap_or(0).saturating_sub(freed) + member.bytes;
        // A scope that is over a lowered limit can still be made smaller.
        if total > limits.scope.bytes() && member.bytes > freed {
            let ((kind, id), limit) = (scope.key(), limits.scope);
            return Err(Error::Limit(format!(
                "the state of {kind} `{id}` would take {total} bytes, past the limit of {limit} (limits.state_scope); \
                 set the keys that are no longer needed to null"
            )));
        }
        self.put(SIZES, scope.key(), &total)?;
        self.put(MEMBERS, (scope.key(), name), &member)?;
        Ok(target)
    }

    pub(crate) fn clear_state(&mut self, scope: &Scope) -> Result<()> {
        self.delete(SIZES, scope.key())?;
        self.delete_all(MEMBERS, scope.key()).map(drop)
    }
}

/// [`View::state`] on a scope that is held in memory.
pub fn find_in(root: &Map<String, Value>, key: &str) -> Option<Value> {
    let mut names = names(key);
    let Some(first) = names.next() else { return Some(root.clone().into()) };
    names.try_fold(root.get(first)?, |value, name| value.get(name)).cloned()
}

/// [`Tx::change_state`] on a scope that is held in memory, with the default limit on a value and none on the whole.
pub fn change_in(root: &mut Map<String, Value>, op: StateOp, key: &str, operand: Value) -> Result<Value> {
    let before = names(key).next().and_then(|name| root.get(name)).cloned();
    let Changed { member, target } = changed(before, op, key, operand, StateLimits::default().value)?;
    root.insert(member.name, member.value);
    Ok(target)
}

struct Changed {
    member: Member,
    /// The new value at the whole key.
    target: Value,
}

/// `before` is the top-level member that the key starts with.
fn changed(before: Option<Value>, op: StateOp, key: &str, operand: Value, limit: Size) -> Result<Changed> {
    if key.len() > LONGEST_KEY || names(key).count() > DEEPEST_VALUE {
        return Err(Error::Limit(format!("a state key is limited to {LONGEST_KEY} bytes and {DEEPEST_VALUE} parts")));
    }
    let Some(name) = names(key).next() else {
        return Err(Error::Invalid("a state key needs a name, such as `count` or `preferences.tone`".into()));
    };
    let mut root: Map<_, _> = before.map(|value| (name.to_owned(), value)).into_iter().collect();
    let target = apply(&mut root, op, key, operand)?;
    let value = root.remove(name).unwrap_or_default();
    let json = value.to_string();
    if json.len() > limit.bytes() {
        return Err(Error::Limit(format!(
            "the state value `{name}` would take {} bytes, past the limit of {limit} (limits.state_value); \
             spread it over several top-level keys, or keep it in a file",
            json.len()
        )));
    }
    if depth(json.as_bytes()) > DEEPEST_VALUE {
        return Err(Error::Limit(format!("a state value is limited to {DEEPEST_VALUE} levels of nesting")));
    }
    Ok(Changed { member: Member { name: name.into(), value, bytes: name.len() + json.len() }, target })
}

fn names(key: &str) -> impl DoubleEndedIterator<Item = &str> {
    key.split('.').filter(|name| !name.is_empty())
}

fn apply(root: &mut Map<String, Value>, op: StateOp, key: &str, operand: Value) -> Result<Value> {
    let mut names = names(key);
    let last = names.next_back().unwrap_or_default();
    let mut parent = root;
    for name in names {
        let child = parent.entry(name).or_insert_with(|| Map::new().into()).as_object_mut();
        parent =
            child.ok_or_else(|| Error::Invalid(format!("cannot write state `{key}`: `{name}` is not an object")))?;
    }
    let empty = if op == StateOp::Append { Value::Array(Vec::new()) } else { Map::new().into() };
    let target = parent.entry(last).or_insert(empty);
    let refuse = |why: &str| Err(Error::Invalid(format!("cannot {why}")));
    match (op, &mut *target, operand) {
        (StateOp::Set, target, value) => *target = value,
        (StateOp::Merge, Value::Object(members), Value::Object(more)) => members.extend(more),
        (StateOp::Merge, Value::Object(_), _) => {
            return refuse(&format!("merge anything but an object into state `{key}`"));
        }
        (StateOp::Merge, ..) => return refuse(&format!("merge into state `{key}`, which is not an object")),
        (StateOp::Append, Value::Array(items), item) => items.push(item),
        (StateOp::Append, ..) => return refuse(&format!("append to state `{key}`, which is not a list")),
    }
    Ok(target.clone())
}
