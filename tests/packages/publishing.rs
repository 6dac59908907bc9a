//! An untrusted repository named `local` in a scratch home, and short ways to fill it.

use std::path::{Path, PathBuf};

use demiurge_harness::*;

pub const IDLE: &str = "def process(ctx): pass\n";

pub trait Publishing {
    /// Writes a file of the repository, adding the repository on first use.
    fn source(&self, path: &str, text: &str) -> PathBuf;
    fn recipe(&self, id: &str, fields: Value);
    /// Writes the source of an output slot, and returns the recipe's entry for it.
    fn output_source(&self, id: &str, code: &str, capabilities: &[&str]) -> Value;
    /// A package of one output slot that reports what `body` returns.
    fn publish_probe(&self, id: &str, body: &str, capabilities: &[&str]);
    fn install(&self, id: &str, flags: &[&str]) -> String;
    /// What a refused install printed, after checking that it changed nothing.
    fn refused_install(&self, id: &str, flags: &[&str]) -> String;
    fn preview(&self, id: &str, flags: &[&str]) -> String;
    fn probed(&self) -> Probe;
    /// Whether any file of the home outside the secret store holds `text`.
    fn leaks(&self, text: &str) -> Vec<String>;
}

impl Publishing for Home {
    fn source(&self, path: &str, text: &str) -> PathBuf {
        let root = self.root.join("repository");
        if !root.exists() {
            self.write(root.join("repository.yaml"), "schema_version: 1\nid: local\n");
            std::fs::create_dir(root.join("packages")).unwrap();
            self.ok(&["package", "repo", "add", root.to_str().unwrap()]);
        }
        self.write(root.join(path), text)
    }

    fn recipe(&self, id: &str, mut fields: Value) {
        (fields["schema_version"], fields["id"]) = (json!(1), json!(id));
        self.source(&format!("packages/{id}.yaml"), &fields.to_string());
    }

    fn output_source(&self, id: &str, code: &str, capabilities: &[&str]) -> Value {
        self.source(&format!("output/{id}/module.py"), code);
        self.source(&format!("output/{id}/slot.yaml"), &format!("capabilities: {}\n", json!(capabilities)));
        json!({"id": id, "kind": "output", "source": id, "pipeline": {"group": "serial", "append": true}})
    }

    fn publish_probe(&self, id: &str, body: &str, capabilities: &[&str]) {
        self.recipe(id, json!({"components": [self.output_source(id, &Probe::module(body), capabilities)]}));
    }

    #[track_caller]
    fn install(&self, id: &str, flags: &[&str]) -> String {
        self.ok(&[&["package", "install", id, "--yes"], flags].concat())
    }

    #[track_caller]
    fn refused_install(&self, id: &str, flags: &[&str]) -> String {
        let state = || (tree(self.path.join("agents")), std::fs::read(self.path.join("runtime/consent.json")).ok());
        let before = state();
        let said = self.refused(&[&["package", "install", id, "--yes"], flags].concat());
        assert!(state() == before, "a refused install changed the home:\n{said}");
        said
    }

    #[track_caller]
    fn preview(&self, id: &str, flags: &[&str]) -> String {
        self.ok(&[&["package", "install", id, "--preview"], flags].concat())
    }

    #[track_caller]
    fn probed(&self) -> Probe {
        Probe::of(&self.run("hello"))
    }

    fn leaks(&self, text: &str) -> Vec<String> {
        let holds = |content: &[u8]| content.windows(text.len()).any(|window| window == text.as_bytes());
        let files =
            tree(&self.path).into_iter().filter(|(name, content)| name != "runtime/secrets.json" && holds(content));
        files.map(|(name, _)| name).collect()
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
}

pub fn git(home: &Home, folder: &Path, args: &[&str]) {
    let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    let output = home.program("git").current_dir(folder).args(identity).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

pub fn commit(home: &Home, folder: &Path) {
    git(home, folder, &["add", "-A"]);
    git(home, folder, &["commit", "-m", "change"]);
}

/// The action, the target, the verdict and the detail of each entry in the audit whose action starts with `action`.
pub fn audited(home: &Home, action: &str) -> Vec<String> {
    let report = home.json(&["audit", "--action", action]);
    let fields = |entry: &Value| {
        ["action", "target", "verdict", "detail"].map(|key| entry[key].as_str().unwrap_or("").to_owned())
    };
    report["entries"].as_array().unwrap().iter().map(|entry| fields(entry).join(" ").trim().to_owned()).collect()
}
