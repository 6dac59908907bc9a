//! `ctx.state`: one JSON object for each core, each of its senders and each session.
//!
//! Each top-level member is a record of its own, so a write costs the size of that member and not of the scope.

use std::fmt;

use demiurge_surface::policy::cite_limit;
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
    /// Made by [`Scope::sender`].
    Sender(String),
}

impl Scope {
    /// What one core keeps for the sender with this `CHANNEL:ID`. No core has a slash in its id.
    pub fn sender(core: &str, sender: &str) -> Self {
        Self::Sender(format!("{core}/{sender}"))
    }

    fn key(&self) -> (&'static str, &str) {
        match self {
            Self::Core(id) => ("core", id),
            Self::Session(id) => ("session", id),
            Self::Sender(id) => ("sender", id),
        }
    }
}

/// The way to a value, through the objects that hold it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StatePath {
    /// Names joined by dots.
    Dotted(String),
    /// Names that may hold any text.
    Parts(Vec<String>),
}

impl StatePath {
    fn names(&self) -> Box<dyn DoubleEndedIterator<Item = &str> + '_> {
        match self {
            Self::Dotted(key) => Box::new(key.split('.').filter(|name| !name.is_empty())),
            Self::Parts(parts) => Box::new(parts.iter().map(String::as_str)),
        }
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for StatePath {
    fn from(dotted: &T) -> Self {
        Self::Dotted(dotted.as_ref().to_owned())
    }
}

/// As a grant names it: a backslash goes before each dot or backslash within a part.
impl fmt::Display for StatePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dotted(key) => f.write_str(key),
            Self::Parts(parts) => {
                let escaped: Vec<_> = parts.iter().map(|part| part.replace('\\', r"\\").replace('.', r"\.")).collect();
                f.write_str(&escaped.join("."))
            }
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
    /// Removes the key, if it is set. It takes no operand.
    Delete,
}

impl View<'_> {
    /// The value at a key, if there is one. A key with no name in it gives the whole scope.
    pub fn state(&self, scope: &Scope, key: impl Into<StatePath>) -> Result<Option<Value>> {
        let key = key.into();
        let mut names = key.names();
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
    /// Changes the value at a key, making the objects on the way to it, and returns its new value.
    pub fn change_state(
        &mut self,
        scope: &Scope,
        op: StateOp,
        key: impl Into<StatePath>,
        operand: Value,
        limits: StateLimits,
    ) -> Result<Value> {
        let key = key.into();
        let name = key.names().next().unwrap_or_default();
        let before = self.get(MEMBERS, (scope.key(), name))?;
        let freed = before.as_ref().map_or(0, |member| member.bytes);
        let Changed { member, target } = changed(before.map(|member| member.value), op, &key, operand, limits.value)?;
        let taken = member.as_ref().map_or(0, |member| member.bytes);
        let total = self.get(SIZES, scope.key())?.unwrap_or(0).saturating_sub(freed) + taken;
        // A scope that is over a lowered limit can still be made smaller.
        if total > limits.scope.bytes() && taken > freed {
            let ((kind, id), limit) = (scope.key(), limits.scope);
            return Err(Error::Limit(format!(
                "the state of {kind} `{id}` would take {total} bytes, past the limit of {limit} ({}); \
                 delete the keys that are no longer needed",
                cite_limit("state_scope")
            )));
        }
        self.put(SIZES, scope.key(), &total)?;
        match member {
            Some(member) => self.put(MEMBERS, (scope.key(), name), &member)?,
            None => _ = self.delete(MEMBERS, (scope.key(), name))?,
        }
        Ok(target)
    }

    pub(crate) fn clear_state(&mut self, scope: &Scope) -> Result<()> {
        self.delete(SIZES, scope.key())?;
        self.delete_all(MEMBERS, scope.key()).map(drop)
    }
}

/// [`View::state`] on a scope that is held in memory.
pub fn find_in(root: &Map<String, Value>, key: impl Into<StatePath>) -> Option<Value> {
    let key = key.into();
    let mut names = key.names();
    let Some(first) = names.next() else { return Some(root.clone().into()) };
    names.try_fold(root.get(first)?, |value, name| value.get(name)).cloned()
}

/// [`Tx::change_state`] on a scope that is held in memory, with the default limit on a value and none on the whole.
pub fn change_in(
    root: &mut Map<String, Value>,
    op: StateOp,
    key: impl Into<StatePath>,
    operand: Value,
) -> Result<Value> {
    let key = key.into();
    let name = key.names().next().unwrap_or_default();
    let Changed { member, target } = changed(root.get(name).cloned(), op, &key, operand, StateLimits::default().value)?;
    match member {
        Some(member) => root.insert(member.name, member.value),
        None => root.remove(name),
    };
    Ok(target)
}

struct Changed {
    /// There is none once it is deleted.
    member: Option<Member>,
    /// The new value at the whole key.
    target: Value,
}

/// `before` is the top-level member that the key starts with.
fn changed(before: Option<Value>, op: StateOp, key: &StatePath, operand: Value, limit: Size) -> Result<Changed> {
    if key.to_string().len() > LONGEST_KEY || key.names().count() > DEEPEST_VALUE {
        return Err(Error::Limit(format!("a state key is limited to {LONGEST_KEY} bytes and {DEEPEST_VALUE} parts")));
    }
    let Some(name) = key.names().next() else {
        return Err(Error::Invalid("a state key needs a name, such as `count` or `preferences.tone`".into()));
    };
    let mut root: Map<_, _> = before.map(|value| (name.to_owned(), value)).into_iter().collect();
    let target = apply(&mut root, op, key, operand)?;
    let Some(value) = root.remove(name) else { return Ok(Changed { member: None, target }) };
    let json = value.to_string();
    // A value that is over a lowered limit can still be made smaller.
    if json.len() > limit.bytes() && op != StateOp::Delete {
        return Err(Error::Limit(format!(
            "the state value `{name}` would take {} bytes, past the limit of {limit} ({}); \
             spread it over several top-level keys, or keep it in a file",
            json.len(),
            cite_limit("state_value")
        )));
    }
    if depth(json.as_bytes()) > DEEPEST_VALUE {
        return Err(Error::Limit(format!("a state value is limited to {DEEPEST_VALUE} levels of nesting")));
    }
    Ok(Changed { member: Some(Member { name: name.into(), value, bytes: name.len() + json.len() }), target })
}

fn apply(root: &mut Map<String, Value>, op: StateOp, key: &StatePath, operand: Value) -> Result<Value> {
    let mut names = key.names();
    let last = names.next_back().unwrap_or_default();
    if op == StateOp::Delete {
        let parent = names.try_fold(root, |parent, name| parent.get_mut(name)?.as_object_mut());
        parent.and_then(|parent| parent.remove(last));
        return Ok(Value::Null);
    }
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
        (StateOp::Set | StateOp::Delete, target, value) => *target = value,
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
