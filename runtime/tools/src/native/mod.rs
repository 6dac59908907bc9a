//! Programs that run outside wasm: the `terminal` tool's commands and stdio MCP servers.
//!
//! Each gets a clean environment, a scratch folder, its own process group and, on Linux, Landlock and namespaces.

pub(crate) mod cache;
mod git;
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
mod toolchains;
mod traffic;
mod workbench;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

pub use cache::prune_caches;
use demiurge_egress::Egress;
use demiurge_grants::Ban;
use demiurge_surface::{Config, Core, Home, Policy};
pub use process::Process;
use tokio::process::Command;
pub use traffic::{Auditor, Traffic};
pub use workbench::OutOfReach;

use self::toolchains::Toolchains;
use crate::files::HostFolders;

/// The variables that a program inherits. All others may be credentials.
const INHERITED: &[&str] = &["LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SSL_CERT_FILE", "SSL_CERT_DIR"];

/// Where programs are looked up when the user's own `PATH` is not to be trusted.
pub(crate) const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";

/// The variables that say where package managers keep their downloads, each with its folder in a program's cache.
pub(crate) const CACHES: [(&str, &str); 4] = [
    ("XDG_CACHE_HOME", "xdg"),
    ("npm_config_cache", "npm"),
    ("UV_CACHE_DIR", "uv"),
    ("UV_PYTHON_INSTALL_DIR", "python"),
];

/// What a program may reach.
#[derive(Clone, Debug)]
pub struct Confinement {
    workspace: PathBuf,
    /// A folder in the host's cache that is this program's own.
    cache: Option<PathBuf>,
    host: HostFolders,
    settings: demiurge_surface::config::Confinement,
    /// The hosts that rules deny, although `settings` lists them.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    bans: Vec<Ban>,
    egress: Egress,
    /// The only things in the runtime home that a program may read.
    skill_files: Vec<PathBuf>,
    skill_folders: Vec<PathBuf>,
    toolchains: Toolchains,
    _cache_in_use: Option<Arc<cache::InUse>>,
    /// What its scratch folder starts with: each file's path in there, and its text.
    home_files: Vec<(&'static str, String)>,
}

impl Confinement {
    /// Fails if the workspace overlaps the runtime home or the cache, which no program may reach, or if the policy
    /// demands more than this system enforces.
    pub fn new(home: &Home, config: &Config, egress: &Egress, workspace: &Path, bans: Vec<Ban>) -> io::Result<Self> {
        if let Some(refusal) = Self::refusal(config) {
            return Err(io::Error::other(refusal));
        }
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
            settings: config.confinement.under(&Policy::current()),
            bans,
            egress: egress.clone(),
            skill_files: Vec::new(),
            skill_folders: Vec::new(),
            toolchains: Toolchains::default(),
            _cache_in_use: None,
            home_files: Vec::new(),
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
        let settings = config.confinement.under(&Policy::current());
        #[cfg(target_os = "linux")]
        return Some(linux::gaps(&settings).join(" ")).filter(|gaps| !gaps.is_empty());
        #[cfg(not(target_os = "linux"))]
        return Some(match settings.limits_hosts() {
            true => "No program can run: their hosts are limited, and only Linux can enforce that.".into(),
            false => "Programs are not confined on this system: they can read and change all that you can.".into(),
        });
    }

    /// Why no program may run, if the policy demands confinement and there is a [gap](Self::gap) in it.
    pub fn refusal(config: &Config) -> Option<String> {
        let policy = Policy::current();
        let (file, gap) = (policy.demands_confinement()?.display(), Self::gap(config)?);
        Some(format!("No program may run, since the policy {file} demands that confinement be enforced. Here: {gap}"))
    }

    /// Whether programs are held to the hosts of `confinement.network` or of the policy.
    pub(crate) fn limits_hosts(&self) -> bool {
        self.settings.limits_hosts()
    }

    /// Also lets programs write `folder`, and nothing else of the host's cache.
    pub(crate) fn with_cache(self, folder: &Path) -> Self {
        Self { cache: Some(folder.to_owned()), ..self }
    }

    /// A command with the clean environment, in the workspace, reading nothing and with its output piped.
    /// Add arguments and variables, then hand it to [`spawn`](Self::spawn).
    pub fn command(&self, program: impl Into<OsString>) -> Command {
        let mut command = Command::new(program.into());
        command.env_clear().env("TERM", "dumb").current_dir(&self.workspace);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts `command`, confined. Unless the caller set them, `PATH` is the user's, and `HOME` and `TMPDIR` name a new
    /// scratch folder.
    /// `traffic` hears of the hosts that it asks its proxy for.
    pub fn spawn(&self, mut command: Command, traffic: Arc<Traffic>) -> io::Result<Process> {
        let scratch = tempfile::Builder::new().prefix("demiurge-scratch-").tempdir()?;
        for (name, text) in &self.home_files {
            let file = scratch.path().join(name);
            file.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&file, text))?;
        }
        let (path, folder) = (self.search_path(), scratch.path().as_os_str());
        for (name, value) in [("PATH", path.as_os_str()), ("HOME", folder), ("TMPDIR", folder)] {
            if !command.as_std().get_envs().any(|(set, _)| set == name) {
                command.env(name, value);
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

    /// Whether programs can read and run what lies at `path`.
    fn opens(&self, path: &Path) -> bool {
        #[cfg(target_os = "linux")]
        return landlock::opens(self, path);
        #[cfg(not(target_os = "linux"))]
        return path.is_absolute();
    }

    fn search_path(&self) -> OsString {
        let mut folders = user_path();
        // A closed folder goes last, or a shim in it that cannot run would hide the system's own program.
        folders.sort_by_cached_key(|folder| {
            !self.toolchains.folders.contains(folder) && !self.opens(&demiurge_surface::real_path(folder))
        });
        std::env::join_paths(folders).unwrap_or_default()
    }
}

/// The host's `PATH` without its relative entries, which would resolve in the workspace.
fn user_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.into());
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}

/// Closes every file and socket to this process for good, as far as the system can. It must have only one thread.
pub(crate) fn give_up_access() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        landlock::close_everything()?;
        if sockets::can_filter() {
            sockets::Sockets { internet: sockets::Internet::None, unix: false }.enter()?;
        }
    }
    Ok(())
}

fn no_way_to_hold_the_network() -> io::Error {
    io::Error::other(
        "this system cannot hold a program to `confinement.network` or the policy's hosts; `demiurge doctor` says why",
    )
}

/// Whether a program's words suggest that it failed on a file that is closed to it.
pub(crate) fn met_a_closed_file(output: &str) -> bool {
    ["Permission denied", "EACCES", "Read-only file system", "EROFS"].iter().any(|sign| output.contains(sign))
}
