//! What each capability opens, in plain words, for a person who is deciding whether to allow it.

use crate::{Capability, Folder, HostPattern, Name, Pattern, Root, Target};

impl Capability {
    /// A phrase that completes "It can …".
    pub fn describe(&self) -> String {
        let target = self.target();
        let state = |verb: &str, scope: &str| match target {
            Target::Named(Pattern::Exact(key)) => format!("{verb} the key {key} of {scope}"),
            Target::Named(Pattern::Prefix(start)) => format!("{verb} the keys starting with {start} of {scope}"),
            _ => format!("{verb} all of {scope}"),
        };
        match (self.name(), target) {
            (Name::StateSessionRead, _) => state("read", "the session's state"),
            (Name::StateSessionWrite, _) => state("change", "the session's state"),
            (Name::StateCoreRead, _) => state("read", "the state that the core's sessions share"),
            (Name::StateCoreWrite, _) => state("change", "the state that the core's sessions share"),
            (Name::ToolCall, _) => format!("call {}", which("tool", target)),
            (Name::AgentsRun, _) => format!("run {} as a child agent", which("core", target)),
            (Name::AgentsSpawn, _) => format!("start {} as a child agent in the background", which("core", target)),
            (Name::SkillActivate, _) => format!("put {} in the prompt", which("skill", target)),
            (Name::InputRewrite, _) => "replace what the user wrote before the model or the history sees it".into(),
            (Name::HistoryTools, _) => "read the conversation's tool calls and their results".into(),
            (Name::LibUse, _) => format!("import {} of a package", which("library", target)),
            (Name::FsRead, Target::Folder(folder)) => format!("read {}", place(folder)),
            (Name::FsWrite, Target::Folder(folder)) => format!("read and write {}", place(folder)),
            (Name::FsRead, _) => format!("read {EVERY_FOLDER}"),
            (Name::FsWrite, _) => format!("read and write {EVERY_FOLDER}"),
            (Name::NetworkFetch, Target::Host(host)) => format!("send HTTP requests to {}", address(host)),
            (Name::NetworkFetch, _) => "send HTTP requests to any public address".into(),
            (Name::SecretUse, Target::Secret { name, host }) => {
                format!("use the secret {name} in requests to {}, without seeing it", address(host))
            }
            (Name::SecretUse, _) => "use secrets without seeing them".into(),
            (Name::SecretBind, _) => format!("read the value of {}", which("secret", target)),
            (Name::TerminalExec, _) => "run commands through the terminal tool".into(),
            (Name::ScheduleManage, _) => "create, change and delete schedules".into(),
            (Name::TaskControl, _) => "watch and cancel background tasks".into(),
            (Name::SessionRead, _) => "search past sessions".into(),
            (Name::McpConnect, _) => format!("start or connect to {}", which("MCP server", target)),
            (Name::McpCall, _) => format!("call the tools of {}", which("MCP server", target)),
        }
    }
}

const EVERY_FOLDER: &str = "the whole workspace, the session's folder and the core's data folders";

fn which(noun: &str, target: &Target) -> String {
    match target {
        Target::Named(Pattern::Exact(name)) => format!("the {noun} {name}"),
        Target::Named(Pattern::Prefix(start)) if !start.is_empty() => {
            format!("any {noun} whose name starts with {start}")
        }
        _ => format!("any {noun}"),
    }
}

fn place(folder: &Folder) -> String {
    let below = folder.below().join("/");
    match (folder.root(), below.is_empty()) {
        (Root::Workspace, true) => "the whole workspace".into(),
        (Root::Workspace, false) => format!("the folder {below} of the workspace"),
        (Root::Core, true) => "the core's data folders".into(),
        (Root::Core, false) => format!("the core's {below} folder"),
        (Root::Session, true) => "the session's folder".into(),
        (Root::Session, false) => format!("the folder {below} of the session"),
        (Root::Own, _) => "a lasting folder of its own".into(),
    }
}

fn address(host: &HostPattern) -> String {
    let text = host.to_string();
    text.strip_prefix("*.").map_or_else(|| text.clone(), |domain| format!("any host under {domain}"))
}
