//! The toolchains on the user's `PATH`: which of their files a command may read, and how it finds them without `HOME`.
//!
//! Their folders also hold tokens, in files such as `credentials.toml`, `pip.conf` and `etc/npmrc`. So no such folder is
//! opened whole: only the parts that are known to hold programs are.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use demiurge_grants::is_sensitive_name;
use regex::Regex;

/// The parts of one installation of a language, or of a virtual environment.
const INSTALLATION: &[&str] = &["bin", "include", "lib", "lib64", "libexec", "share", "pyvenv.cfg"];
/// What a conda environment has besides, to compile with.
const CONDA: &[&str] = &["compiler_compat", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"];
/// The settings and public certificates of a conda environment's own OpenSSL, which may have private keys beside them.
const CONDA_OPENSSL: &[&str] = &["ssl/openssl.cnf", "ssl/cacert.pem"];
/// pyenv's, beside its `versions`. The others of its family have the same.
const VERSION_MANAGER: &[&str] =
    &["bin", "shims", "libexec", "plugins", "completions", "version", "pyenv.d", "rbenv.d", "nodenv.d"];
const VERSION_MANAGERS: [&str; 3] = ["pyenv", "rbenv", "nodenv"];
/// A version manager looks for these in the folders above the workspace too, and fails on one that it cannot read.
const VERSION_FILES: &[&str] =
    &[".python-version", ".ruby-version", ".node-version", "rust-toolchain", "rust-toolchain.toml"];
/// They choose a version for one shell.
const CHOICES: &[&str] = &["PYENV_VERSION", "RBENV_VERSION", "NODENV_VERSION", "RUSTUP_TOOLCHAIN", "UV_PYTHON"];

#[derive(Clone, Debug, Default)]
pub(super) struct Toolchains {
    /// Real paths of files and folders.
    pub readable: Vec<PathBuf>,
    /// Folders that may be listed, to any depth.
    pub listable: Vec<PathBuf>,
    /// The folders of `PATH` whose programs work.
    pub folders: Vec<PathBuf>,
    pub variables: Vec<(String, OsString)>,
    /// The user's `CARGO_HOME`.
    pub cargo_home: Option<PathBuf>,
    /// Cargo's settings, if they hold no credential and it would not come upon them above the workspace.
    pub cargo_settings: Option<PathBuf>,
    /// Files that a toolchain needs, and that stay closed since they hold one.
    pub withheld: Vec<PathBuf>,
}

/// Looks over `PATH`, and runs nothing.
pub(super) struct Survey<'a> {
    /// Whether a real path may be opened. One that a command could have written is not believed.
    may_open: &'a dyn Fn(&Path) -> bool,
    user_home: PathBuf,
    found: Toolchains,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The files in a folder that can be run, by their paths in it.
pub(super) fn programs(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).filter(|path| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0))
}

impl<'a> Survey<'a> {
    /// `closed` are the folders of `path` that commands cannot read as it is.
    pub(super) fn of(
        path: &[PathBuf],
        closed: &[PathBuf],
        workspace: &Path,
        may_open: &'a dyn Fn(&Path) -> bool,
    ) -> Toolchains {
        let user_home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_else(|| "/".into());
        let mut survey = Self { may_open, user_home, found: Toolchains::default() };
        for folder in closed {
            let real = folder.canonicalize().ok().filter(|real| may_open(folder) && may_open(real));
            if !survey.found.folders.contains(folder) && real.is_some_and(|real| survey.recognise(folder, &real)) {
                survey.found.folders.push(folder.clone());
            }
        }
        // These two may themselves be the system's, and keep what they install in the user's folders.
        let has = |program: &str| path.iter().any(|folder| folder.join(program).is_file());
        if has("rustup") || has("cargo") {
            survey.rust(workspace);
        }
        if has("uv") {
            survey.uv();
        }
        if !survey.found.readable.is_empty() {
            workspace.ancestors().skip(1).for_each(|outer| survey.open_files(outer, VERSION_FILES));
            let chosen = CHOICES.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var_os(name)?)));
            survey.found.variables.extend(chosen);
        }
        survey.found.readable.sort();
        survey.found.readable.dedup();
        survey.found
    }

    /// Opens what the programs in this folder of `PATH` need, if it is of a kind that is known.
    fn recognise(&mut self, written: &Path, folder: &Path) -> bool {
        let Some(parent) = folder.parent() else { return false };
        let is =
            |known: Option<PathBuf>| known.and_then(|known| known.canonicalize().ok()).is_some_and(|it| it == folder);
        for name in VERSION_MANAGERS {
            let setting = format!("{}_ROOT", name.to_uppercase());
            let is_root = |root: &&Path| {
                let named = root.file_name().and_then(|own| own.to_str());
                named.is_some_and(|own| own.trim_start_matches('.') == name) && root.join("shims").is_dir()
                    || variable(&setting).and_then(|set| set.canonicalize().ok()).is_some_and(|set| set == *root)
            };
            // Its own folders may be on `PATH`, or a plug-in's, or one version's.
            if let Some(root) = folder.ancestors().skip(1).chain(written.parent()).find(is_root) {
                self.version_manager(root, setting);
                return true;
            }
        }
        let local = self.user_home.join(".local");
        if is(Some(local.join("bin"))) || is(variable("XDG_BIN_HOME")) || is(variable("UV_TOOL_BIN_DIR")) {
            self.open_programs(folder);
            // What `pip install --user` has put there.
            for library in entries(&local.join("lib")).filter(|path| path.join("site-packages").is_dir()) {
                self.open(&local, &library);
                self.set("PYTHONUSERBASE", &local);
            }
        } else if is(Some(self.cargo_home().join("bin"))) || ["rustup", "uv"].iter().any(|it| folder.join(it).is_file())
        {
            self.open_programs(folder);
        } else if self.is_installation(folder) {
            self.installation(parent);
        } else {
            return false;
        }
        true
    }

    /// Whether `bin` belongs to a virtual or conda environment, or to a version that nvm, rustup or uv has installed.
    fn is_installation(&self, bin: &Path) -> bool {
        let Some(root) = bin.parent().filter(|root| bin.ends_with("bin") && !self.user_home.starts_with(root)) else {
            return false;
        };
        root.join("pyvenv.cfg").is_file()
            || root.join("conda-meta").is_dir()
            || root.join("lib/node_modules").is_dir() && bin.join("node").is_file()
            || root
                .parent()
                .is_some_and(|all| ["versions/node", "toolchains", "uv/python"].iter().any(|end| all.ends_with(end)))
    }

    fn installation(&mut self, root: &Path) {
        if self.found.listable.iter().any(|known| known == root) || !(self.may_open)(root) {
            return;
        }
        self.found.listable.push(root.to_owned());
        INSTALLATION.iter().for_each(|part| self.open(root, &root.join(part)));
        if root.join("conda-meta").is_dir() {
            CONDA.iter().for_each(|part| self.open(root, &root.join(part)));
            // `open` takes any `.pem` for a key, so these go by their exact paths, and never by a link.
            let is_itself = |file: &PathBuf| file.is_file() && file.canonicalize().is_ok_and(|real| real == *file);
            let files = CONDA_OPENSSL.iter().map(|name| root.join(name));
            self.found.readable.extend(files.filter(|file| is_itself(file) && (self.may_open)(file)));
        }
        // A virtual environment runs the interpreter that it was made from.
        if let Ok(python) = root.join("bin/python").canonicalize() {
            self.installation_of(&python);
        }
    }

    /// Opens the installation that a real program belongs to, if it belongs to one.
    fn installation_of(&mut self, program: &Path) {
        let bin = program.parent().filter(|bin| self.is_installation(bin));
        bin.and_then(Path::parent).into_iter().for_each(|root| self.installation(root));
    }

    fn version_manager(&mut self, written: &Path, setting: String) {
        let Ok(root) = written.canonicalize() else { return };
        if self.found.listable.contains(&root) || self.user_home.starts_with(&root) || !(self.may_open)(&root) {
            return;
        }
        self.found.listable.push(root.clone());
        VERSION_MANAGER.iter().for_each(|part| self.open(&root, &root.join(part)));
        self.installations(&root.join("versions"));
        self.found.variables.push((setting, written.into()));
    }

    /// Opens each installation in a folder. One that is a link is opened only as far as it leads to another in there.
    fn installations(&mut self, folder: &Path) {
        let Ok(folder) = folder.canonicalize() else { return };
        for root in entries(&folder).filter_map(|root| root.canonicalize().ok()) {
            if root.starts_with(&folder) && root.is_dir() {
                self.installation(&root);
            }
        }
    }

    fn cargo_home(&self) -> PathBuf {
        variable("CARGO_HOME").unwrap_or_else(|| self.user_home.join(".cargo"))
    }

    fn rust(&mut self, workspace: &Path) {
        let rustup = variable("RUSTUP_HOME").unwrap_or_else(|| self.user_home.join(".rustup"));
        if let Ok(root) = rustup.canonicalize() {
            ["settings.toml", "toolchains"].iter().for_each(|part| self.open(&root, &root.join(part)));
            self.set("RUSTUP_HOME", &root);
        }
        // Cargo reads the settings of every folder above its own, and stops at one that it cannot read.
        let cargo_home = self.cargo_home();
        let outer = workspace.ancestors().skip(1).map(|outer| outer.join(".cargo"));
        let is_above = outer.clone().any(|folder| folder == cargo_home);
        for folder in outer.chain((!is_above).then(|| cargo_home.clone())) {
            for file in ["config", "config.toml"].into_iter().filter_map(|name| folder.join(name).canonicalize().ok()) {
                if !(self.may_open)(&file) {
                    continue;
                }
                if holds_credential(&file) {
                    self.found.withheld.push(file);
                } else {
                    self.found.cargo_settings = (folder == cargo_home && !is_above).then(|| file.clone());
                    self.found.readable.push(file);
                }
            }
        }
        self.found.cargo_home = Some(cargo_home);
    }

    fn uv(&mut self) {
        let data = variable("XDG_DATA_HOME").unwrap_or_else(|| self.user_home.join(".local/share"));
        let pythons = variable("UV_PYTHON_INSTALL_DIR").unwrap_or_else(|| data.join("uv/python"));
        if let Ok(pythons) = pythons.canonicalize() {
            self.installations(&pythons);
            self.set("UV_PYTHON_INSTALL_DIR", &pythons);
            self.found.listable.extend((self.may_open)(&pythons).then_some(pythons));
        }
    }

    /// Opens the programs in a folder that may hold other things too, and the environments that they are links into.
    fn open_programs(&mut self, folder: &Path) {
        for program in programs(folder).filter_map(|program| program.canonicalize().ok()) {
            self.installation_of(&program);
            self.open(folder, &program);
        }
    }

    fn open_files(&mut self, folder: &Path, names: &[&str]) {
        let files = names.iter().map(|name| folder.join(name));
        files
            .filter(|file| file.symlink_metadata().is_ok_and(|it| it.is_file()))
            .for_each(|file| self.open(folder, &file));
    }

    /// Opens `path`, unless it is a link that leads out of the real folder `root`.
    fn open(&mut self, root: &Path, path: &Path) {
        let is_plain = |real: &PathBuf| {
            real.strip_prefix(root).is_ok_and(|inside| {
                inside.iter().next().is_some() && !inside.iter().any(|name| is_sensitive_name(&name.to_string_lossy()))
            })
        };
        self.found.readable.extend(path.canonicalize().ok().filter(|real| is_plain(real) && (self.may_open)(real)));
    }

    fn set(&mut self, name: &str, path: &Path) {
        self.found.variables.push((name.to_owned(), path.into()));
    }
}

/// Whether settings name a token, a password or a key, or have an address with a user in it. In doubt they do.
fn holds_credential(file: &Path) -> bool {
    static SIGNS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?im)(token|secret|passw\w*|key|auth\w*)["']?\s*=|://[^/\s"']+@"#).ok());
    let text = demiurge_surface::files::read_text(file);
    text.ok().zip(SIGNS.as_ref()).is_none_or(|(text, signs)| signs.is_match(&text))
}
