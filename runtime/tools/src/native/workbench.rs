//! What a person's own commands get beyond any program's confinement: the user's toolchains, and their name in Git.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use demiurge_surface::{Home, Policy, real_path};
use tokio::process::Command;

use super::toolchains::{Survey, programs};
use super::{CACHES, Confinement, cache, git, user_path};

/// A folder of `PATH` with programs that a command cannot run.
#[derive(Debug)]
pub struct OutOfReach {
    pub folder: PathBuf,
    pub programs: Vec<String>,
    /// Where those lie that are links to somewhere else.
    pub targets: BTreeSet<PathBuf>,
}

impl Confinement {
    /// Also lets programs run the toolchains on the user's `PATH`. It reads the disk, and changes nothing.
    pub fn with_toolchains(mut self) -> Self {
        let policy = Policy::current();
        let may_open =
            |path: &Path| !self.may_write(path) && !self.host.holds(path) && policy.check_folder(path, false).is_ok();
        let path = user_path();
        let closed = Vec::from_iter(path.iter().filter(|folder| !self.opens(&real_path(folder))).cloned());
        self.toolchains = Survey::of(&path, &closed, &self.workspace, &may_open);
        self
    }

    /// Makes this ready for one of the user's commands. What `command` sets already is left as it is.
    pub(crate) async fn equip(mut self, home: &Home, command: &mut Command) -> io::Result<Self> {
        let home = home.clone();
        let surveyed = tokio::task::spawn_blocking(move || {
            self = self.with_toolchains();
            let variables = self.prepare_cache(&home);
            (self, variables)
        });
        let (mut equipped, mut variables) = surveyed.await?;
        variables.extend(git::IDENTITY.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var_os(name)?))));
        // Nobody is there to close an editor, so a merge or a rebase keeps the message that Git proposes.
        variables.push(("GIT_EDITOR".into(), "true".into()));
        // Python would otherwise hold back what it prints to a pipe, and nothing would show until it ended.
        variables.push(("PYTHONUNBUFFERED".into(), "1".into()));
        variables.retain(|(name, _)| command.as_std().get_envs().all(|(set, _)| set != name.as_str()));
        command.envs(variables);

        let is_users = |program: &PathBuf| program.canonicalize().is_ok_and(|real| !equipped.may_write(&real));
        let folders = user_path().into_iter().filter(|folder| is_users(folder));
        let git = folders.map(|folder| folder.join("git")).find(|program| is_users(program));
        if let Some(git) = git {
            let cwd = command.as_std().get_current_dir().unwrap_or(&equipped.workspace).to_owned();
            let may_read = |file: &Path| !equipped.may_write(file) && is_users(&file.to_owned());
            let files = git::home_files(&git, &cwd, may_read).await;
            equipped.home_files = files;
        }
        Ok(equipped)
    }

    /// The user's own caches hold code that they run unconfined, so commands download into one that is the workspace's.
    /// It returns the variables by which the toolchains find that and everything else.
    fn prepare_cache(&mut self, home: &Home) -> Vec<(String, std::ffi::OsString)> {
        let (cache, mut variables) = (cache::of_workspace(home, &self.workspace), Vec::new());
        if !cache.exists() {
            let home = home.clone();
            _ = std::thread::Builder::new().spawn(move || cache::prune_caches(&home));
        }
        match cache::InUse::new(&cache) {
            Ok(in_use) => {
                self._cache_in_use = Some(in_use.into());
                variables.extend(CACHES.map(|(name, folder)| (name.to_owned(), cache.join(folder).into_os_string())));
                self.cache = Some(cache);
            }
            Err(error) => tracing::warn!("commands run without their cache {}: {error}", cache.display()),
        }
        if let Some(own) = &self.toolchains.cargo_home {
            let is_opened = self.may_write(&own.join("registry"));
            let cargo_home = if is_opened { Some(own.clone()) } else { self.cargo_home_in_cache().ok() };
            variables.extend(cargo_home.map(|folder| ("CARGO_HOME".to_owned(), folder.into_os_string())));
        }
        variables.into_iter().chain(self.toolchains.variables.iter().cloned()).collect()
    }

    /// Commands can change the cache, so nothing here follows a link out of it.
    fn cargo_home_in_cache(&self) -> io::Result<PathBuf> {
        let cache = self.cache.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let folder = cap_std::fs::Dir::open_ambient_dir(cache, cap_std::ambient_authority())?;
        folder.create_dir_all("cargo")?;
        let (link, settings) = ("cargo/config.toml", self.toolchains.cargo_settings.as_ref());
        if folder.read_link_contents(link).ok().as_ref() != settings {
            _ = folder.remove_file(link);
            // Another command may be doing the same.
            _ = settings.map(|settings| folder.symlink_contents(settings, link));
        }
        Ok(cache.join("cargo"))
    }

    fn may_write(&self, path: &Path) -> bool {
        let holds =
            |open: &PathBuf| path.starts_with(open) || open.canonicalize().is_ok_and(|real| path.starts_with(real));
        path.starts_with(&self.workspace) || self.settings.write.iter().any(holds)
    }

    /// The programs on the user's `PATH` that commands cannot run, by folder.
    pub fn out_of_reach(&self) -> Vec<OutOfReach> {
        let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
        for folder in user_path() {
            let Some(real) = folder.canonicalize().ok().filter(|real| seen.insert(real.clone())) else { continue };
            let mut closed = OutOfReach { folder, programs: Vec::new(), targets: BTreeSet::new() };
            for program in programs(&real) {
                let Some(target) = program.canonicalize().ok().filter(|target| !self.opens(target)) else { continue };
                closed.programs.push(program.file_name().unwrap_or_default().to_string_lossy().into_owned());
                closed.targets.extend(target.parent().filter(|place| *place != real).map(Path::to_owned));
            }
            closed.programs.sort();
            found.extend((!closed.programs.is_empty()).then_some(closed));
        }
        found
    }

    /// Settings of the toolchains that stay closed, since they seem to hold a credential.
    pub fn withheld(&self) -> impl Iterator<Item = &PathBuf> {
        self.toolchains.withheld.iter().filter(|file| !self.opens(file))
    }
}
