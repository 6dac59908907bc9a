//! From the path that a model wrote to the place that it names, opened through cap-std.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, File, OpenOptions};
use demiurge_grants::{Capability, Folder, Name, is_sensitive_path};
use demiurge_surface::rules::{Footprint, Touched};
use demiurge_surface::{Home, is_attachment};

use super::HostFolders;
use crate::{Needs, ToolContext, ToolError, text};

/// The largest file that a tool reads whole, in order to change it.
pub(super) const MAX_EDITED_BYTES: u64 = 8 << 20;

/// These hold no files of the user's, but do hold the host's environment and memory.
const KERNEL_FOLDERS: &[&str] = &["/proc", "/sys", "/dev"];

/// The workspace, and the folders that are closed whatever is approved.
#[derive(Clone, Debug)]
pub(crate) struct Reach {
    workspace: PathBuf,
    host: HostFolders,
    /// The session's folder, for a tool that may read the files that were attached there.
    session: Option<PathBuf>,
}

/// A real path, without links, that a tool may open.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub path: PathBuf,
    /// The path as it is shown: relative if it is in the workspace.
    pub name: String,
    pub area: Area,
    pub sensitive: bool,
    /// The path as it was written, if a link led from there to here.
    pub link: Option<Touched>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    Workspace,
    Core,
    /// A file that came with a message of this very session.
    Attachment,
    Outside,
}

impl Reach {
    pub(crate) fn of(cx: &ToolContext<'_>) -> Result<Self, ToolError> {
        let unusable =
            |error| ToolError::Failed(format!("The workspace {} cannot be used: {error}.", cx.workspace.display()));
        let workspace = cx.workspace.canonicalize().map_err(unusable)?;
        Ok(Self::new(cx.home, workspace))
    }

    /// `workspace` is a real path.
    pub(super) fn new(home: &Home, workspace: PathBuf) -> Self {
        Self { workspace, host: HostFolders::of(home), session: None }
    }

    /// A real path as it is shown: from the workspace, if it is in there.
    pub(crate) fn shown<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.workspace).unwrap_or(path)
    }

    /// Also reaches the session's own attachments. It is only for tools that change nothing.
    pub(crate) fn with_attachments(cx: &ToolContext<'_>) -> Result<Self, ToolError> {
        Ok(Self { session: cx.home.session_dir(cx.session_id).canonicalize().ok(), ..Self::of(cx)? })
    }

    /// Follows `written` from the workspace.
    pub(crate) fn resolve(&self, written: impl AsRef<Path>) -> Result<Place, ToolError> {
        let written = written.as_ref();
        let shown = || text::excerpt(&written.to_string_lossy(), 200).into_owned();
        let whole = match (written.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.workspace.join(written),
        };
        let path = real_path(&whole).map_err(|error| ToolError::Invalid(format!("{}: {error}.", shown())))?;
        let mut place = self.place(path).ok_or_else(|| {
            ToolError::Blocked(format!("{} belongs to the runtime or the kernel, and no tool can open it.", shown()))
        })?;
        // A link named `.env` leads to secrets, whatever its target is called.
        place.sensitive |= whole.strip_prefix(&self.workspace).is_ok_and(is_sensitive_path);
        let is_link = whole != place.path && whole.components().all(|part| part != Component::ParentDir);
        place.link = is_link.then(|| Touched::new(&self.workspace, whole));
        Ok(place)
    }

    /// Like [`resolve`](Self::resolve), for a place that has to be in the workspace.
    pub(crate) fn resolve_inside(&self, written: &str) -> Result<Place, ToolError> {
        let place = self.resolve(written)?;
        if place.area != Area::Workspace {
            let workspace = self.workspace.display();
            return Err(ToolError::Blocked(format!(
                "{} is outside the workspace. Use a path under {workspace}.",
                place.name
            )));
        }
        Ok(place)
    }

    /// The place at a real path, unless it is closed.
    pub(crate) fn place(&self, path: PathBuf) -> Option<Place> {
        if self.session.as_ref().is_some_and(|session| is_attachment(&path, session)) {
            let name = path.to_string_lossy().into_owned();
            return Some(Place { name, area: Area::Attachment, sensitive: false, path, link: None });
        }
        let inner = path.strip_prefix(&self.workspace).ok();
        // A workspace may lie in /dev/shm.
        let is_kernels =
            |folder: &&str| path.starts_with(folder) && !(inner.is_some() && self.workspace.starts_with(folder));
        if self.host.holds(&path) || KERNEL_FOLDERS.iter().any(is_kernels) {
            return None;
        }
        let shown = inner.unwrap_or(&path);
        let name = if shown.as_os_str().is_empty() { ".".to_owned() } else { shown.to_string_lossy().into_owned() };
        let area = if inner.is_some() { Area::Workspace } else { Area::Outside };
        Some(Place { name, area, sensitive: is_sensitive_path(shown), path, link: None })
    }
}

/// Opens the folder at a real path without following a link.
pub(crate) fn open_folder(path: &Path, create: bool) -> io::Result<Dir> {
    // One call does it where the kernel has that call, which counts in a search of many folders.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        if let Ok(folder) = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            return Ok(Dir::from_std_file(folder.into()));
        }
    }
    let mut folder = Dir::open_ambient_dir("/", cap_std::ambient_authority())?;
    for step in path.iter().skip(1) {
        if create && !folder.exists(step) {
            folder.create_dir_all(step)?;
        }
        folder = folder.open_dir_nofollow(step)?;
    }
    Ok(folder)
}

/// `path` with every link resolved. Its last components need not exist.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    for ancestor in path.ancestors() {
        let real = match ancestor.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            found => found?,
        };
        let missing = path.strip_prefix(ancestor).map_err(io::Error::other)?;
        if missing.components().any(|part| part == Component::ParentDir) {
            break;
        }
        return Ok(real.components().chain(missing.components()).collect());
    }
    Err(io::Error::new(io::ErrorKind::NotFound, "a folder on the way does not exist"))
}

impl Place {
    /// A file of the core, for the skill tools, whose own checks keep them to the skills folder.
    pub(crate) fn in_core(core_root: &Path, relative: &Path) -> Result<Self, ToolError> {
        let path = core_root.canonicalize().map_err(ToolError::failed)?.join(relative);
        Ok(Self { path, name: relative.to_string_lossy().into_owned(), area: Area::Core, sensitive: false, link: None })
    }

    /// What a call that does `action` here needs. A grant that is scoped to a folder reaches only what is in it.
    pub(crate) fn needs(&self, action: &str, access: Name) -> Needs {
        let mut needs = Needs::new(format!("{action} {}", self.name)).on(&self.name);
        needs.footprint = self.footprint(access);
        // Slots read attachments without a grant too.
        if self.area == Area::Attachment {
            return needs;
        }
        let scoped = self.area == Area::Workspace && !self.name.contains('\\');
        let folder = Folder::parse(&format!("workspace/{}", self.name)).ok().filter(|_| scoped);
        needs
            .capabilities
            .push(folder.map_or_else(|| Capability::bare(access), |folder| Capability::folder(access, folder)));
        match (self.sensitive, self.area) {
            (true, _) => needs.unusual("Files of this name often hold credentials, or settings that run programs."),
            (_, Area::Outside) => needs.unusual("This is outside the workspace."),
            _ => needs,
        }
    }

    pub(crate) fn touched(&self) -> Touched {
        let inside = (self.area == Area::Workspace).then(|| if self.name == "." { "" } else { &self.name }.into());
        Touched { whole: self.path.clone(), inside, is_sensitive: self.sensitive }
    }

    pub(crate) fn footprint(&self, access: Name) -> Footprint {
        let (named, is_attachment) = (self.link.iter().cloned().collect(), self.area == Area::Attachment);
        Footprint { named, is_attachment, ..Footprint::of_file(access, self.touched()) }
    }

    pub(crate) fn fault(&self, error: io::Error) -> ToolError {
        match error.kind() {
            io::ErrorKind::NotFound => ToolError::Failed(format!("{} does not exist.", self.name)),
            _ => ToolError::Failed(format!("{}: {error}.", self.name)),
        }
    }

    /// The folder that holds this place, and its name there. No link is followed, so one that appeared after
    /// the approval leads nowhere.
    pub(crate) fn parent(&self, create: bool) -> io::Result<(Dir, &OsStr)> {
        let (Some(parent), Some(name)) = (self.path.parent(), self.path.file_name()) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        Ok((open_folder(parent, create)?, name))
    }

    /// Opens a regular file for reading.
    pub(crate) fn open(&self) -> io::Result<File> {
        let (folder, name) = self.parent(false)?;
        // Without `nonblock`, opening a named pipe would wait for a writer.
        let file = folder.open_with(name, OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true))?;
        match file.metadata()?.file_type() {
            kind if kind.is_file() => Ok(file),
            kind if kind.is_dir() => {
                Err(io::Error::other("it is a folder; list it with search_files and target=\"name\""))
            }
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    /// The whole file, or `None` if there is none.
    pub(crate) fn contents(&self) -> Result<Option<Vec<u8>>, ToolError> {
        let file = match self.open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|error| self.fault(error))?,
        };
        let mut bytes = Vec::new();
        file.take(MAX_EDITED_BYTES + 1).read_to_end(&mut bytes).map_err(|error| self.fault(error))?;
        if bytes.len() as u64 > MAX_EDITED_BYTES {
            let limit = MAX_EDITED_BYTES >> 20;
            return Err(ToolError::Failed(format!(
                "{} is larger than the {limit} MiB that this tool handles.",
                self.name
            )));
        }
        Ok(Some(bytes))
    }
}
