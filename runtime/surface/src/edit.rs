//! Edits to YAML text that keep the author's comments: those of any file, and those of `pipelines.yaml`.

use std::path::Path;

pub use demiurge_files::edit::{change, in_brackets, remove, set};
use demiurge_files::edit::{keys_beside_block_list, parse};
use demiurge_grants::{Lane, Phase};

use crate::Fault;
use crate::manifest::PipelinesManifest;

/// Where a slot goes in its lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place<'a> {
    First,
    Last,
    Before(&'a str),
    After(&'a str),
}

/// Adds a slot to the text of `pipelines.yaml`. [`remove_slot`] undoes it.
pub fn insert_slot(
    path: &Path,
    text: &str,
    phase: Phase,
    lane: Lane,
    id: &str,
    place: Place<'_>,
) -> Result<String, Fault> {
    let pipelines: PipelinesManifest = parse(path, text)?;
    if let Some(rule) = phase.refuses(lane) {
        return Err(Fault::new(path, rule));
    }
    if Lane::ALL.iter().any(|&lane| pipelines.ids(phase, lane).iter().any(|listed| listed == id)) {
        return Err(Fault::new(path, format!("`{id}` is already in the {phase} pipeline")));
    }
    let mut ids: Vec<&str> = pipelines.ids(phase, lane).iter().map(String::as_str).collect();
    let index_of = |neighbour: &str| {
        ids.iter().position(|listed| *listed == neighbour).ok_or_else(|| {
            let message = format!("`{id}` is to go beside `{neighbour}`, which is not in `{phase}.{lane}`");
            Fault::new(path, message).suggest(neighbour, ids.iter().copied())
        })
    };
    let index = match place {
        Place::First => 0,
        Place::Last => ids.len(),
        Place::Before(neighbour) => index_of(neighbour)?,
        Place::After(neighbour) => index_of(neighbour)? + 1,
    };
    ids.insert(index, id);
    let edited = set(path, text, &[phase.as_str(), lane.as_str()], &ids)?;
    Ok(if index + 1 < ids.len() { above_comments(text, &edited) } else { edited })
}

/// Moves the item that `edited` adds above the comments before it, since they are about the item that follows.
pub(crate) fn above_comments(text: &str, edited: &str) -> String {
    let mut lines: Vec<&str> = edited.split_inclusive('\n').collect();
    let added = text.split_inclusive('\n').zip(&lines).take_while(|(old, new)| old == *new).count();
    if lines.get(added).is_some_and(|line| line.trim_start().starts_with("- ")) {
        let comments = lines[..added].iter().rev().take_while(|line| line.trim_start().starts_with('#')).count();
        let length = lines.len().saturating_sub(text.split_inclusive('\n').count());
        lines[added - comments..added + length].rotate_right(length);
    }
    lines.concat()
}

/// Takes a slot out of the text of `pipelines.yaml`, if it is there.
pub fn remove_slot(path: &Path, text: &str, phase: Phase, id: &str) -> Result<String, Fault> {
    let pipelines: PipelinesManifest = parse(path, text)?;
    let mut text = text.to_owned();
    for &lane in Lane::ALL.iter().filter(|&&lane| pipelines.ids(phase, lane).iter().any(|listed| listed == id)) {
        let rest: Vec<&String> = pipelines.ids(phase, lane).iter().filter(|listed| *listed != id).collect();
        let keys = [phase.as_str(), lane.as_str()];
        // A lane that was `[]` is still in brackets. One that was absent was written as lines, and goes again.
        let lanes = keys_beside_block_list(&text, keys).filter(|_| rest.is_empty());
        let without = lanes.map(|others| remove(path, &text, if others == 0 { &keys[..1] } else { &keys }));
        let keeps_comments = |shorter: &String| shorter.matches('#').count() == text.matches('#').count();
        text = match without.transpose()?.filter(keeps_comments) {
            Some(shorter) => shorter,
            None => set(path, &text, &keys, &rest)?,
        };
    }
    Ok(text)
}
