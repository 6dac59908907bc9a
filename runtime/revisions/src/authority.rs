//! What a change does to the agent's authority, in plain words.
//!
//! It compares the cores as the loader sees them, and takes any setting that it does not know to be harmless for one
//! that matters. A core that did not load before counts as having held nothing.

use std::collections::{BTreeMap, BTreeSet};

use demiurge_grants::flow::Labels;
use demiurge_grants::{Grants, Lane};
use demiurge_surface::consent::{MARKER, PROVENANCE_FILE, is_within};
use demiurge_surface::edit::in_brackets;
use demiurge_surface::manifest::ToolManifest;
use demiurge_surface::yaml::{self, scalars};
use demiurge_surface::{ApprovalPolicy, Component, Core};
use serde::Serialize;

use crate::gates::DEPENDENCIES_FILE;
use crate::tree::{FileChange, Mode, Tree};

/// One thing that a person has to agree to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AuthorityChange {
    /// `capabilities`, `approval`, `mcp`, `channels`, `schedules`, `workspace`, `provider`, `dependencies`,
    /// `packages`, `code` or `settings`.
    pub topic: &'static str,
    pub text: String,
    /// False only where the change is sure to take authority away.
    pub widens: bool,
}

pub(crate) struct Comparison<'a> {
    before: &'a Tree,
    after: &'a Tree,
    changes: &'a [FileChange],
    found: Vec<AuthorityChange>,
}

impl<'a> Comparison<'a> {
    pub(crate) fn new(before: &'a Tree, after: &'a Tree, changes: &'a [FileChange]) -> Self {
        let mut comparison = Self { before, after, changes, found: Vec::new() };
        comparison.manifest("For all cores", "agent.yaml");
        comparison
    }

    pub(crate) fn finish(self) -> Vec<AuthorityChange> {
        self.found
    }

    fn add(&mut self, topic: &'static str, widens: bool, text: String) {
        // Names and values are the candidate's own text, which must not forge a line of the review.
        let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
        let change = AuthorityChange { topic, widens, text: text.chars().map(escape).collect() };
        if !self.found.contains(&change) {
            self.found.push(change);
        }
    }

    pub(crate) fn removed_core(&mut self, id: &str) {
        self.add("capabilities", false, format!("The core {id} is removed."));
    }

    pub(crate) fn core(&mut self, old: Option<&Core>, new: &Core) {
        let id = &new.id;
        self.grants(&format!("The model of {id}"), old.map(Core::defaults), Some(new.defaults()));
        for path in new
            .manifest
            .capabilities
            .slots
            .keys()
            .chain(old.iter().flat_map(|old| old.manifest.capabilities.slots.keys()))
        {
            let configured = |core: &Core| core.manifest.capabilities.slots.get(path).map(|list| list.0.clone());
            self.grants(&format!("{id}/{path}"), old.and_then(configured).as_ref(), configured(new).as_ref());
        }
        self.manifest(&format!("In {id}"), &format!("{id}/agent.yaml"));
        for component in new.components() {
            self.component(old, new, component);
        }
        for gone in
            old.iter().flat_map(|old| old.components()).filter(|one| new.components().all(|kept| kept.path != one.path))
        {
            self.grants(&format!("{id}/{}", gone.path), Some(gone.grants()), None);
        }
        let servers =
            |core: &Core| core.mcp_servers.iter().map(|one| (one.id.clone(), format!("{id}/{}", one.path))).collect();
        self.declarations("mcp", &format!("{id}'s MCP server"), old.map(servers).unwrap_or_default(), servers(new));
        let schedules =
            |core: &Core| core.schedules.iter().map(|one| (one.id.clone(), format!("{id}/{}", one.path))).collect();
        self.declarations(
            "schedules",
            &format!("{id}'s schedule"),
            old.map(schedules).unwrap_or_default(),
            schedules(new),
        );
        self.records(id);
    }

    fn grants(&mut self, holder: &str, old: Option<&Grants>, new: Option<&Grants>) {
        let none = Grants::default();
        let (old, new) = (old.unwrap_or(&none), new.unwrap_or(&none));
        for gained in new.iter().filter(|one| old.iter().all(|held| held != *one)) {
            self.add(
                "capabilities",
                !old.allows(gained),
                format!("{holder} gains {gained}: it can {}.", gained.describe()),
            );
        }
        for lost in old.iter().filter(|one| new.iter().all(|held| held != *one)) {
            self.add("capabilities", false, format!("{holder} loses {lost}."));
        }
    }

    fn manifest(&mut self, place: &str, path: &str) {
        let (before, after) = (self.before.text(path), self.after.text(path));
        self.rules(place, &before, &after);
        for (keys, change) in differences(&before, &after) {
            let topic = match keys.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
                ["capabilities" | "ui" | "schema_version", ..]
                | ["agent", "summary"]
                | ["approval", "rules", _, ..]
                | ["runtime", "max_model_steps"] => continue,
                ["approval" | "tools", ..] => "approval",
                ["channels", ..] => "channels",
                ["model", ..] => "provider",
                ["runtime", "workspace"] => "workspace",
                ["dependencies", ..] => "dependencies",
                _ => "settings",
            };
            self.add(topic, true, format!("{place}, {change}."));
        }
    }

    /// Rules are compared whole and in order, since moving a condition from one to the next changes both.
    fn rules(&mut self, place: &str, before: &str, after: &str) {
        let rules = |text: &str| {
            let file: serde_json::Value = yaml::parse("", text).unwrap_or_default();
            file["approval"]["rules"].as_array().into_iter().flatten().map(in_brackets).collect::<Vec<_>>()
        };
        let (old, new) = (rules(before), rules(after));
        for (number, rule) in (1..).zip(&new).filter(|(_, rule)| !old.contains(rule)) {
            self.add("approval", true, format!("{place}, approval.rules gains {rule} as rule {number}."));
        }
        for rule in old.iter().filter(|rule| !new.contains(rule)) {
            self.add("approval", true, format!("{place}, approval.rules loses {rule}."));
        }
        if !old.iter().filter(|rule| new.contains(rule)).eq(new.iter().filter(|rule| old.contains(rule))) {
            self.add("approval", true, format!("{place}, approval.rules change their order."));
        }
    }

    fn component(&mut self, old_core: Option<&Core>, core: &Core, new: &Component) {
        let old = old_core.and_then(|old| old.components().find(|one| one.path == new.path)).map(|one| &**one);
        let name = format!("{}/{}", core.id, new.path);
        self.grants(&name, old.map(Component::grants), Some(new.grants()));
        if old.is_some_and(|old| old.origin() != new.origin()) {
            self.add("packages", true, format!("{name} changes hands between a package and the operator."));
        }
        if let Some(tool) = new.as_tool() {
            let authority =
                |tool: &ToolManifest| (tool.approval_policy, tool.risk, tool.capability.clone(), tool.labels());
            let is_lenient = tool.approval_policy < ApprovalPolicy::Prompt || tool.labels() != Labels::default();
            if old.and_then(Component::as_tool).map_or(is_lenient, |was| authority(was) != authority(tool)) {
                let when = match tool.approval_policy {
                    ApprovalPolicy::Auto => "runs without asking",
                    ApprovalPolicy::Guarded => "runs without asking until the session reads untrusted text",
                    ApprovalPolicy::Prompt => "asks before it runs",
                    ApprovalPolicy::Deny => "never runs",
                };
                let needs = tool.capability.as_ref().map_or("no capability".to_owned(), ToString::to_string);
                self.add(
                    "approval",
                    true,
                    format!(
                        "The tool {name} {when}; its risk is {}, its effect is {}, its result is {}, and calling it needs {needs}.",
                        tool.risk, tool.effect, tool.result
                    ),
                );
            }
        }
        let is_open = |component: &Component| component.as_command().is_some_and(|command| !command.operator_only);
        let was_open = old.is_some_and(is_open);
        if is_open(new) != was_open {
            let who = if was_open { "only operators" } else { "every sender" };
            self.add("channels", !was_open, format!("The command {name} can be used by {who}."));
        }
        if new.grants().is_empty() && !new.is_packaged() {
            return;
        }
        let held: Vec<String> = new.grants().iter().map(ToString::to_string).collect();
        let holder = if held.is_empty() {
            format!("{name} belongs to a package")
        } else {
            format!("{name} runs with {}", held.join(", "))
        };
        let read: Vec<&str> = self.changed_in(&core.id).filter(|path| reads(core, new, path)).collect();
        if !read.is_empty() {
            self.add("code", true, format!("{holder}, and its code or settings change: {}.", read.join(", ")));
        }
        if let (Some(old_core), Some(old)) = (old_core, old)
            && position(old_core, old, core) != position(core, new, old_core)
        {
            let moves = if core.lane(new).is_some() { "takes a new place in" } else { "leaves" };
            self.add("code", core.lane(new).is_some(), format!("{holder}, and it {moves} its pipeline."));
        }
    }

    /// `old` and `new` give the file of each declaration by its id.
    fn declarations(
        &mut self,
        topic: &'static str,
        what: &str,
        old: BTreeMap<String, String>,
        new: BTreeMap<String, String>,
    ) {
        for (id, path) in &new {
            let before = old.get(id).map(|path| self.before.text(path)).unwrap_or_default();
            let changes: Vec<String> = differences(&before, &self.after.text(path)).into_values().collect();
            if !changes.is_empty() || !old.contains_key(id) {
                let verb = if old.contains_key(id) { "changes" } else { "is new" };
                self.add(topic, true, format!("{what} {id} {verb}: {}.", changes.join("; ")));
            }
        }
        for id in old.keys().filter(|id| !new.contains_key(*id)) {
            self.add(topic, false, format!("{what} {id} is removed."));
        }
    }

    fn records(&mut self, id: &str) {
        let prefix = format!("{id}/");
        let link = self.after.files.iter().find(|(path, file)| file.mode == Mode::Link && path.starts_with(&prefix));
        if let Some((link, _)) = link {
            self.add(
                "code",
                true,
                format!("{link} is a link, so any changed file of {id} may be read by code with a grant."),
            );
        }
        for path in self.changed_in(id) {
            if path == PROVENANCE_FILE {
                // It is only provenance. Where it decides whose code something is, the component has a line of its own.
                self.add("packages", false, format!("{id}/{path}, the list of installed packages, changes."));
            } else if let Some(folder) = path.strip_suffix(MARKER).map(|folder| format!("{id}/{folder}")) {
                let stays = self.after.files.keys().any(|file| file.starts_with(&folder));
                if stays {
                    self.add("packages", true, format!("The mark that makes {folder} a package's changes."));
                }
            } else if path == DEPENDENCIES_FILE {
                let wanted = self
                    .after
                    .text(&format!("{id}/{path}"))
                    .lines()
                    .map(str::trim)
                    .filter(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join("; ");
                let wanted = if wanted.is_empty() { "none" } else { &wanted };
                self.add(
                    "dependencies",
                    false,
                    format!("{id} asks for Python packages, which only `demiurge deps add` installs: {wanted}."),
                );
            }
        }
    }

    fn changed_in(&self, id: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let prefix = format!("{id}/");
        self.changes.iter().filter_map(move |change| change.path.strip_prefix(&prefix))
    }
}

/// Whether a component can read the file at `path` in its core.
fn reads(core: &Core, component: &Component, path: &str) -> bool {
    // Some file systems ignore case.
    let within = |folder: &str| is_within(&path.to_lowercase(), &folder.to_lowercase());
    let library = path.split('/').nth(core.roots.lib.split('/').count()).filter(|_| within(&core.roots.lib));
    within(&component.path)
        || within(&component.entrypoint.file)
        || library.is_some_and(|entry| component.authority.libraries.allows(entry))
}

/// A slot's lane, and the serial slots before it that `other` has too.
fn position(core: &Core, slot: &Component, other: &Core) -> Option<(Lane, BTreeSet<String>)> {
    let (phase, lane) = (slot.phase()?, core.lane(slot)?);
    let earlier = core.pipeline(phase).serial.iter().take_while(|one| one.id != slot.id);
    let shared = earlier.filter(|one| other.pipeline(phase).serial.iter().any(|there| there.id == one.id));
    Some((lane, shared.map(|one| one.id.clone()).collect()))
}

/// Each setting that differs between two YAML files, by its keys, in words.
fn differences(old: &str, new: &str) -> BTreeMap<Vec<String>, String> {
    let settings = |text: &str| {
        let mut settings: BTreeMap<Vec<String>, Vec<String>> = BTreeMap::new();
        for scalar in scalars(text).unwrap_or_default() {
            settings.entry(scalar.keys).or_default().push(format!("{:?}", scalar.text));
        }
        settings
    };
    let (old, new) = (settings(old), settings(new));
    let describe = |keys: &Vec<String>| {
        let change = match (old.get(keys), new.get(keys)) {
            (Some(old), Some(new)) if old == new => return None,
            (Some(old), Some(new)) => format!("changes from {} to {}", old.join(", "), new.join(", ")),
            (_, Some(new)) => format!("is set to {}", new.join(", ")),
            (old, None) => format!("is no longer {}", old?.join(", ")),
        };
        Some((keys.clone(), format!("{} {change}", keys.join("."))))
    };
    old.keys().chain(new.keys()).filter_map(describe).collect()
}
