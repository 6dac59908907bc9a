//! Which folders a component's grants open, and which grant a path would need.

use std::path::{Path, PathBuf};

use demiurge_grants::{Capability, DATA_FOLDERS, Folder, Grants, Name, Root, Target};
use demiurge_sandbox::{CORE, Mount, SITE_PACKAGES, Source};
use demiurge_surface::{Component, Core, Home};

use crate::call::TurnInfo;
use crate::code::in_guest;

/// `ctx.data_dir`.
const OWN: &str = "/own";
const SCRATCH: &str = "/tmp";

/// The mounts other than the component's code.
pub(crate) fn of(home: &Home, core: &Core, component: &Component, turn: &TurnInfo) -> Vec<Mount> {
    let grants = component.grants();
    let scratch = Source::Scratch(home.runtime_dir().join("scratch"));
    let mut mounts = vec![Mount::new(SCRATCH, if grants.holds(Name::FsWrite) { scratch } else { Source::Closed })];
    if turn.workspace.parent().is_some() {
        mounts.push(Mount::new(&turn.workspace, Source::Closed));
    }
    mounts.extend(DATA_FOLDERS.map(|name| Mount::new(in_guest(name), Source::Closed)));
    mounts.push(Mount::new(OWN, Source::Closed));
    if turn.session_dir.is_absolute() {
        mounts.push(Mount::new(&turn.session_dir, Source::read_only(turn.session_dir.clone())));
    }

    for (folder, writable) in granted_folders(grants) {
        let mut open = |top: PathBuf, base: PathBuf, below: &[String]| {
            let at = below.iter().fold(top, |at, name| at.join(name));
            mounts.push(Mount::new(at, Source::Host { base, below: below.to_vec(), writable }));
        };
        match (folder.root(), folder.below()) {
            (Root::Workspace, below) if turn.mount_workspace => {
                open(turn.workspace.clone(), turn.workspace.clone(), below)
            }
            (Root::Workspace, _) => {}
            (Root::Session, below) => open(turn.session_dir.clone(), turn.session_dir.clone(), below),
            (Root::Own, _) => {
                open(OWN.into(), home.runtime_dir().join("data").join(&component.authority.data_name), &[])
            }
            (Root::Core, [name, below @ ..]) => open(in_guest(name).into(), core.root.join(name), below),
            (Root::Core, []) => {
                DATA_FOLDERS.iter().for_each(|name| open(in_guest(name).into(), core.root.join(name), &[]))
            }
        }
    }

    // Packages find their core by walking up to this file. The real one can hold credentials.
    let identity = format!("schema_version: 1\nagent:\n  id: {}\n", serde_json::Value::from(core.id.as_str()));
    mounts.push(Mount::new(in_guest("agent.yaml"), Source::Bytes(identity.into_bytes().into())));
    let libraries = home.libraries_dir(component.authority.environment.as_deref());
    mounts.push(Mount::new(SITE_PACKAGES, Source::Dependencies(libraries)));
    mounts
}

/// Each folder with whether it is writable, those to read first. A grant that another covers is left out, so that a
/// folder to read never hides part of one to write.
fn granted_folders(grants: &Grants) -> Vec<(Folder, bool)> {
    let files = grants.iter().filter(|grant| matches!(grant.name(), Name::FsRead | Name::FsWrite));
    let needed = files.filter(|grant| !grants.iter().any(|other| other != *grant && other.covers(grant)));
    let folders = needed.flat_map(|grant| {
        let folders = match grant.target() {
            Target::Folder(folder) => vec![folder.clone()],
            _ => [Root::Workspace, Root::Session, Root::Core].map(Folder::whole).into(),
        };
        folders.into_iter().map(|folder| (folder, grant.name() == Name::FsWrite))
    });
    let is_writable = |folder: &Folder| grants.allows(&Capability::folder(Name::FsWrite, folder.clone()));
    folders.filter(|(folder, writable)| *writable || !is_writable(folder)).collect()
}

/// Which grant, if any, decides whether the guest may use a path.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Location {
    /// The narrowest scope that holds it.
    Folder(Folder),
    /// The private `/tmp`, which any `fs.write` adds.
    Scratch,
    /// No grant opens it.
    Other,
}

/// `folder` is the one that the guest works in. A scope is at most `depth` names below its root.
pub(crate) fn location(turn: &TurnInfo, folder: &Path, depth: usize) -> Location {
    let is_data =
        |below: &Path| below.iter().next().is_some_and(|first| DATA_FOLDERS.iter().any(|name| first == *name));
    let roots = [(turn.session_dir.as_path(), "session"), (Path::new(CORE), "core"), (&turn.workspace, "workspace")];
    let found = roots
        .into_iter()
        .find_map(|(top, root)| Some((folder.strip_prefix(top).ok().filter(|_| top.is_absolute())?, root)));
    match found {
        _ if folder.starts_with(OWN) => Location::Folder(Folder::whole(Root::Own)),
        Some((below, "core")) if !is_data(below) => Location::Other,
        Some((below, root)) => {
            let names: Vec<_> =
                std::iter::once(root.into()).chain(below.iter().take(depth).map(|n| n.to_string_lossy())).collect();
            // A name that a grant cannot spell is covered by the folder above it.
            let spelt = (1..=names.len()).rev().find_map(|count| Folder::parse(&names[..count].join("/")).ok());
            spelt.map_or(Location::Other, Location::Folder)
        }
        None if folder.starts_with(SCRATCH) => Location::Scratch,
        None => Location::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folders(grants: &[&str]) -> Vec<String> {
        let grants = grants.iter().map(|grant| grant.parse::<Capability>().unwrap()).collect();
        granted_folders(&grants).iter().map(|(folder, writable)| format!("{folder} {writable}")).collect()
    }

    #[test]
    fn a_folder_to_read_never_hides_one_to_write() {
        assert_eq!(folders(&["fs.write:workspace", "fs.read:workspace/a"]), ["workspace true"]);
        assert_eq!(folders(&["fs.read", "fs.write:workspace"]), ["session false", "core false", "workspace true"]);
        assert_eq!(folders(&["fs.read:workspace", "fs.write:workspace/a"]), ["workspace false", "workspace/a true"]);
    }
}
