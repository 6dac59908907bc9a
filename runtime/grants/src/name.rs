//! The names of capabilities, without their targets.

use std::fmt;

macro_rules! names {
    ($($variant:ident $text:literal,)*) => {
        /// The part of a capability before the colon.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Name { $($variant,)* }

        impl Name {
            pub const ALL: &[Name] = &[$(Name::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Name::$variant => $text,)* }
            }
        }
    };
}

names! {
    StateSessionRead "state.session.read",
    StateSessionWrite "state.session.write",
    StateCoreRead "state.core.read",
    StateCoreWrite "state.core.write",
    ToolCall "tool.call",
    AgentsRun "agents.run",
    AgentsSpawn "agents.spawn",
    SkillActivate "skill.activate",
    InputRewrite "input.rewrite",
    HistoryTools "history.tools",
    LibUse "lib.use",
    FsRead "fs.read",
    FsWrite "fs.write",
    NetworkFetch "network.fetch",
    SecretUse "secret.use",
    SecretBind "secret.bind",
    TerminalExec "terminal.exec",
    ScheduleManage "schedule.manage",
    TaskControl "task.control",
    SessionRead "session.read",
    McpConnect "mcp.connect",
    McpCall "mcp.call",
}

impl Name {
    /// Finds a name, whatever its letter case and surrounding space.
    pub fn parse(text: &str) -> Option<Name> {
        Name::ALL.iter().copied().find(|name| name.as_str().eq_ignore_ascii_case(text.trim()))
    }

    /// Whether holding `self` is enough where `needed` is asked for: writing files implies reading them.
    pub fn implies(self, needed: Name) -> bool {
        self == needed || (self, needed) == (Name::FsWrite, Name::FsRead)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The candidate that `text` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Nobody mistypes a name this long, and the comparison is quadratic.
    let text: String = text.chars().take(128).flat_map(char::to_lowercase).collect();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&text, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
