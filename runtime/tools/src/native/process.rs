//! A running program and its process group, which does not outlive its handle or the host.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio_util::task::AbortOnDropHandle;

/// How long a program has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

/// Waits for its input to close, as it does however the host ends, and then kills its own group.
const KEEPER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// A confined program. Dropping it kills the program and all that it started, and removes its scratch folder.
#[derive(Debug)]
pub struct Process {
    /// The program itself: take its pipes, or wait for it.
    pub child: Child,
    group: Pid,
    /// Leads the group. As it is not reaped before the drop, the group's id cannot pass to another.
    _keeper: Child,
    _scratch: TempDir,
    /// Its proxy, which a program that left the group loses too.
    proxy: Option<AbortOnDropHandle<()>>,
}

impl Process {
    pub(super) fn start(mut command: Command, scratch: TempDir) -> io::Result<Self> {
        let keeper = Command::new("/bin/sh")
            .args(["-c", KEEPER])
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = keeper.id().and_then(|id| Pid::from_raw(i32::try_from(id).ok()?));
        let group = group.ok_or_else(|| io::Error::other("the process group could not be started"))?;
        let child = command.process_group(group.as_raw_nonzero().get()).kill_on_drop(true).spawn()?;
        Ok(Self { child, group, _keeper: keeper, _scratch: scratch, proxy: None })
    }

    #[cfg(target_os = "linux")]
    pub(super) fn keep(&mut self, proxy: AbortOnDropHandle<()>) {
        self.proxy = Some(proxy);
    }

    /// Asks the group to end, gives the program a moment to do so, and kills what is left.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        let _ = tokio::time::timeout(GRACE, self.child.wait()).await;
        self.kill();
    }

    /// Kills everything in the group at once.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
    }

    fn signal(&self, signal: Signal) {
        // This fails only when the group is already gone.
        let _ = kill_process_group(self.group, signal);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
