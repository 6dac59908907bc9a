//! What `/NAME` can mean in a core: one of its commands, one of its skills, or the prompts of an MCP server.

use std::sync::Arc;

use crate::{Component, Core, McpServer, Project, Skill};

/// The commands of the runtime, of the chat and of the channels, with their other names. Those that were added after
/// cores could have commands, such as `/model`, are not listed, so a core that has such a name keeps it.
const BUILTIN: [&str; 34] = [
    "approvals",
    "approve",
    "ask",
    "attach",
    "busy",
    "compact",
    "core",
    "deny",
    "doctor",
    "events",
    "evolve",
    "exit",
    "help",
    "interrupt",
    "last",
    "new",
    "packages",
    "provider",
    "queue",
    "quit",
    "resume",
    "rollback",
    "sessions",
    "skill",
    "skills",
    "start",
    "status",
    "stop",
    "subagents",
    "tasks",
    "tool_display",
    "tools",
    "trace",
    "versions",
];
/// Telegram's limit, which is the tightest.
const LONGEST_COMMAND: usize = 32;

/// A command or a skill that a sender can invoke by name.
#[derive(Debug, Clone, Copy)]
pub enum Slash<'a> {
    Command(&'a Arc<Component>),
    Skill(&'a Skill),
    /// A server's prompts, as `/ID:PROMPT`. They are not known until it is connected, so no list has them.
    Prompts(&'a McpServer),
}

impl<'a> Slash<'a> {
    /// The form in which names are compared. Telegram's menu takes no capital and no `-`, so neither matters.
    pub fn key(name: &str) -> String {
        name.to_ascii_lowercase().replace('-', "_")
    }

    /// Whether `word` has the shape of a command's name.
    fn is_name(word: &str) -> bool {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
    }

    pub(crate) fn is_builtin(name: &str) -> bool {
        BUILTIN.contains(&Self::key(name).as_str())
    }

    /// Why a command cannot be called `name`, if it cannot.
    pub fn refusal(name: &str) -> Option<String> {
        if Self::is_builtin(name) {
            return Some(format!("the name /{name} is taken by a built-in command"));
        }
        (!Self::is_name(name) || name.len() > LONGEST_COMMAND).then(|| {
            format!(
                "`{name}` cannot name a command, which takes at most {LONGEST_COMMAND} letters, digits, `_` and `-`, \
                 and starts with a letter"
            )
        })
    }

    /// Without the slash.
    pub fn name(self) -> &'a str {
        match self {
            Self::Command(command) => &command.id,
            Self::Skill(skill) if Self::is_name(&skill.name) => &skill.name,
            Self::Skill(skill) => &skill.id,
            Self::Prompts(server) => &server.id,
        }
    }

    pub fn description(self) -> &'a str {
        match self {
            Self::Command(command) => command.description(),
            Self::Skill(skill) => &skill.description,
            Self::Prompts(_) => "Send a prompt of this MCP server",
        }
    }

    /// Anyone may invoke a skill, as anyone may ask the model to use one.
    pub fn is_operator_only(self) -> bool {
        matches!(self, Self::Command(command) if command.as_command().is_none_or(|manifest| manifest.operator_only))
    }

    fn answers_to(self, key: &str) -> bool {
        Self::key(self.name()) == key || matches!(self, Self::Skill(skill) if Self::key(&skill.id) == key)
    }
}

impl Project {
    /// Its skills whose names could be typed after a slash. A command of that name comes first.
    pub fn slashes(&self) -> impl Iterator<Item = Slash<'_>> {
        self.skills.iter().map(Slash::Skill).filter(|one| Slash::is_name(one.name()) && !Slash::is_builtin(one.name()))
    }

    /// As [`Core::slash_in`].
    pub fn slash_in<'t>(&self, line: &'t str) -> Option<(Slash<'_>, &'t str)> {
        let line = line.trim().strip_prefix('/')?;
        let (name, text) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let key = (!Slash::is_builtin(name)).then(|| Slash::key(name))?;
        Some((self.slashes().find(|one| one.answers_to(&key))?, text.trim()))
    }
}

impl Core {
    /// Its commands, and then the skills whose names are free.
    pub fn slashes(&self) -> Vec<Slash<'_>> {
        let mut taken = std::collections::HashSet::new();
        let is_free = |one: &Slash<'_>| Slash::is_name(one.name()) && !Slash::is_builtin(one.name());
        self.all_slashes().filter(is_free).filter(|one| taken.insert(Slash::key(one.name()))).collect()
    }

    /// What `/name` invokes, unless that is a built-in command or nothing.
    pub fn slash(&self, name: &str) -> Option<Slash<'_>> {
        let key = (Slash::is_name(name) && !Slash::is_builtin(name)).then(|| Slash::key(name))?;
        self.all_slashes().find(|one| one.answers_to(&key))
    }

    /// What a line invokes, and the text after the name. Some apps keep `/` for themselves, so `!` does as well.
    pub fn slash_in<'t>(&self, line: &'t str) -> Option<(Slash<'_>, &'t str)> {
        let line = line.trim().strip_prefix(['/', '!'])?;
        let (name, text) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if let Some((id, _)) = name.split_once(':') {
            let mut servers = self.mcp_servers.iter().filter(|server| server.manifest.enabled);
            let server = servers.find(|server| Slash::key(&server.id) == Slash::key(id))?;
            return Some((Slash::Prompts(server), &line[id.len() + 1..]));
        }
        Some((self.slash(name)?, text.trim()))
    }

    fn all_slashes(&self) -> impl Iterator<Item = Slash<'_>> {
        self.commands.iter().map(Slash::Command).chain(self.skills.iter().map(Slash::Skill))
    }
}
