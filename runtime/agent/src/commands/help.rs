//! `/help`: the built-in commands, and the core's own.

use std::path::Path;
use std::sync::Arc;

use demiurge_surface::{Core, Slash};
use demiurge_tools::text::{excerpt, one_line};

use super::{Command, Invocation, Outcome, inline};
use crate::request::Sender;
use crate::runtime::Runtime;

/// `/help` names this many skills at most, since a core can have hundreds.
const MOST_SKILLS: usize = 20;

/// One of a core's commands or skills, as help, completion and a menu show it. Each text is one short line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CoreCommand {
    /// Without the slash.
    pub name: String,
    pub usage: String,
    pub summary: String,
    pub operator_only: bool,
    pub is_skill: bool,
}

impl CoreCommand {
    /// The core's commands, and then its skills.
    pub fn all(core: &Core) -> Vec<Self> {
        core.slashes().into_iter().map(Self::of).collect()
    }

    /// Those that `/help` lists.
    pub fn listed(core: &Core) -> impl Iterator<Item = Self> {
        Self::all(core).into_iter().take(core.commands.len() + MOST_SKILLS)
    }

    fn of(slash: Slash<'_>) -> Self {
        let arguments = match slash {
            Slash::Command(command) => command.as_command().map_or("", |manifest| &manifest.usage),
            Slash::Skill(_) | Slash::Prompts(_) => "[TEXT]",
        };
        let line = |text: &str, most_chars| excerpt(&one_line(text), most_chars).into_owned();
        Self {
            name: slash.name().to_ascii_lowercase(),
            usage: line(&format!("/{} {}", slash.name(), arguments.replace('`', "'")), 80),
            summary: line(slash.description(), 120),
            operator_only: slash.is_operator_only(),
            is_skill: matches!(slash, Slash::Skill(_)),
        }
    }

    fn line(&self) -> String {
        format!("`{}` {}", self.usage, inline(&self.summary, usize::MAX)).trim_end().into()
    }
}

impl Runtime {
    /// The skills of the workspace that an operator can invoke by name. A folder cannot take a command's name.
    pub fn workspace_commands(&self, core: &Arc<Core>, workspace: Option<&Path>) -> Vec<CoreCommand> {
        let offered = self.project(core, Sender::local(), workspace).unwrap_or_default();
        let is_free = |slash: &Slash<'_>| {
            core.slash(slash.name()).is_none()
                && Command::of(core).all(|command| !command.name.eq_ignore_ascii_case(slash.name()))
        };
        offered.project.slashes().filter(is_free).map(CoreCommand::of).collect()
    }

    /// Whether `line` invokes one of the core's commands or skills, or one of the workspace's skills.
    pub fn is_own_command(&self, core: &Arc<Core>, workspace: Option<&Path>, line: &str) -> bool {
        let Some(rest) = line.trim_start().strip_prefix('/') else { return false };
        let key = Slash::key(rest.split(char::is_whitespace).next().unwrap_or_default());
        core.slash_in(line).is_some()
            || self.workspace_commands(core, workspace).iter().any(|skill| Slash::key(&skill.name) == key)
    }
}

/// What `/help` says of the one command that `args` names, if it names one that this sender may use.
pub fn help_topic(core: &Core, args: &str, is_operator: bool) -> Option<String> {
    let wanted = args.split_whitespace().next()?.trim_start_matches(['/', '!']);
    if let Some(command) = Command::of(core).find(|command| command.name.eq_ignore_ascii_case(wanted)) {
        return (is_operator || !command.operator_only).then(|| format!("`{}` {}", command.usage, command.summary));
    }
    let slash = core.slash(wanted).filter(|slash| is_operator || !slash.is_operator_only())?;
    let more = match slash {
        Slash::Command(command) => command.as_command().map_or("", |manifest| &manifest.help),
        Slash::Skill(_) | Slash::Prompts(_) => "",
    };
    Some(format!("{}\n\n{}", CoreCommand::of(slash).line(), more.trim()).trim_end().into())
}

pub(super) async fn help(call: Invocation<'_>) -> Outcome {
    let (core, is_operator) = (&call.at.core, call.at.sender.operator);
    if let Some(topic) = help_topic(core, call.args, is_operator) {
        return Ok(topic.into());
    }
    let builtin = Command::of(core).filter(|command| is_operator || !command.operator_only);
    let builtin = builtin.map(|command| format!("- `{}` {}", command.usage, command.summary));
    let own = CoreCommand::listed(core).filter(|command| is_operator || !command.operator_only);
    Ok(builtin.chain(own.map(|command| format!("- {}", command.line()))).collect::<Vec<_>>().join("\n").into())
}
