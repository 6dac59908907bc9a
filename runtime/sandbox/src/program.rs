//! The authored code that one slot or tool can import, as bytecode.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tokio::sync::Semaphore;

use crate::wit::types::{Entrypoint, Module};

/// One Python file, compiled.
#[derive(Debug)]
pub struct Code {
    /// The content of a `.pyc`, or the source if it has a fault.
    pub(crate) bytes: Vec<u8>,
    pub(crate) fault: Option<SyntaxFault>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxFault {
    pub line: Option<u32>,
    pub message: String,
}

impl Code {
    pub fn fault(&self) -> Option<&SyntaxFault> {
        self.fault.as_ref()
    }

    /// The file as Python would cache it for a source of this time and length.
    pub fn pyc(&self, modified_seconds: u32, length: u32) -> Option<Vec<u8>> {
        let (header, code) = self.bytes.split_at_checked(16).filter(|_| self.fault.is_none())?;
        Some([&header[..8], &modified_seconds.to_le_bytes(), &length.to_le_bytes(), code].concat())
    }

    fn module(&self, path: String, is_package: bool) -> Module {
        Module { path, is_package, code: self.bytes.clone(), compiled: self.fault.is_none() }
    }
}

/// Where a program starts. Paths are the guest's.
pub struct Start<'a> {
    pub file: &'a str,
    pub code: &'a Code,
    /// The module's name within the slot's package.
    pub module: &'a str,
    pub function: &'a str,
}

pub struct Program {
    pub(crate) entrypoint: Entrypoint,
    files: BTreeMap<String, Arc<Code>>,
    /// Keeps its calls from filling every place, so that other slots and tools still run.
    pub(crate) share: OnceLock<Arc<Semaphore>>,
}

impl Program {
    /// `files` are by the guest's path, and `search_path` lists the folders among them in the order that imports try.
    pub fn new(start: Start<'_>, search_path: Vec<String>, files: BTreeMap<String, Arc<Code>>) -> Program {
        let module = start.code.module(start.file.to_owned(), false);
        let entrypoint = Entrypoint { name: start.module.into(), module, function: start.function.into(), search_path };
        Program { entrypoint, files, share: OnceLock::new() }
    }

    /// Looks as Python does: a regular module or package hides others of its name, and folders without `__init__.py` merge.
    pub(crate) fn find(&self, name: &str) -> Option<Module> {
        let top = name.split('.').next()?;
        let all = self.entrypoint.search_path.as_slice();
        let owner = all.iter().find(|folder| self.regular(&format!("{folder}/{top}")).is_some());
        let stems =
            || owner.map_or(all, std::slice::from_ref).iter().map(|root| format!("{root}/{}", name.replace('.', "/")));
        let regular = stems().find_map(|stem| self.regular(&stem));
        regular.map(|(path, code, is_package)| code.module(path, is_package)).or_else(|| {
            let path = stems().find(|stem| self.holds_folder(stem))?;
            Some(Module { path, is_package: true, code: Vec::new(), compiled: false })
        })
    }

    fn regular(&self, stem: &str) -> Option<(String, &Code, bool)> {
        [(format!("{stem}/__init__.py"), true), (format!("{stem}.py"), false)]
            .into_iter()
            .find_map(|(path, is_package)| self.files.get(&path).map(|code| (path, &**code, is_package)))
    }

    fn holds_folder(&self, folder: &str) -> bool {
        let start = format!("{folder}/");
        self.files.range(start.clone()..).next().is_some_and(|(path, _)| path.starts_with(&start))
    }
}
