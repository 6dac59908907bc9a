//! A scratch runtime home, changed through its files and driven through the binary.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Model, Output, Probe, Running, Turn, dedent};

pub struct Home {
    /// The scratch folder that holds the rest, and the working directory of every command.
    pub root: PathBuf,
    /// The runtime home.
    pub path: PathBuf,
    pub workspace: PathBuf,
    /// The `assistant` core, where relative paths start.
    pub core: PathBuf,
    /// The provider `mock`.
    pub model: Model,
    env: BTreeMap<OsString, OsString>,
    _scratch: TempDir,
}

impl Home {
    /// A home after `demiurge init`, with the provider `mock`.
    #[track_caller]
    pub fn new() -> Self {
        let home = Self::empty();
        home.ok(&["init"]);
        let mock =
            json!({"base_url": format!("{}/v1", home.model.url), "api_mode": "openai-chat", "api_key_env": "MOCK_KEY"});
        home.config(|config| config["providers"] = json!({"custom": {"mock": mock}}));
        home
    }

    /// A home that does not exist yet.
    pub fn empty() -> Self {
        let scratch = tempfile::Builder::new().prefix("demiurge-").tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (path, workspace, user) = (root.join("home"), root.join("workspace"), root.join("user"));
        for folder in [&workspace, &user] {
            fs::create_dir(folder).unwrap();
        }
        let core = path.join("agents/assistant");
        let mut home =
            Self { root, path, workspace, core, model: Model::default(), env: BTreeMap::new(), _scratch: scratch };
        // Nothing else is inherited: no proxy, no key, and no way to the user's own home or cache.
        home.env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", user);
        home.env("DEMIURGE_CACHE_DIR", crate::cache_dir()).env("MOCK_KEY", "mock-key");
        home.env("NO_COLOR", "1").env("TZ", "UTC").env("LANG", "C.UTF-8");
        home
    }

    /// Sets a variable for every later command.
    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.env.remove(OsStr::new(name));
        self
    }

    /// Any program, in this home's environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.root);
        command
    }

    /// `demiurge --home HOME ARGS`, not yet started.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(crate::binary());
        command.arg("--home").arg(&self.path).args(args);
        command
    }

    /// Starts a command that goes on, such as `gateway`.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        self.spawn(args).finish()
    }

    #[track_caller]
    pub fn cli_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Output {
        let mut running = self.spawn(args);
        running.send(input);
        running.finish()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        let output = self.cli(args);
        assert!(output.code == 0, "{args:?} failed:\n{output}");
        output.stdout
    }

    /// The value that a command, which must succeed, prints with `--json`.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let output = self.cli(&[&["--json"], args].concat());
        assert!(output.code == 0, "{args:?} failed:\n{output}");
        output.json()
    }

    /// All that a command printed as it failed with 1 or 2.
    #[track_caller]
    pub fn refused(&self, args: &[&str]) -> String {
        let output = self.cli(args);
        assert!(
            matches!(output.code, 1 | 2) && !output.stderr.contains("panicked"),
            "{args:?} was not refused:\n{output}"
        );
        output.printed()
    }

    /// What a command printed, with the scratch folder written as `$ROOT`.
    #[track_caller]
    pub fn snapshot(&self, args: &[&str]) -> String {
        self.cli(args).to_string().replace(self.root.to_str().unwrap(), "$ROOT")
    }

    /// One turn with the mock model, in the scratch workspace.
    #[track_caller]
    pub fn run(&self, text: &str) -> Turn {
        self.run_with(text, &[])
    }

    /// The same with more flags, which may replace the provider, the model and the workspace.
    #[track_caller]
    pub fn run_with(&self, text: &str, flags: &[&str]) -> Turn {
        Turn::of(&self.cli(&[&self.turn_flags()[..], &["run", "--json"], flags, &["--", text]].concat()))
    }

    /// The flags that choose the mock model and the scratch workspace.
    pub fn turn_flags(&self) -> [&str; 6] {
        ["--provider", "mock", "--model", "m", "--workspace", self.workspace.to_str().unwrap()]
    }

    /// Puts the database of `fixtures/homes` where the Python Demiurge keeps it, and gives its path.
    pub fn add_python_conversations(&self) -> PathBuf {
        let packed = fs::File::open(crate::repository("fixtures/homes/python-0.8.0.sqlite3.zst")).unwrap();
        let path = self.write(self.path.join("runtime/runtime.sqlite3"), "");
        fs::write(&path, zstd::decode_all(packed).unwrap()).unwrap();
        path
    }

    /// Writes dedented text to a path in the core, or to an absolute one.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) -> PathBuf {
        let file = self.core.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, dedent(text)).unwrap();
        file
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let file = self.core.join(path);
        fs::read_to_string(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
    }

    /// A YAML file's value; null if there is no such file.
    #[track_caller]
    pub fn yaml(&self, path: impl AsRef<Path>) -> Value {
        fs::read_to_string(self.core.join(path)).map_or(Value::Null, |text| serde_saphyr::from_str(&text).unwrap())
    }

    /// Changes a YAML file's value: `home.edit("agent.yaml", |core| core["a"]["b"] = json!(1))`. Comments are lost.
    #[track_caller]
    pub fn edit(&self, path: impl AsRef<Path>, change: impl FnOnce(&mut Value)) {
        let mut value = self.yaml(&path);
        change(&mut value);
        self.write(path, &serde_saphyr::to_string(&value).unwrap());
    }

    /// Changes the home's `config.yaml`.
    #[track_caller]
    pub fn config(&self, change: impl FnOnce(&mut Value)) {
        self.edit(self.path.join("config.yaml"), change);
    }

    /// Lets confined programs read the installation that `python` belongs to, and gives the interpreter's own path.
    pub fn admit_python(&self, python: &str) -> String {
        let script = "import json, sys; print(json.dumps([sys.executable, sys.prefix, sys.base_prefix]))";
        let found = Command::new(python).args(["-c", script]).output().unwrap();
        let [executable, prefix, base]: [String; 3] = serde_json::from_slice(&found.stdout).unwrap();
        self.config(|config| config["confinement"] = json!({"read": [prefix, base]}));
        executable
    }

    /// Adds or replaces a serial slot: first in the input pipeline, last in the others.
    pub fn slot(&self, phase: &str, id: &str, code: &str) {
        self.slot_with(phase, id, code, json!({}));
    }

    /// The same with fields for `slot.yaml`.
    pub fn slot_with(&self, phase: &str, id: &str, code: &str, manifest: Value) {
        self.slot_in(phase, "serial", id, code, manifest);
    }

    pub fn slot_in(&self, phase: &str, lane: &str, id: &str, code: &str, manifest: Value) {
        self.write(format!("agent/{phase}/{id}/module.py"), code);
        self.manifest(&format!("agent/{phase}/{id}/slot.yaml"), json!({"description": id}), manifest);
        self.edit("agent/pipelines.yaml", |pipelines| {
            let mut order = pipelines[phase][lane].as_array().cloned().unwrap_or_default();
            if !order.contains(&json!(id)) {
                order.insert(if phase == "input" { 0 } else { order.len() }, json!(id));
            }
            pipelines[phase][lane] = order.into();
        });
    }

    /// Adds or replaces an authored tool, with fields for `tool.yaml`.
    pub fn tool(&self, name: &str, code: &str, manifest: Value) {
        self.write(format!("agent/tools/{name}/module.py"), code);
        let defaults = json!({"description": name, "input_schema": {"type": "object"}});
        self.manifest(&format!("agent/tools/{name}/tool.yaml"), defaults, manifest);
    }

    fn manifest(&self, path: &str, mut fields: Value, more: Value) {
        fields.as_object_mut().unwrap().extend(more.as_object().expect("a manifest is an object").clone());
        self.write(path, &serde_saphyr::to_string(&fields).unwrap());
    }

    /// Runs `body` as an async function of `ctx` in an output slot named `probe` that holds `capabilities`.
    #[track_caller]
    pub fn probe(&self, body: &str, capabilities: &[&str]) -> Probe {
        self.probe_with(body, capabilities, &[])
    }

    #[track_caller]
    pub fn probe_with(&self, body: &str, capabilities: &[&str], flags: &[&str]) -> Probe {
        self.slot_with("output", "probe", &Probe::module(body), json!({"capabilities": capabilities}));
        Probe::of(&self.run_with("hello", flags))
    }
}

impl Default for Home {
    fn default() -> Self {
        Self::new()
    }
}
