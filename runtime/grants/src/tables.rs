//! The two tables that say what authored code can have: a row for each capability, and a row for each phase.

use std::fmt;

use crate::turn::{HistoryPolicy, Lane, words};

/// What may follow a capability's colon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    Nothing,
    /// A state key or a prefix of one. Without it, every key.
    Key,
    /// The name of one such thing, a prefix, or `*`. It is required.
    NameOf(&'static str),
    /// The same, but leaving it out means all of them.
    OptionalNameOf(&'static str),
    /// The same, but leaving it out means the turn's own model alone.
    Model,
    Folder,
    Host,
    Secret,
    SecretAtHost,
}

macro_rules! capabilities {
    ($($variant:ident $text:literal $takes:expr, $words:literal;)*) => {
        /// The part of a capability before the colon.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Name { $($variant,)* }

        impl Name {
            pub const ALL: &[Name] = &[$(Name::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Name::$variant => $text,)* }
            }

            pub(crate) fn takes(self) -> Takes {
                use Takes::*;
                match self { $(Name::$variant => $takes,)* }
            }

            pub(crate) fn words(self) -> &'static str {
                match self { $(Name::$variant => $words,)* }
            }
        }
    };
}

// The last column completes "It can …" in a preview, with the target in place of `{}`.
capabilities! {
    StateSessionRead "state.session.read" Key, "read {} of the session's state";
    StateSessionWrite "state.session.write" Key, "change {} of the session's state";
    StateCoreRead "state.core.read" Key, "read {} of the state that the core's sessions share";
    StateCoreWrite "state.core.write" Key, "change {} of the state that the core's sessions share";
    StateSenderRead "state.sender.read" Key, "read {} of the state that is kept for each sender";
    StateSenderWrite "state.sender.write" Key, "change {} of the state that is kept for each sender";
    ToolCall "tool.call" NameOf("tool"), "call {}";
    ToolObserve "tool.observe" NameOf("tool"), "see the calls and results of {}, and stop them";
    ToolRewrite "tool.rewrite" NameOf("tool"), "see, stop and change the calls and results of {}";
    AgentsRun "agents.run" NameOf("core"), "run {} as a child agent";
    AgentsSpawn "agents.spawn" NameOf("core"), "start {} as a child agent in the background";
    SkillActivate "skill.activate" OptionalNameOf("skill"), "put {} in the prompt";
    InputRewrite "input.rewrite" Nothing, "replace what the user wrote before the model or the history sees it";
    InputReply "input.reply" Nothing, "answer the user in the model's place";
    OutputRewrite "output.rewrite" Nothing, "replace the model's reply before anyone sees it";
    ModelCall "model.call" Model, "call {}, at your expense";
    ModelEmbed "model.embed" OptionalNameOf("model"), "get embeddings from {}, at your expense";
    ModelChoose "model.choose" NameOf("model"), "choose {} for a turn";
    ConversationPrivate "conversation.private" Nothing, "run in a session that has read your files or other private text";
    HistoryTools "history.tools" Nothing, "read the conversation's tool calls and their results";
    LibUse "lib.use" NameOf("library"), "import {} of a package";
    FsRead "fs.read" Folder, "read {}";
    FsWrite "fs.write" Folder, "read and write {}";
    NetworkFetch "network.fetch" Host, "send HTTP requests to {}";
    SecretUse "secret.use" SecretAtHost, "use {}, without seeing it";
    SecretBind "secret.bind" Secret, "read the value of {}";
    TerminalExec "terminal.exec" Nothing, "run commands through the terminal tool";
    ScheduleManage "schedule.manage" Nothing, "create, change and delete schedules";
    TaskControl "task.control" Nothing, "watch and cancel background tasks";
    SessionRead "session.read" Nothing, "search past sessions";
    McpConnect "mcp.connect" NameOf("MCP server"), "start or connect to {}";
    McpCall "mcp.call" NameOf("MCP server"), "call the tools of {}";
}

/// A part of `ctx`. Code has one only if its row below lists it, and may still need a grant to use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Agents,
    /// The files that came with the user's message.
    Attachments,
    Bootstrap,
    /// The tool call that a slot runs around.
    Call,
    /// Messages and files, which go the way of `Notices`.
    Delivery,
    History,
    Http,
    Input,
    Model,
    /// Notices and progress lines.
    Notices,
    Output,
    /// Pictures for the model, in a tool's result.
    Pictures,
    State,
    Tools,
    /// The user's message, and who sent it.
    Turn,
}

/// All that the slots of a phase have, or that authored tools or commands do.
pub struct Row {
    pub lanes: &'static [Lane],
    pub clients: &'static [Client],
    /// What the history keeps of a message that names no policy. `None` leaves it to the manifest.
    pub history_policy: Option<HistoryPolicy>,
    /// What the code can do without any grant. It completes "It can …" in a preview.
    pub words: &'static str,
}

macro_rules! phases {
    ($($(#[$doc:meta])* $variant:ident $name:literal $lanes:tt $clients:tt $policy:expr, $words:literal;)*) => {
        words! {
            /// The part of a turn in which a slot runs.
            Phase { $($(#[$doc])* $variant $name,)* }
        }

        impl Phase {
            pub fn row(self) -> &'static Row {
                use {Client::*, HistoryPolicy::*, Lane::*};
                match self {
                    $(Phase::$variant => &Row { lanes: &$lanes, clients: &$clients, history_policy: $policy, words: $words },)*
                }
            }
        }
    };
}

// A phase's name is also its folder, its key in `pipelines.yaml` and its kind in a package's recipe.
phases! {
    /// Once in a session, before its first turn.
    Bootstrap "bootstrap" [Serial] [Bootstrap, Http, Model] None,
        "add to the prompt of each new session";
    /// Before the model is called.
    Input "input" [Serial, Parallel]
        [Input, Attachments, Turn, Notices, Delivery, State, History, Tools, Agents, Http, Model] Some(Transient),
        "read the conversation, add to the prompt and send messages";
    /// Before a call of a tool that the slot's grants name.
    BeforeTool "before_tool" [Serial] [Call, Turn, Notices, State, Tools, Http, Model] None,
        "run before tool calls, read the user's message and show notices";
    /// After such a call, before anything else gets its result.
    AfterTool "after_tool" [Serial] [Call, Turn, Notices, State, Tools, Http, Model] None,
        "run after tool calls, read the user's message and show notices";
    /// After the model's last step.
    Output "output" [Serial, Parallel] [Output, Turn, Notices, Delivery, State, History, Tools, Agents, Http, Model] None,
        "read the conversation and send messages";
}

const TOOL: Row = {
    use Client::*;
    Row {
        lanes: &[],
        clients: &[Pictures, Attachments, Turn, Notices, Delivery, State, Tools, Http, Model],
        history_policy: None,
        words: "be called by the model, read the user's message and send messages",
    }
};

const COMMAND: Row = {
    use Client::*;
    Row {
        lanes: &[],
        clients: &[Attachments, Turn, Notices, Delivery, State, History, Tools, Agents, Http, Model],
        history_policy: None,
        words: "run when its name is typed, read the conversation, send messages and prompt the model",
    }
};

/// The place in a turn from which a component is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Slot(Phase, Lane),
    Tool,
    /// Authored code behind a `/NAME`.
    Command,
}

impl Role {
    /// A serial slot of `phase`, or with no phase a tool.
    pub fn of(phase: Option<Phase>) -> Role {
        phase.map_or(Role::Tool, |phase| Role::Slot(phase, Lane::Serial))
    }

    pub fn row(self) -> &'static Row {
        match self {
            Role::Slot(phase, _) => phase.row(),
            Role::Tool => &TOOL,
            Role::Command => &COMMAND,
        }
    }

    pub fn has(self, client: Client) -> bool {
        self.row().clients.contains(&client)
    }

    pub fn is_parallel(self) -> bool {
        matches!(self, Role::Slot(_, Lane::Parallel))
    }
}

impl Phase {
    /// Why a slot of this phase cannot run in `lane`, if it cannot.
    pub fn refuses(self, lane: Lane) -> Option<String> {
        let lanes = self.row().lanes;
        let names = || lanes.iter().map(|lane| lane.as_str()).collect::<Vec<_>>().join("` or `");
        (!lanes.contains(&lane)).then(|| format!("{self} slots run only in `{}`", names()))
    }
}

impl Name {
    /// Finds a name, whatever its letter case and surrounding space.
    pub fn parse(text: &str) -> Option<Name> {
        Name::ALL.iter().copied().find(|name| name.as_str().eq_ignore_ascii_case(text.trim()))
    }

    /// Whether holding `self` is enough where `needed` is asked for: whoever may change a thing may also see it.
    pub fn implies(self, needed: Name) -> bool {
        self == needed
            || matches!((self, needed), (Name::FsWrite, Name::FsRead) | (Name::ToolRewrite, Name::ToolObserve))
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
