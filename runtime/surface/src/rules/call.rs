//! A tool call, as the rules see it.

use std::path::{Path, PathBuf};

use demiurge_grants::{Capability, Folder, Grants, HostPattern, Name, Root, Sender, is_sensitive_path};

/// One call, with who it is for and what is known of its tool.
pub struct Call<'a> {
    pub sender: &'a Sender,
    pub tool: &'a str,
    /// The name that an MCP tool would have if no other tool came to the same.
    pub shared_name: Option<&'a str>,
    /// Whether a package chose the tool's name.
    pub is_packaged: bool,
    /// The capabilities that the call is sure to use.
    pub uses: Vec<Capability>,
    /// Those that it may use. They can make its policy stricter, and never looser.
    pub may_use: Vec<Capability>,
    /// The grants of an authored tool.
    pub holds: Option<&'a Grants>,
    pub workspace: &'a Path,
    pub footprint: &'a Footprint,
    pub lifting: Lifting,
}

impl<'a> Call<'a> {
    /// The call of the built-in `read_file` that would have this footprint.
    pub fn of_read_file(sender: &'a Sender, workspace: &'a Path, footprint: &'a Footprint) -> Self {
        Self {
            sender,
            tool: "read_file",
            shared_name: None,
            is_packaged: false,
            uses: footprint.uses().collect(),
            may_use: Vec::new(),
            holds: None,
            workspace,
            footprint,
            lifting: Lifting::Any,
        }
    }
}

/// Which rules can let a call run unasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifting {
    Any,
    /// Only one whose `path` names the place, which is sensitive or outside the workspace.
    ByPath,
    Never,
}

/// What a call acts on, as its tool has worked that out.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// The commands of a shell line.
    pub commands: Vec<Command>,
    /// Every path that the call opens, if they are all known.
    pub paths: Vec<Touched>,
    /// `fs.read` or `fs.write`, for `paths`.
    pub access: Option<Name>,
    /// Whether a call that writes also tells its caller what the file holds.
    pub also_reads: bool,
    /// Whether all that it reads is a file that came with a message of its own session.
    pub is_attachment: bool,
    /// Other paths that the call names: a link on the way, or a program's arguments.
    pub named: Vec<Touched>,
    /// Whether it runs a program, which can read and write anywhere in the workspace.
    pub runs_program: bool,
    pub host: Option<HostPattern>,
    /// Any other capability that it uses, and that is checked only as it runs.
    pub also_uses: Option<Capability>,
}

/// One command of a shell line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// Exactly what runs. Only a line with no expansion, assignment or redirection has them.
    pub words: Option<Vec<String>>,
    /// All that it may start, itself included.
    pub starts: Vec<Invocation>,
    /// Whether it may start a program that its text does not name, as `$tool x` does.
    pub is_opaque: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    pub words: Vec<String>,
    /// Whether any of the words could be the program, as after `sudo` or `xargs`.
    pub anywhere: bool,
}

/// A path that a call touches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touched {
    /// An absolute path.
    pub whole: PathBuf,
    /// The same from the workspace, if it is in there.
    pub inside: Option<PathBuf>,
    pub is_sensitive: bool,
}

impl Touched {
    pub fn new(workspace: &Path, whole: PathBuf) -> Self {
        let inside = whole.strip_prefix(workspace).ok().map(Path::to_owned);
        Self { is_sensitive: is_sensitive_path(inside.as_ref().unwrap_or(&whole)), inside, whole }
    }

    /// The narrowest capability that reaches it. A name that a grant cannot spell counts as the folder above it.
    pub fn capability(&self, access: Name) -> Capability {
        let mut folders = self.inside.iter().flat_map(|inside| inside.ancestors()).filter_map(Path::to_str);
        let folder =
            folders.find_map(|path| Folder::parse(&format!("workspace/{path}")).ok().filter(|_| !path.contains('\\')));
        folder.map_or_else(|| Capability::bare(access), |folder| Capability::folder(access, folder))
    }
}

impl Footprint {
    pub fn of_file(access: Name, path: Touched) -> Self {
        Self { paths: vec![path], access: Some(access), ..Self::default() }
    }

    /// The capabilities that the call is sure to use on what it acts on.
    pub fn uses(&self) -> impl Iterator<Item = Capability> {
        let files =
            self.access.into_iter().flat_map(|access| self.paths.iter().map(move |path| path.capability(access)));
        files.chain(self.host.clone().map(Capability::fetch)).chain(self.also_uses.clone())
    }

    /// Those that it may use besides.
    pub fn may_use(&self) -> Vec<Capability> {
        let mut found = Vec::new();
        for access in [Name::FsRead, Name::FsWrite].into_iter().filter(|access| self.may(*access)) {
            found.extend(self.paths.iter().chain(&self.named).map(|path| path.capability(access)));
            found.extend(self.runs_program.then(|| Capability::folder(access, Folder::whole(Root::Workspace))));
        }
        found
    }

    /// Whether the call may read files, or write them.
    pub(super) fn may(&self, access: Name) -> bool {
        self.runs_program || self.access == Some(access) || (access == Name::FsRead && self.also_reads)
    }
}
