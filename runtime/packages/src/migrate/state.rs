//! Copies `state/<core>.json` and `state/sessions/<session>.json` into the store.

use std::path::Path;

use demiurge_store::{Error as StoreError, Scope, StateLimits, StateOp, Store};
use demiurge_surface::Home;
use serde_json::{Map, Value};

use super::{Left, Migration, MovedState};
use crate::error::{Error, Result};

pub(super) fn bring(home: &Home, store: Option<&Store>, preview: bool, migration: &mut Migration) -> Result<()> {
    let failed = |error: StoreError| Error::Refused(error.to_string());
    let mut writes = Vec::new();
    for (folder, kind) in [("state", "core"), ("state/sessions", "session")] {
        let entries = home.root().join(folder).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        for id in names.iter().filter(|name| !name.starts_with('.')).filter_map(|name| name.strip_suffix(".json")) {
            let path = format!("{folder}/{id}.json");
            let scope = if kind == "core" { Scope::Core(id.into()) } else { Scope::Session(id.into()) };
            let mut members = match read(&home.root().join(&path)) {
                Ok(members) => members,
                Err(reason) => {
                    migration.left.push(Left { path, reason });
                    continue;
                }
            };
            // What was written here since is newer.
            let present =
                store.map(|store| store.read(|view| view.state_snapshot(&scope))).transpose().map_err(failed)?;
            members.retain(|name, _| !present.as_ref().is_some_and(|present| present.contains_key(name)));
            if members.is_empty() {
                continue;
            }
            let moved = MovedState { scope: kind, id: id.to_owned(), keys: members.len() };
            match store.filter(|_| !preview) {
                Some(store) => writes.push((path, moved, write(store, scope, members))),
                None => migration.state.push(moved),
            }
        }
    }
    // All were queued before the first is awaited, so that they share commits.
    for (path, moved, outcome) in writes {
        let refusals = futures::executor::block_on(outcome).map_err(failed)?;
        migration.state.push(MovedState { keys: moved.keys - refusals.len(), ..moved });
        migration.left.extend(refusals.into_iter().map(|reason| Left { path: path.clone(), reason }));
    }
    Ok(())
}

/// Gives the reason for each member that the store refuses, such as one that is past a limit.
fn write(
    store: &Store,
    scope: Scope,
    members: Map<String, Value>,
) -> impl Future<Output = Result<Vec<String>, StoreError>> + use<> {
    store.write(move |tx| {
        let mut refusals = Vec::new();
        for (name, value) in members {
            match tx.change_state(&scope, StateOp::Set, &name, value, StateLimits::default()) {
                Err(StoreError::Limit(reason) | StoreError::Invalid(reason)) => refusals.push(reason),
                other => drop(other?),
            }
        }
        Ok(refusals)
    })
}

fn read(path: &Path) -> Result<Map<String, Value>, String> {
    // The file is indented, so it is larger than the same state in the store.
    if path.metadata().is_ok_and(|found| found.len() > 4 * StateLimits::default().scope.bytes() as u64) {
        return Err("it is past the limit of 64 MiB for one scope of state".into());
    }
    let text = std::fs::read_to_string(path).map_err(|error| format!("it cannot be read: {error}"))?;
    let parsed = serde_json::from_str::<Map<String, Value>>(text.trim_start_matches('\u{feff}'));
    let mut members = parsed.map_err(|error| format!("it is not a JSON object, from line {}", error.line()))?;
    members.retain(|name, value| !(name == "schema_version" && *value == 1));
    Ok(members)
}
