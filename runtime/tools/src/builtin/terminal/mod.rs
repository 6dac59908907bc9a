//! `terminal`: a shell command in the workspace, in the foreground or as a background task.

mod output;
mod run;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_surface::Risk;
use demiurge_surface::rules::Touched;
use serde::Deserialize;
use serde_json::{Value, json};

use self::run::Launch;
use crate::files::{Area, Place, Reach};
use crate::guard::{self, Line, Verdict};
use crate::native::{Confinement, SYSTEM_PATH};
use crate::{
    Needs, NewTask, Prepared, Preview, Schema, TaskKind, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments,
    text,
};

const DEFAULT_SECONDS: u64 = 30;
const MAX_FOREGROUND_SECONDS: u64 = 600;
/// Linux takes no longer argument than 128 KiB.
const MAX_COMMAND_BYTES: usize = 100_000;
/// How many of a line's `cd`s are followed in looking for the paths that it names.
const MAX_FOLDERS: usize = 4;

/// A secret in one of these would be read as a path or as code, and not as a credential.
const RESERVED_PREFIXES: &[&str] = &["LD_", "DYLD_", "BASH", "PYTHON", "NODE_OPTIONS", "PERL5", "RUBYOPT"];
const RESERVED_NAMES: &[&str] = &["PATH", "HOME", "TMPDIR", "SHELL", "ENV", "IFS", "PS4", "SHELLOPTS"];

pub(super) struct Terminal(ToolSpec);

#[derive(Deserialize)]
struct Args {
    command: String,
    #[serde(default)]
    cwd: String,
    timeout_seconds: Option<u64>,
    #[serde(default)]
    background: bool,
    notify_on_complete: Option<bool>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    secret_bindings: Vec<Binding>,
}

#[derive(Deserialize)]
struct Binding {
    source: String,
    target: Option<String>,
    expires_in_seconds: Option<u64>,
}

impl Binding {
    fn secret(&self) -> &str {
        self.source.strip_prefix("env:").unwrap_or(&self.source)
    }

    fn variable(&self) -> &str {
        self.target.as_deref().unwrap_or(self.secret())
    }
}

pub(super) fn tool() -> Terminal {
    let binding = json!({
        "source": {"type": "string", "pattern": "^env:[A-Za-z_][A-Za-z0-9_]*$"},
        "target": {"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$"},
        "expires_in_seconds": {"type": "integer", "minimum": 1},
    });
    let parameters = json!({
        "command": {"type": "string", "minLength": 1},
        "cwd": {"type": "string", "default": ".", "description": "A folder in the workspace."},
        "timeout_seconds": {"type": "integer", "minimum": 1, "description": "In the foreground 30 by default, and at most 600."},
        "background": {"type": "boolean", "default": false, "description": "Return a task_id at once. Use this, never &."},
        "notify_on_complete": {"type": "boolean", "default": true},
        "env": {"type": "object", "additionalProperties": {"type": "string"}},
        "secret_bindings": {
            "type": "array",
            "maxItems": 16,
            "items": Schema::object(binding, &["source"]).json(),
            "description": "Secrets of the host to put in the environment of a foreground command.",
        },
    });
    let description = "Run a shell command, and get its exit code and the end of its output. Each call is a new shell \
        without input. It can write only in the workspace and in $TMPDIR, which is removed afterwards.";
    let spec = ToolSpec::new("terminal", description, Schema::object(parameters, &["command"]))
        .labelled(Labels::private(Effect::Change));
    Terminal(spec.needing(Capability::bare(Name::TerminalExec)).prompting(Risk::High))
}

#[async_trait]
impl Tool for Terminal {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        args.check()?;
        let reach = Reach::of(cx)?;
        let cwd = reach.resolve_inside(&args.cwd)?;
        if !cwd.path.is_dir() {
            return Err(ToolError::Invalid(format!("cwd: {} is not a folder.", cwd.name)));
        }
        let mut confinement =
            Confinement::new(cx.home, cx.config, cx.egress, cx.workspace, cx.host.network_bans(&self.0.name))
                .map_err(|error| ToolError::Blocked(error.to_string()))?;

        let opened = RefCell::new(Vec::new());
        let is_open = |path: &str| {
            let Ok(place) = reach.resolve(cwd.path.join(path)) else { return false };
            let is_ordinary = place.area == Area::Workspace && !place.sensitive;
            opened.borrow_mut().push(place);
            is_ordinary
        };
        let is_bare = args.env.is_empty() && args.secret_bindings.is_empty();
        let plain = is_bare && !args.background && !cwd.sensitive;
        let line = Line::read(&args.command, is_bare);
        let mut needs = args.needs(&cwd);
        let mut command = confinement.command(if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" });
        match guard::judge(&args.command, &is_open) {
            Verdict::Blocked(harm) => {
                return Err(ToolError::Blocked(format!(
                    "This command would {harm}, so it is never run. Find a narrower way."
                )));
            }
            Verdict::Harmless(script) if plain => {
                // The user's own PATH may lead into the workspace, where anything could be called `ls`.
                command.env("PATH", SYSTEM_PATH).args(["-c", "--", &script]);
                needs = needs.harmless();
                let opened = opened.take();
                needs.footprint.paths = opened.iter().map(Place::touched).collect();
                needs.footprint.named = opened.into_iter().filter_map(|place| place.link).collect();
                needs.footprint.access = Some(Name::FsRead);
            }
            verdict => {
                confinement = confinement.with_skills(cx.core);
                // What a rule allows by its words is then what the shell runs.
                command.args(["-c", "--", line.script.as_ref().unwrap_or(&args.command)]);
                (needs.footprint.named, needs.footprint.runs_program) = (named_paths(&line, &reach, &cwd), true);
                needs.warnings.push(match verdict {
                    Verdict::Prompt(reason) => format!("This needs approval because {reason}."),
                    _ => "This needs approval because of where or how it is run.".to_owned(),
                });
            }
        }
        needs.footprint.commands = line.commands;
        needs.warnings.extend(Confinement::gap(cx.config));
        command.current_dir(&cwd.path).envs(cx.timezone.zone.iana_name().map(|zone| ("TZ", zone))).envs(&args.env);
        let runs_program = needs.footprint.runs_program;
        Ok(Prepared::new(needs, async move {
            if runs_program {
                confinement = confinement.equip(cx.home, &mut command).await.map_err(ToolError::failed)?;
            }
            let (auditor, timeout) = (cx.host.auditor(), args.timeout());
            start(cx, args, cwd, Launch { confinement, command, auditor, timeout, secrets: Vec::new() }).await
        }))
    }
}

/// Where the words of a line would lead if they were paths. What a program opens by itself cannot be seen from here.
fn named_paths(line: &Line, reach: &Reach, cwd: &Place) -> Vec<Touched> {
    let entered = line.folders.iter().take(MAX_FOLDERS).scan(cwd.path.clone(), |folder, next| {
        folder.push(next);
        Some(folder.clone())
    });
    let words =
        line.arguments.iter().flat_map(|word| [Some(word.as_str()), word.split_once('=').map(|(_, value)| value)]);
    let words: BTreeSet<&str> = words.flatten().filter(|word| !word.is_empty()).collect();
    let mut named = vec![cwd.touched()];
    for folder in entered.chain([cwd.path.clone()]) {
        let paths = words.iter().map(|word| if word.starts_with('~') { word.into() } else { folder.join(word) });
        for place in paths.filter_map(|path| reach.resolve(path).ok()) {
            named.push(place.touched());
            named.extend(place.link);
        }
    }
    named
}

async fn start(cx: &ToolContext<'_>, args: Args, cwd: Place, mut launch: Launch) -> Result<ToolResult, ToolError> {
    if args.background {
        let task = NewTask {
            kind: TaskKind::Terminal,
            title: text::excerpt(&args.command, 200).into_owned(),
            notify: args.notify_on_complete.unwrap_or(true),
            work: Box::new(|cancel| Box::pin(launch.run_as_task(cancel))),
        };
        return Ok(ToolResult::json(json!(cx.host.start_task(task).await?)));
    }
    for binding in &args.secret_bindings {
        let unset = || ToolError::Failed(format!("The secret {} is not set on this host.", binding.secret()));
        let value = cx.host.secret(binding.secret()).filter(|value| !value.is_empty()).ok_or_else(unset)?;
        launch.command.env(binding.variable(), &value);
        launch.secrets.push((binding.variable().to_owned(), value));
    }
    let show = |lines: &str| cx.host.show_output("terminal", lines);
    Ok(launch.run(cx.cancel, Some(&show)).await?.into_result(&cwd.name))
}

impl Args {
    fn check(&self) -> Result<(), ToolError> {
        if self.command.len() > MAX_COMMAND_BYTES {
            return Err(ToolError::Invalid(format!(
                "A command holds at most {MAX_COMMAND_BYTES} bytes. Put a long script in a file."
            )));
        }
        if !self.background && self.timeout_seconds.is_some_and(|seconds| seconds > MAX_FOREGROUND_SECONDS) {
            return Err(ToolError::Invalid(format!(
                "timeout_seconds is at most {MAX_FOREGROUND_SECONDS}. Use background=true for longer work."
            )));
        }
        if self.background && !self.secret_bindings.is_empty() {
            return Err(ToolError::invalid("secret_bindings work in the foreground only."));
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if let Some(name) = self.env.keys().find(|name| !is_name(name)) {
            return Err(ToolError::Invalid(format!("env: {:?} is not a variable's name.", text::head(name, 60))));
        }
        let is_reserved = |name: &&str| {
            RESERVED_NAMES.contains(name) || RESERVED_PREFIXES.iter().any(|start| name.starts_with(start))
        };
        match self.secret_bindings.iter().map(Binding::variable).find(is_reserved) {
            Some(name) => {
                Err(ToolError::Invalid(format!("A secret cannot be bound to {name}. Choose another target.")))
            }
            None => Ok(()),
        }
    }

    /// A background command runs until it is cancelled, unless it was given a time.
    fn timeout(&self) -> Option<Duration> {
        let asked = self.timeout_seconds.or((!self.background).then_some(DEFAULT_SECONDS));
        let expiries = self.secret_bindings.iter().filter_map(|binding| binding.expires_in_seconds);
        asked.into_iter().chain(expiries).min().map(Duration::from_secs)
    }

    fn needs(&self, cwd: &Place) -> Needs {
        let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let mut shown = Vec::new();
        if cwd.name != "." {
            shown.push(format!("cd {}", quote(&cwd.name)));
        }
        shown.extend(self.env.iter().map(|(name, value)| format!("export {name}={}", quote(value))));
        shown.push(self.command.clone());
        let shown = shown.join("\n");

        let place = if self.background { " in the background" } else { "" };
        let mut needs = Needs::new(format!("Run{place}: {}", self.command)).on(text::excerpt(&self.command, 500));
        needs.remember = self
            .secret_bindings
            .is_empty()
            .then(|| json!([cwd.name, self.env, self.command, self.background]).to_string());
        for binding in &self.secret_bindings {
            needs.capabilities.push(Capability::named(Name::SecretBind, binding.secret()));
            needs.warnings.push(format!("It is given your secret {}, as ${}.", binding.secret(), binding.variable()));
        }
        needs.showing(Preview::Command(shown))
    }
}
