//! Finds the commands, and settles which command or skill each `/NAME` belongs to.

use std::sync::Arc;

use super::Loading;
use crate::consent::Kind;
use crate::{Component, Fault, Slash, names};

impl Loading<'_> {
    /// A command that does not load stops only itself, so its faults are the core's problems.
    pub(super) fn read_commands(&mut self) {
        let others = std::mem::take(&mut self.faults);
        let root = self.core.roots.commands();
        let mut found = Vec::new();
        for id in self.list(&root) {
            let path = names::join(&root, &id);
            if !self.has_manifest(&path, Kind::Command) {
                continue;
            }
            let before = self.faults.len();
            let misnamed = Slash::refusal(&id).map(|cause| Fault::new(self.core.root.join(&path), cause));
            self.faults.extend(misnamed.map(|fault| fault.hint("rename the folder")));
            let command = self.read_component(Kind::Command, id, path);
            found.extend(command.filter(|_| self.faults.len() == before));
        }
        self.settle_command_names(found);
        let own = std::mem::replace(&mut self.faults, others).into_iter();
        let left_out =
            |fault: Fault| Fault { message: format!("this command is left out: {}", fault.message), ..fault };
        self.core.problems.extend(own.map(left_out));
    }

    /// Of two commands with one name the first keeps it, and the operator's come before any package's.
    fn settle_command_names(&mut self, mut found: Vec<Component>) {
        found.sort_by_key(Component::is_packaged);
        for command in found {
            match self.core.commands.iter().find(|first| Slash::key(&first.id) == Slash::key(&command.id)) {
                Some(first) => {
                    let message = format!("the name /{} is taken by {}", command.id, first.path);
                    self.faults
                        .push(Fault::new(self.core.root.join(&command.path), message).hint("rename one of the two"));
                }
                None => self.core.commands.push(Arc::new(command)),
            }
        }
        self.core.commands.sort_by(|a, b| a.id.cmp(&b.id));
    }

    /// Such a skill still serves the model, so this is no fault.
    pub(super) fn warn_of_hidden_skills(&mut self) {
        let core = &self.core;
        let hidden = core.skills.iter().filter_map(|skill| {
            let name = Slash::Skill(skill).name();
            let by = match core.commands.iter().find(|command| Slash::key(&command.id) == Slash::key(name)) {
                Some(command) => command.path.as_str(),
                None if Slash::is_builtin(name) => "a built-in command",
                None => return None,
            };
            let message = format!("this skill cannot be invoked as /{name}, since that name is taken by {by}");
            Some(Fault::new(core.root.join(&skill.path), message).hint("rename it, or leave it to the model"))
        });
        let hidden: Vec<Fault> = hidden.collect();
        self.core.warnings.extend(hidden);
    }
}
