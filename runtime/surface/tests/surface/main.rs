//! The home, the loader and the edits, through the crate's public interface.

mod changes;
mod config;
mod cron;
mod edits;
mod generated;
mod home;
mod loading;
mod yaml;

use std::fs;
use std::path::{Path, PathBuf};

use demiurge_surface::{Core, Fault, Home, Templates};

/// A new home. Relative paths start at its `assistant` core.
struct Scratch {
    home: Home,
    folder: tempfile::TempDir,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path().join("home"));
        home.create_from(&Templates::builtin()).unwrap();
        Self { home, folder }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.home.core_dir("assistant").join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    /// Adds a slot or, under `tools`, a tool.
    fn component(&self, folder: &str, manifest: &str) {
        let name = if folder.starts_with("tools/") { "tool.yaml" } else { "slot.yaml" };
        self.write(&format!("agent/{folder}/{name}"), manifest);
        self.write(&format!("agent/{folder}/module.py"), "");
    }

    #[track_caller]
    fn core(&self) -> Core {
        self.home.load_core("assistant").unwrap_or_else(|faults| panic!("{faults}"))
    }

    fn show(&self, faults: &[Fault]) -> String {
        let lines: Vec<String> = faults.iter().map(Fault::to_string).collect();
        let without = |text: String, folder: &Path| text.replace(&format!("{}/", folder.display()), "");
        without(without(lines.join("\n"), &self.home.core_dir("assistant")), self.home.root())
    }

    fn faults(&self) -> String {
        self.show(&self.home.check(Some("assistant")).faults)
    }

    fn warnings(&self) -> String {
        self.show(&self.home.check(Some("assistant")).warnings)
    }
}
