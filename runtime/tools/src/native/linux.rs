//! Which of Linux's means hold a program to its confinement, and what is left where one is missing.

use std::io;
use std::path::Path;
use std::sync::Arc;

use demiurge_surface::config;
use tempfile::TempDir;
use tokio::process::Command;

use super::namespaces::{self, Mounts};
use super::sockets::{self, Internet, Sockets};
use super::{Confinement, Process, Traffic, landlock, no_way_to_hold_the_network, proxy};

pub(super) fn gaps(settings: &config::Confinement) -> Vec<&'static str> {
    let mut gaps = Vec::from_iter(landlock::gap());
    if !namespaces::has_mounts() {
        gaps.push(
            "Programs can change the modes and times of your files outside the workspace, as this system allows no \
             mount namespace.",
        );
    }
    if settings.limits_hosts() && !sockets::can_filter() {
        gaps.push("No program can run: `confinement.network` needs seccomp, which this system lacks.");
    } else if settings.limits_hosts() && !namespaces::has_network() {
        gaps.push(
            "Programs reach no host at all, not even those of `confinement.network`, as this system allows no network \
             namespace.",
        );
    } else if settings.deny_tcp && !sockets::can_filter() {
        gaps.push("Programs may be able to use TCP despite `confinement.deny_tcp`, as this system lacks seccomp.");
    }
    gaps
}

/// The steps run between fork and exec in the order in which they are applied, and each takes away what the ones before
/// it needed.
pub(super) fn spawn(
    confinement: &Confinement,
    mut command: Command,
    scratch: TempDir,
    traffic: Arc<Traffic>,
) -> io::Result<Process> {
    let settings = &confinement.settings;
    let hosts = settings.reach();
    let is_isolated = hosts.is_some() && namespaces::has_network();
    let mounts = namespaces::has_mounts().then(|| mounts(confinement, scratch.path(), &command)).transpose()?;
    let handover = namespaces::apply(&mut command, mounts, is_isolated)?;
    landlock::apply(confinement, scratch.path(), &mut command)?;

    let internet = if hosts.is_some() && !is_isolated {
        Internet::None
    } else if settings.deny_tcp {
        Internet::Datagrams
    } else {
        Internet::All
    };
    if (hosts.is_some() || settings.deny_tcp) && sockets::can_filter() {
        Sockets { internet, unix: hosts.is_none() || landlock::governs_unix_sockets() }.apply(&mut command)?;
    } else if hosts.is_some() {
        return Err(no_way_to_hold_the_network());
    }

    if is_isolated {
        proxy::announce(&mut command);
    }
    let mut process = Process::start(command, scratch)?;
    if let Some((handover, mut hosts)) = handover.zip(hosts) {
        hosts.set_bans(confinement.bans.clone());
        process.keep(proxy::serve(handover, confinement.egress.clone(), hosts, traffic)?);
    }
    Ok(process)
}

fn mounts(confinement: &Confinement, scratch: &Path, command: &Command) -> io::Result<Mounts> {
    let real = |path: &Path| path.canonicalize().ok();
    let open = confinement.writable(scratch).filter_map(real).filter(|path| !confinement.host.holds(path));
    let writable = open.chain(confinement.cache.as_deref().and_then(real));
    let closed = confinement.host.roots().into_iter().filter_map(real);
    let cwd = command.as_std().get_current_dir().unwrap_or(&confinement.workspace);
    Mounts::new(writable.collect(), closed.collect(), cwd)
}
