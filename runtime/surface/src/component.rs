//! A loaded slot, authored tool or command: its code, its manifest, and what it may do.

use std::path::PathBuf;
use std::time::Duration;

use demiurge_grants::{Capability, Denial, Grants, HistoryPolicy, Lane, Phase, Remedy};

use crate::consent::{Authority, Kind, Libraries, Origin};
use crate::manifest::{CommandManifest, FailurePolicy, SlotManifest, ToolManifest};
use crate::{Limits, Policy, Trust};

/// A folder of authored code that the host calls. Paths from the core's folder have forward slashes.
#[derive(Debug, Clone, PartialEq)]
pub struct Component {
    /// The name of its folder.
    pub id: String,
    /// Its folder, from the core's: `agent/input/base_input`.
    pub path: String,
    /// Its folder on disk.
    pub folder: PathBuf,
    pub entrypoint: Entrypoint,
    pub role: Role,
    /// Its origin, effective grants and visible libraries, after the host's record of consent.
    pub authority: Authority,
    pub trust: Trust,
    /// Why the policy does not let its package run, if it does not. Every call of it then fails.
    pub stopped: Option<String>,
}

/// What a component is for, with its manifest.
#[derive(Debug, Clone, PartialEq)]
pub enum Role {
    Slot(Phase, SlotManifest),
    /// The manifest's `approval_policy` and labels are those that consent allows.
    Tool(ToolManifest),
    Command(CommandManifest),
}

/// The function that the host calls.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entrypoint {
    /// The Python file, from the core's folder.
    pub file: String,
    /// Its dotted name in the component's own package. For an entrypoint given as a path, the file's stem.
    pub module: String,
    pub function: String,
}

impl Entrypoint {
    /// Parses `module:function`, which lies in `folder`, or `path/from/the/core.py:function`.
    pub fn parse(text: &str, folder: &str) -> Result<Self, String> {
        let parts = text.rsplit_once(':').map(|(module, function)| (module.trim(), function.trim()));
        let is_name = |name: &str| name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_word);
        let Some((module, function)) = parts.filter(|(module, function)| !module.is_empty() && is_name(function))
        else {
            return Err(format!("`{text}` is not `module:function` or `path/from/the/core.py:function`"));
        };
        let function = function.to_owned();
        if module.ends_with(".py") || module.contains(['/', '\\']) {
            let file = crate::names::inner_path(module)?;
            let stem =
                file.rsplit('/').next().and_then(|name| name.strip_suffix(".py")).filter(|stem| !stem.is_empty());
            let module = stem.ok_or_else(|| format!("`{module}` does not name a `.py` file"))?.to_owned();
            return Ok(Self { file, module, function });
        }
        if module.split('.').any(|part| part.is_empty() || !part.chars().all(|c| is_word(c) || c == '-')) {
            return Err(format!("`{module}` is not the name of a Python module"));
        }
        Ok(Self { file: format!("{folder}/{}.py", module.replace('.', "/")), module: module.to_owned(), function })
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl Role {
    pub(crate) fn entrypoint(&self) -> &str {
        match self {
            Self::Slot(_, slot) => &slot.entrypoint,
            Self::Tool(tool) => &tool.entrypoint,
            Self::Command(command) => &command.entrypoint,
        }
    }

    pub(crate) fn declared(&self) -> &[Capability] {
        match self {
            Self::Slot(_, slot) => &slot.capabilities,
            Self::Tool(tool) => &tool.capabilities,
            Self::Command(command) => &command.capabilities,
        }
    }
}

impl Component {
    /// A tool of the host's own that runs in the sandbox, with the operator's libraries. It has no folder.
    pub fn built_in(id: &str, grants: Grants) -> Self {
        let authority = Authority {
            origin: Origin::Operator,
            grants,
            libraries: Libraries::Only(Default::default()),
            environment: None,
            data_name: id.into(),
            secrets: Vec::new(),
            daily_tokens: None,
            auto_approval: true,
            guarded: true,
            labels: None,
            problems: Vec::new(),
        };
        let entrypoint = Entrypoint { file: format!("{id}.py"), module: id.into(), function: "execute".into() };
        let (role, trust) = (Role::Tool(ToolManifest::default()), Trust::default());
        Self {
            id: id.into(),
            path: id.into(),
            folder: PathBuf::new(),
            entrypoint,
            role,
            authority,
            trust,
            stopped: None,
        }
    }

    /// Whether it is the built-in `run_python`, which has no folder and runs whatever the model writes.
    pub fn runs_model_code(&self) -> bool {
        self.folder.as_os_str().is_empty()
    }

    pub fn kind(&self) -> Kind {
        match self.role {
            Role::Slot(phase, _) => Kind::Slot(phase),
            Role::Tool(_) => Kind::Tool,
            Role::Command(_) => Kind::Command,
        }
    }

    /// A slot's phase. A tool or a command has none.
    pub fn phase(&self) -> Option<Phase> {
        self.kind().phase()
    }

    /// The place in a turn from which it is called. Only a slot has a lane.
    pub fn runs_as(&self, lane: Lane) -> demiurge_grants::Role {
        match self.role {
            Role::Slot(phase, _) => demiurge_grants::Role::Slot(phase, lane),
            Role::Tool(_) => demiurge_grants::Role::Tool,
            Role::Command(_) => demiurge_grants::Role::Command,
        }
    }

    pub fn as_slot(&self) -> Option<&SlotManifest> {
        match &self.role {
            Role::Slot(_, slot) => Some(slot),
            _ => None,
        }
    }

    pub fn as_tool(&self) -> Option<&ToolManifest> {
        match &self.role {
            Role::Tool(tool) => Some(tool),
            _ => None,
        }
    }

    pub fn as_command(&self) -> Option<&CommandManifest> {
        match &self.role {
            Role::Command(command) => Some(command),
            _ => None,
        }
    }

    /// Its `slot.yaml`, `tool.yaml` or `command.yaml`, from the core's folder.
    pub fn manifest_path(&self) -> String {
        format!("{}/{}", self.path, self.kind().manifest().unwrap_or_default())
    }

    pub fn description(&self) -> &str {
        match &self.role {
            Role::Slot(_, slot) => &slot.description,
            Role::Tool(tool) => &tool.description,
            Role::Command(command) => &command.description,
        }
    }

    /// What its manifest asks for. What it holds is [`Self::grants`].
    pub fn declared(&self) -> &[Capability] {
        self.role.declared()
    }

    pub fn grants(&self) -> &Grants {
        &self.authority.grants
    }

    pub fn origin(&self) -> &Origin {
        &self.authority.origin
    }

    pub fn is_packaged(&self) -> bool {
        self.authority.origin != Origin::Operator
    }

    /// The refusal of `needed`, with the line or command that would grant it.
    pub fn denial(&self, needed: Capability) -> Denial {
        let policy = Policy::current();
        if let Some(ban) = policy.ban_on(&needed).or_else(|| self.grants().ban_on(&needed)) {
            return ban.denial(needed);
        }
        let remedy = if self.runs_model_code() { Remedy::Python } else { self.authority.remedy(&self.manifest_path()) };
        Denial { needed, remedy }
    }

    /// How long one call may run. A package's own setting stops at the operator's ceiling, and any at the policy's.
    pub fn timeout(&self, limits: &Limits) -> Duration {
        let own = match &self.role {
            Role::Slot(_, slot) => slot.timeout_seconds,
            Role::Tool(tool) => tool.timeout_seconds,
            Role::Command(command) => command.timeout_seconds,
        };
        let allowed = own.map(|own| if self.is_packaged() { own.min(limits.package_timeout_seconds) } else { own });
        let allowed = allowed.unwrap_or(limits.call_timeout_seconds);
        limits.ceilings.call_timeout_seconds.map_or(allowed, |ceiling| ceiling.min(allowed)).duration()
    }

    /// Whether its failure fails the turn. A tool's never does.
    pub fn fails_hard(&self) -> bool {
        self.as_slot().is_some_and(|slot| slot.failure_policy == FailurePolicy::Hard)
    }

    /// What the history keeps of a delivery that names no policy.
    pub fn history_policy(&self) -> HistoryPolicy {
        match &self.role {
            Role::Slot(_, slot) => slot.history_policy,
            Role::Tool(_) => HistoryPolicy::Persist,
            Role::Command(_) => HistoryPolicy::Transient,
        }
    }
}
