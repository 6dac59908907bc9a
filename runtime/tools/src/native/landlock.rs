//! The Landlock rules of a confined program.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use tokio::process::Command;

use super::Confinement;
use crate::files::HostFolders;

/// The newest rights that are asked for. An older kernel enforces those that it knows.
const RIGHTS: ABI = ABI::V9;

/// Landlock keeps a program without [`privileges`] from the memory, environment and open files of others under `/proc`.
const SYSTEM: &[&str] = &[
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix",
    "/opt",
    "/proc",
    "/sbin",
    "/snap",
    "/sys",
    "/usr",
    "/var/lib/ca-certificates",
    "/run/current-system",
    "/run/systemd/resolve",
    "/run/NetworkManager",
    "/run/resolvconf",
    "/mnt/wsl/resolv.conf",
];

/// Not `/dev/tty`, through which a program could write to the person's terminal.
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

pub(super) fn gap() -> Option<&'static str> {
    if !governs(AccessFs::from_all(ABI::V1)) {
        Some("Programs are not confined, as this kernel has no Landlock: they can read and change all that you can.")
    } else if !governs(AccessFs::Truncate.into()) {
        Some("Programs are only partly confined: before Linux 6.2, Landlock lets them empty any of your files.")
    } else {
        None
    }
}

/// Whether the kernel can keep a program from the Unix sockets of others, and still let it have its own.
pub(super) fn governs_unix_sockets() -> bool {
    governs(AccessFs::ResolveUnix.into())
}

fn governs(rights: BitFlags<AccessFs>) -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(rights).is_ok()
}

/// Makes `command` enter the rules between fork and exec, so that no thread of the host ever shares its domain.
#[allow(unsafe_code)]
pub(super) fn apply(confinement: &Confinement, scratch: &Path, command: &mut Command) -> io::Result<()> {
    let mut rules = Some(rules(confinement, scratch).map_err(io::Error::other)?);
    let kept = privileges()?;
    let enter = move || match rules.take().map(RulesetCreated::restrict_self) {
        Some(Ok(_)) => Ok(set_capabilities(None, kept)?),
        _ => Err(io::ErrorKind::PermissionDenied.into()),
    };
    // SAFETY: the closure calls prctl, landlock_restrict_self, close and capset, and neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// Enters rules that open nothing, and gives up all of root's privileges.
pub(super) fn close_everything() -> io::Result<()> {
    let enter = || -> Result<_, RulesetError> {
        Ruleset::default()
            .handle_access(AccessFs::from_all(RIGHTS))?
            .scope(Scope::from_all(RIGHTS))?
            .create()?
            .restrict_self()
    };
    enter().map_err(io::Error::other)?;
    let none = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

/// What a program keeps of root's privileges: those over the files that it can reach. With the others it could read the
/// host's environment in spite of Landlock. `no_new_privs` stops it from getting them back at exec.
fn privileges() -> io::Result<CapabilitySets> {
    let over_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let kept = capabilities(None)?.effective & over_files;
    Ok(CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })
}

/// Whether programs can read and run what lies at this real path.
pub(super) fn opens(confinement: &Confinement, path: &Path) -> bool {
    let Confinement { settings, workspace, toolchains, host, .. } = confinement;
    let mut listed = settings.read.iter().chain(&settings.write);
    !host.holds(path)
        && (SYSTEM.iter().any(|open| path.starts_with(open))
            || toolchains.readable.iter().chain([workspace]).any(|open| path.starts_with(open))
            || listed.any(|open| path.starts_with(demiurge_surface::real_path(open))))
}

fn rules(confinement: &Confinement, scratch: &Path) -> Result<RulesetCreated, RulesetError> {
    let everything: BitFlags<AccessFs> = AccessFs::from_all(RIGHTS);
    let mut ruleset = Ruleset::default().handle_access(everything)?.scope(Scope::from_all(RIGHTS))?;
    if confinement.settings.deny_tcp {
        ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
    }
    let host = &confinement.host;
    let added = confinement.settings.read.iter().chain(&confinement.toolchains.readable);
    let readable = SYSTEM.iter().map(Path::new).chain(added.map(PathBuf::as_path));
    let listable = confinement.toolchains.listable.iter().flat_map(|path| around(host, path));
    let writable = confinement.writable(scratch);
    // A device node made in the workspace would open the disk itself to a program run by root.
    let mut write = everything & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    // Another's Unix socket is a way round the proxy, so only one that the operator lists by its own path stays open.
    if confinement.settings.limits_hosts() {
        write.remove(AccessFs::ResolveUnix);
    }
    let is_socket = |path: &&PathBuf| path.metadata().is_ok_and(|found| found.file_type().is_socket());
    let sockets = confinement.settings.write.iter().filter(is_socket).flat_map(|path| around(host, path));
    // A rule for each file, since one for the folder would also open an `.env` in it. A link may have replaced a file
    // since the core was loaded, and its rule would open whatever it leads to.
    let is_file = |path: &&PathBuf| path.symlink_metadata().is_ok_and(|found| found.is_file());
    let skill_files = confinement.skill_files.iter().filter(is_file);
    ruleset
        .create()?
        .add_rules(path_beneath_rules(skill_files, AccessFs::ReadFile | AccessFs::Execute))?
        .add_rules(path_beneath_rules(&confinement.skill_folders, AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(listable.filter(|path| path.is_dir()), AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(readable.flat_map(|path| around(host, path)), AccessFs::from_read(RIGHTS)))?
        .add_rules(path_beneath_rules(writable.flat_map(|path| around(host, path)), write))?
        .add_rules(path_beneath_rules(sockets, AccessFs::ResolveUnix))?
        .add_rules(path_beneath_rules(&confinement.cache, write))?
        .add_rules(path_beneath_rules(DEVICES, everything))
}

/// `path` without the host's folders. Landlock has no exceptions, so a folder that holds one is opened entry by entry.
fn around(host: &HostFolders, path: &Path) -> Vec<PathBuf> {
    let Ok(path) = path.canonicalize() else { return Vec::new() };
    if host.holds(&path) {
        return Vec::new();
    }
    if !host.lies_in(&path) {
        return vec![path];
    }
    let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
    let unlinked = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    unlinked.flat_map(|entry| around(host, &entry.path())).collect()
}
