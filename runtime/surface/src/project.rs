//! What a workspace has to say to an agent: its `AGENTS.md` or `CLAUDE.md`, and its skills.
//!
//! Anyone may have written these, so nothing is read from outside the workspace or under a sensitive name.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use demiurge_grants::{is_sensitive_name, is_sensitive_path};
use rustix::fs::{Mode, OFlags, openat};
use walkdir::{DirEntry, WalkDir};

use crate::watch::Watch;
use crate::{Fault, Faults, Home, Skill, SkillFile, files};

/// The first of these that has any text is used. Their case does not matter.
const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
/// Each may hold a folder `skills`. Of two skills with one name, the first is used.
const SETTINGS_FOLDERS: [&str; 2] = [".agents", ".claude"];
const MOST_SKILLS: usize = 100;
/// Of files and folders, in all the skills together.
const MOST_ENTRIES: usize = 5000;

#[derive(Debug, Clone, Default)]
pub struct Project {
    pub instructions: Option<Instructions>,
    /// Their paths are absolute, so joining one to a core's folder leaves it as it is.
    pub skills: Vec<Skill>,
    /// What was left out, and why.
    pub problems: Vec<Fault>,
}

#[derive(Debug, Clone)]
pub struct Instructions {
    /// The file's name in the workspace.
    pub name: String,
    /// Where it really lies.
    pub path: PathBuf,
    pub text: String,
}

/// A workspace's project, as it was when it was read.
#[derive(Debug)]
pub struct LoadedProject {
    pub project: Project,
    watch: Watch,
}

impl LoadedProject {
    /// `workspace` is a real path.
    pub fn read(home: &Home, workspace: &Path) -> Self {
        let watch = Watch::new(workspace.to_owned());
        let mut reader = Reader { home, workspace, watch, project: Project::default(), entries: 0 };
        reader.watch.file(workspace.to_owned());
        let entries = fs::read_dir(workspace).into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| Project::may_hold(Path::new(name)));
        names.sort();
        let named = |wanted: &'static str| names.iter().filter(move |name| name.eq_ignore_ascii_case(wanted));
        for name in INSTRUCTION_FILES.into_iter().flat_map(named) {
            if reader.read_instructions(name) {
                break;
            }
        }
        SETTINGS_FOLDERS.into_iter().flat_map(named).for_each(|name| reader.read_skills(&workspace.join(name)));
        Self { project: reader.project, watch: reader.watch }
    }

    /// For a workspace that has no project, this looks at the folder alone.
    pub fn is_current(&self) -> bool {
        self.watch.is_current()
    }
}

impl Project {
    pub fn is_empty(&self) -> bool {
        self.instructions.is_none() && self.skills.is_empty()
    }

    /// Whether the file at this path from the workspace could be a part of its project.
    pub fn may_hold(path: &Path) -> bool {
        let mut known = INSTRUCTION_FILES.iter().chain(&SETTINGS_FOLDERS);
        path.iter().next().is_some_and(|first| known.any(|name| first.eq_ignore_ascii_case(name)))
    }

    /// Its parts in words, such as `AGENTS.md and 2 skills`.
    pub fn in_words(&self) -> String {
        let skills = match self.skills.len() {
            0 => None,
            1 => Some("1 skill".to_owned()),
            count => Some(format!("{count} skills")),
        };
        self.instructions.iter().map(|file| file.name.clone()).chain(skills).collect::<Vec<_>>().join(" and ")
    }
}

struct Reader<'a> {
    home: &'a Home,
    workspace: &'a Path,
    watch: Watch,
    project: Project,
    /// How many have been looked at in the folders of skills.
    entries: usize,
}

impl Reader<'_> {
    /// Says whether the file is the one to use, even if it cannot be read.
    fn read_instructions(&mut self, name: &str) -> bool {
        let read = self.follow(&self.workspace.join(name)).and_then(|path| Ok((self.text(&path)?, path)));
        match read {
            Ok((text, _)) if text.trim().is_empty() => return false,
            Ok((text, path)) => self.project.instructions = Some(Instructions { name: name.into(), path, text }),
            Err(fault) => self.leave_out(fault),
        }
        true
    }

    fn read_skills(&mut self, settings: &Path) {
        let folder = settings.join("skills");
        self.watch.file(folder.clone());
        if folder.symlink_metadata().is_err() {
            return;
        }
        let found = match self.follow(&folder) {
            Ok(real) => self.below(&real, 1),
            Err(fault) => return self.leave_out(fault),
        };
        // Installers keep one copy of a skill, and link to it from each agent's folder.
        for entry in found.iter().filter(|entry| !entry.file_type().is_file()) {
            let all = match self.follow(entry.path()) {
                Ok(real) => self.below(&real, usize::MAX),
                Err(fault) => {
                    self.leave_out(fault);
                    continue;
                }
            };
            for file in all.iter().filter(|file| file.file_name().eq_ignore_ascii_case("SKILL.md")) {
                if let Err(faults) = self.read_skill(file.path(), &all) {
                    faults.into_iter().for_each(|fault| self.leave_out(fault));
                }
            }
        }
    }

    fn read_skill(&mut self, file: &Path, all: &[DirEntry]) -> Result<(), Faults> {
        let (Some(folder), real) = (file.parent(), self.follow(file)?) else { return Ok(()) };
        let id = folder.file_name().unwrap_or_default().to_string_lossy();
        let mut skill = Skill::in_category(&id, "workspace", &real, &self.text(&real)?)?;
        let is_namesake = |other: &&Skill| other.id == skill.id || other.name == skill.name;
        match self.project.skills.iter().find(is_namesake) {
            Some(first) if first.content == skill.content => return Ok(()),
            Some(first) => return Err(Fault::new(file, format!("its name is taken by {}", first.path)).into()),
            None if self.project.skills.len() == MOST_SKILLS => {
                return Err(Fault::new(self.workspace, format!("it has a skill beyond the first {MOST_SKILLS}")).into());
            }
            None => {}
        }
        for entry in all.iter().filter(|entry| entry.file_type().is_file()) {
            let Ok(name) = entry.path().strip_prefix(folder) else { continue };
            let (name, path) = (name.to_string_lossy().into_owned(), entry.path().to_string_lossy().into_owned());
            skill.linked_files.extend((entry.path() != file).then(|| name.clone()));
            skill.files.push(SkillFile { name, path });
        }
        skill.folder = Some(folder.to_string_lossy().into_owned());
        self.project.skills.push(skill);
        Ok(())
    }

    /// What lies in a folder, to some depth and in order. No link is followed.
    fn below(&mut self, folder: &Path, depth: usize) -> Vec<DirEntry> {
        let is_wanted = |entry: &DirEntry| {
            let is_skipped = |name: &str| is_sensitive_name(name) || matches!(name, "__pycache__" | "node_modules");
            entry.file_name().to_str().is_some_and(|name| !is_skipped(name)) && !self.is_hosts(entry.path())
        };
        let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).sort_by_file_name().into_iter();
        let room = MOST_ENTRIES.saturating_sub(self.entries);
        let found: Vec<DirEntry> = walk.filter_entry(is_wanted).flatten().take(room).collect();
        self.entries += found.len();
        if self.entries == MOST_ENTRIES {
            self.leave_out(Fault::new(
                self.workspace,
                format!("its skills may have a file beyond the first {MOST_ENTRIES}"),
            ));
        }
        found.iter().filter(|entry| entry.file_type().is_dir()).for_each(|entry| self.watch.file(entry.path().into()));
        found
    }

    /// Where `path` really lies, if that may be read. From now on it is watched.
    fn follow(&mut self, path: &Path) -> Result<PathBuf, Fault> {
        self.watch.file(path.to_owned());
        let real = path.canonicalize().map_err(|error| Fault::io(path, "read", &error))?;
        match real.strip_prefix(self.workspace) {
            Ok(inside) if !is_sensitive_path(inside) && !self.is_hosts(&real) => Ok(real),
            _ => Err(Fault::new(path, "it leads out of the workspace, or to a file that is closed to the model")
                .hint("put a copy in its place")),
        }
    }

    fn is_hosts(&self, path: &Path) -> bool {
        path.starts_with(self.home.cache_dir())
            || (path.starts_with(self.home.root()) && !path.starts_with(self.home.workspace_dir()))
    }

    /// A command may have put a link on the way since `real` was resolved, so none is followed.
    fn text(&self, real: &Path) -> Result<String, Fault> {
        let read = || -> io::Result<Vec<u8>> {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let (mut file, mut bytes) = (File::open(self.workspace)?, Vec::new());
            for step in real.strip_prefix(self.workspace).map_err(io::Error::other)? {
                file = openat(&file, step, flags, Mode::empty())?.into();
            }
            if !file.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            file.take(files::MANIFEST_LIMIT as u64 + 1).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        let bytes = read().map_err(|error| Fault::io(real, "read", &error))?;
        files::decode(real, bytes).map(|text| files::plain(&text))
    }

    fn leave_out(&mut self, fault: Fault) {
        let fault = Fault { message: format!("{}, so the model goes without it", fault.message), ..fault };
        if !self.project.problems.contains(&fault) {
            self.project.problems.push(fault);
        }
    }
}
