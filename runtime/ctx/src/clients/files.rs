//! What the audit and the guest are told of file operations. The mounts decide them, but for what a setting denies.

use std::path::Path;

use demiurge_grants::{Capability, Denial, Folder, Name, Remedy, Root};
use demiurge_sandbox::wit::types::{Refusal, RefusalKind};
use demiurge_sandbox::{Answer, Barrier, FileUse};
use demiurge_surface::policy::cite_limit;
use demiurge_surface::rules::{Rulebook, Touched};

use crate::guest::{Guest, brief};
use crate::mounts::{Location, location};

fn name(how: FileUse) -> Name {
    if how.writing { Name::FsWrite } else { Name::FsRead }
}

fn locate(guest: &Guest, path: &Path, how: FileUse, depth: usize) -> Location {
    location(&guest.turn, path.parent().filter(|_| !how.is_folder).unwrap_or(path), depth)
}

/// The narrowest grant that allows the use, where one is needed and would do.
pub(super) fn needed(guest: &Guest, path: &Path, how: FileUse) -> Option<Capability> {
    match locate(guest, path, how, usize::MAX) {
        Location::Folder(folder) if how.writing || folder.root() != Root::Session => {
            Some(Capability::folder(name(how), folder))
        }
        _ => None,
    }
}

/// A `deny` holds within the mounts too, since it can be narrower than any grant.
pub(super) fn admit(guest: &Guest, path: &Path, how: FileUse, deep: bool) -> Answer<()> {
    // A setting may name the file itself, where a grant would name its folder.
    let Some(needed) = needed(guest, path, FileUse { is_folder: true, ..how }) else { return Ok(()) };
    let (turn, place) = (&guest.turn, Touched::new(&guest.turn.workspace, path.to_owned()));
    let (book, place) = (Rulebook::new(&guest.core, &turn.callers), place.inside.is_some().then_some(&place));
    let Some(setting) = book.denies_file((&guest.component, &turn.sender), &needed, place, deep) else { return Ok(()) };
    let denial = Denial { needed: needed.clone(), remedy: Remedy::Lift(setting) };
    Err(guest.deny(Some(needed), &path.to_string_lossy(), denial.to_string()))
}

pub(super) fn used(guest: &Guest, path: &Path, how: FileUse) {
    let scratch = || (locate(guest, path, how, 0) == Location::Scratch).then(|| Capability::bare(Name::FsWrite));
    match needed(guest, path, how) {
        Some(capability) => guest.used(capability, &path.to_string_lossy()),
        // Any scope gives the private folder, so this is noted as a check of the bare name.
        None => scratch().into_iter().for_each(|capability| guest.used(capability, "")),
    }
}

pub(super) fn refused(guest: &Guest, path: &Path, how: FileUse, barrier: Barrier) -> Refusal {
    let target = path.to_string_lossy();
    let never = |why: String| guest.deny(None, &target, format!("{}: {why}", brief(&target)));
    let lacks = |folder| guest.lacks(Capability::folder(name(how), folder), &target);
    match (barrier, locate(guest, path, how, 1)) {
        (Barrier::Sensitive, _) => never("a sensitive name, which no capability opens".into()),
        (Barrier::Link, _) => never("a slot or tool cannot make or move a link, nor have one as its granted folder".into()),
        (Barrier::Quota, _) => {
            let limit = guest.services.limits.call_writes;
            Refusal { kind: RefusalKind::Io, ..never(format!("one call may write at most {limit} ({})", cite_limit("call_writes"))) }
        }
        (_, Location::Folder(folder)) if folder.root() == Root::Workspace && !guest.turn.mount_workspace => {
            never("the workspace overlaps the runtime home, so it is not mounted; choose another with --workspace".into())
        }
        (_, Location::Folder(folder)) => lacks(folder),
        (_, Location::Scratch) => {
            let needed = Capability::folder(Name::FsWrite, Folder::whole(Root::Own));
            let denial = guest.component.denial(needed.clone());
            let message = format!("/tmp is a private folder that comes with any fs.write grant, never the host's: {denial}");
            guest.deny(Some(needed), &target, message)
        }
        (Barrier::Ungranted, Location::Other) => never("code is read-only. To keep files, use ctx.data_dir with fs.write:own".into()),
        (_, Location::Other) => {
            never("no capability opens this path. fs.read and fs.write reach the workspace, the session's folder and the core's data folders".into())
        }
    }
}
