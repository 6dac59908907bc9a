//! Programs that run outside wasm: the `terminal` tool's commands and stdio MCP servers.
//!
//! Each gets a clean environment, a scratch folder, its own process group and, on Linux, Landlock and namespaces.

#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod namespaces;
mod process;
#[cfg(target_os = "linux")]
mod proxy;
#[cfg(target_os = "linux")]
mod sockets;
mod traffic;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use demiurge_egress::Egress;
use demiurge_surface::{Config, Core, Home};
pub use process::Process;
use tokio::process::Command;
pub use traffic::{Auditor, Traffic};

use crate::files::HostFolders;

/// The variables that a program inherits. All others may be credentials.
const INHERITED: &[&str] = &["LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// Where programs are looked up when the user's own `PATH` is not to be trusted.
pub(crate) const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";

/// What a program may reach.
#[derive(Clone, Debug)]
pub struct Confinement {
    workspace: PathBuf,
    /// A folder in the host's cache that is this program's own.
    cache: Option<PathBuf>,
    host: HostFolders,
    settings: demiurge_surface::config::Confinement,
    egress: Egress,
    /// The only things in the runtime home that a program may read.
    skill_files: Vec<PathBuf>,
    skill_folders: Vec<PathBuf>,
}

impl Confinement {
    /// Fails if the workspace overlaps the runtime home or the cache, which no program may reach.
    pub fn new(home: &Home, config: &Config, egress: &Egress, workspace: &Path) -> io::Result<Self> {
        let host = HostFolders::of(home);
        let workspace = workspace.canonicalize()?;
        if host.holds(&workspace) || host.lies_in(&workspace) {
            return Err(io::Error::other(format!(
                "no program can run in the workspace {}, which overlaps the runtime home or the cache; \
                 choose another folder with --workspace",
                workspace.display()
            )));
        }
        Ok(Self {
            workspace,
            cache: None,
            host,
            settings: config.confinement.clone(),
            egress: egress.clone(),
            skill_files: Vec::new(),
            skill_folders: Vec::new(),
        })
    }

    /// Also lets programs read and run the files that `skill_view` shows, and list the folders of those skills.
    pub(crate) fn with_skills(mut self, core: &Core) -> Self {
        for skill in core.skills.iter().filter(|skill| !skill.files.is_empty()) {
            self.skill_folders.extend(skill.folder.iter().map(|folder| core.root.join(folder)));
            self.skill_files.extend(skill.files.iter().map(|file| core.root.join(&file.path)));
        }
        self
    }

    /// What this system leaves unenforced, in words for an approval prompt or `doctor`.
    pub fn gap(config: &Config) -> Option<String> {
        #[cfg(target_os = "linux")]
        return Some(linux::gaps(&config.confinement).join(" ")).filter(|gaps| !gaps.is_empty());
        #[cfg(not(target_os = "linux"))]
        return Some(match config.confinement.network {
            Some(_) => "No program can run: `confinement.network` is set, and only Linux can enforce it.".into(),
            None => "Programs are not confined on this system: they can read and change all that you can.".into(),
        });
    }

    /// Whether programs are held to the hosts of `confinement.network`.
    pub(crate) fn limits_hosts(&self) -> bool {
        self.settings.network.is_some()
    }

    /// Also lets programs write `folder`, and nothing else of the host's cache.
    pub(crate) fn with_cache(self, folder: &Path) -> Self {
        Self { cache: Some(folder.to_owned()), ..self }
    }

    /// A command with the clean environment, in the workspace, reading nothing and with its output piped.
    /// Add arguments and variables, then hand it to [`spawn`](Self::spawn).
    pub fn command(&self, program: impl Into<OsString>) -> Command {
        let mut command = Command::new(program.into());
        command.env_clear().env("PATH", self.search_path()).env("TERM", "dumb").current_dir(&self.workspace);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts `command`, confined. Unless the caller set them, `HOME` and `TMPDIR` name a new scratch folder.
    /// `traffic` hears of the hosts that it asks its proxy for.
    pub fn spawn(&self, mut command: Command, traffic: Arc<Traffic>) -> io::Result<Process> {
        let scratch = tempfile::Builder::new().prefix("demiurge-scratch-").tempdir()?;
        for name in ["HOME", "TMPDIR"] {
            if !command.as_std().get_envs().any(|(set, _)| set == name) {
                command.env(name, scratch.path());
            }
        }
        #[cfg(target_os = "linux")]
        return linux::spawn(self, command, scratch, traffic);
        #[cfg(not(target_os = "linux"))]
        return if self.limits_hosts() { Err(no_way_to_hold_the_network()) } else { Process::start(command, scratch) };
    }

    /// The folders that a program may write, as far as they are not the host's.
    #[cfg(target_os = "linux")]
    fn writable<'a>(&'a self, scratch: &'a Path) -> impl Iterator<Item = &'a Path> {
        [&self.workspace, scratch].into_iter().chain(self.settings.write.iter().map(PathBuf::as_path))
    }

    /// The host's `PATH` without its relative entries, which would resolve in the workspace.
    fn search_path(&self) -> OsString {
        let path = std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.into());
        let mut folders: Vec<PathBuf> = std::env::split_paths(&path).collect();
        folders.retain(|folder| folder.is_absolute());
        // A closed folder goes last, or a shim in it that cannot run would hide the system's own program.
        #[cfg(target_os = "linux")]
        folders.sort_by_key(|folder| !landlock::opens(self, folder));
        std::env::join_paths(folders).unwrap_or_default()
    }
}

fn no_way_to_hold_the_network() -> io::Error {
    io::Error::other("this system cannot hold a program to `confinement.network`; `demiurge doctor` says why")
}

/// Whether a program's words suggest that it failed on a file that is closed to it.
pub(crate) fn met_a_closed_file(output: &str) -> bool {
    ["Permission denied", "EACCES", "Read-only file system", "EROFS"].iter().any(|sign| output.contains(sign))
}
