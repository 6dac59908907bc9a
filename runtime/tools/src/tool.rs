//! The `Tool` trait: what a tool is, what one call of it needs, and the run that the gate releases.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_grants::Capability;
use demiurge_grants::flow::Labels;
use demiurge_store::Store;
use demiurge_surface::rules::Footprint;
use demiurge_surface::{ApprovalPolicy, Config, Core, Home, Risk, Skill, Zone};
use futures::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{Schema, ToolError, ToolResult, TurnHost, text};

/// Something that a model or a slot can call.
///
/// The gate checks the spec's capability and schema, calls [`prepare`](Tool::prepare), checks what the call
/// [`Needs`], and only then runs it.
#[async_trait]
pub trait Tool: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// Works out what this call would do, and changes nothing. `args` already fit the schema.
    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError>;
}

/// What is true of every call of a tool.
#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: String,
    /// The name that it would have if no other tool came to the same. What the operator forbids by that name holds for it.
    pub shared_name: Option<String>,
    pub description: String,
    pub schema: Schema,
    /// What `capabilities.defaults` must grant.
    pub capability: Option<Capability>,
    pub risk: Risk,
    pub approval: ApprovalPolicy,
    pub labels: Labels,
    /// Whether the model sees the result in this turn only: `model_output_policy: current_turn`.
    pub current_turn_only: bool,
}

impl ToolSpec {
    /// A low-risk tool that needs no capability and no approval.
    pub fn new(name: impl Into<String>, description: impl Into<String>, schema: Schema) -> Self {
        Self {
            name: name.into(),
            shared_name: None,
            description: description.into(),
            schema,
            capability: None,
            risk: Risk::Low,
            approval: ApprovalPolicy::Auto,
            labels: Labels::default(),
            current_turn_only: false,
        }
    }

    pub fn needing(self, capability: Capability) -> Self {
        Self { capability: Some(capability), ..self }
    }

    /// Makes the tool ask before each call.
    pub fn prompting(self, risk: Risk) -> Self {
        Self { risk, approval: ApprovalPolicy::Prompt, ..self }
    }

    pub fn labelled(self, labels: Labels) -> Self {
        Self { labels, ..self }
    }

    pub fn for_current_turn(self) -> Self {
        Self { current_turn_only: true, ..self }
    }
}

/// The turn in which a call is made.
#[derive(Clone, Copy)]
pub struct ToolContext<'a> {
    pub home: &'a Home,
    pub config: &'a Config,
    pub core: &'a Core,
    /// Those that the turn is offered beside the core's.
    pub workspace_skills: &'a [Skill],
    /// The core's `capabilities.defaults`, held to its caller's if it is a package's.
    pub grants: &'a demiurge_grants::Grants,
    pub store: &'a Store,
    pub egress: &'a demiurge_egress::Egress,
    pub workspace: &'a Path,
    pub session_id: &'a str,
    /// The sender, as sessions record their owner.
    pub owner: &'a str,
    pub timezone: &'a Zone,
    /// Fires when the turn is cancelled. Dropping a run is safe too, but gives a command no time to clean up.
    pub cancel: &'a CancellationToken,
    pub host: &'a dyn TurnHost,
}

impl<'a> ToolContext<'a> {
    /// The core's skills, and then the workspace's.
    pub fn skills(&self) -> impl Iterator<Item = &'a Skill> + use<'a> {
        self.core.skills.iter().chain(self.workspace_skills)
    }

    /// A skill by its id or its name.
    pub fn skill(&self, name: &str) -> Result<&'a Skill, ToolError> {
        self.skills().find(|skill| skill.is_named(name)).ok_or_else(|| {
            let advice = match demiurge_grants::nearest(name, self.skills().map(|skill| skill.name.as_str())) {
                Some(known) => format!("Did you mean {known:?}?"),
                None => "skills_list shows those that there are.".to_owned(),
            };
            ToolError::Invalid(format!("There is no skill named {name:?}. {advice}"))
        })
    }
}

/// A call that is ready. It holds the very work that its needs describe, so what was approved is what runs.
pub struct Prepared<'a> {
    pub needs: Needs,
    work: BoxFuture<'a, Result<ToolResult, ToolError>>,
}

impl<'a> Prepared<'a> {
    pub fn new(needs: Needs, work: impl Future<Output = Result<ToolResult, ToolError>> + Send + 'a) -> Self {
        Self { needs, work: Box::pin(work) }
    }

    /// A call that only reports what the turn already knows.
    pub fn answer(needs: Needs, result: ToolResult) -> Self {
        Self::new(needs, async { Ok(result) })
    }

    pub async fn run(self) -> Result<ToolResult, ToolError> {
        self.work.await
    }
}

/// What one call needs beyond its tool's spec, and how it is shown.
#[derive(Clone, Debug)]
pub struct Needs {
    /// One line on what the call does, for the prompt and the activity line.
    pub summary: String,
    /// What the call acts on, for the audit: a path, a command, a host.
    pub target: Option<String>,
    /// Further grants that `capabilities.defaults` must hold.
    pub capabilities: Vec<Capability>,
    /// This call's risk, where it differs from the tool's.
    pub risk: Option<Risk>,
    pub ask: Ask,
    /// What `approval.rules` are matched against.
    pub footprint: Footprint,
    pub preview: Preview,
    /// The whole texts behind a [`Preview::Diff`], for an editor that draws its own diffs.
    pub rewrite: Option<Arc<Rewrite>>,
    /// What else the person should know before they answer.
    pub warnings: Vec<String>,
    /// Calls of this tool with an equal key share an approval for the session. `None` is never remembered.
    pub remember: Option<String>,
}

/// How a call bears on its tool's approval policy. A policy of `deny` always holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    /// The spec and the operator's settings decide.
    ByPolicy,
    /// The call only reads: it runs as if the spec said `auto`, unless the operator's settings say otherwise.
    Harmless,
    /// The call's path is sensitive or outside the workspace. It asks, unless a rule names that path.
    Unusual,
    /// A person must approve, at the prompt or ahead of the turn; no setting and no rule lifts this.
    Always,
}

/// The substance of a call, to be shown in full.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preview {
    None,
    Command(String),
    /// A unified diff.
    Diff(String),
    Text(String),
}

/// What a file holds before and after a call.
#[derive(Debug)]
pub struct Rewrite {
    pub path: PathBuf,
    /// `None` for a new file.
    pub before: Option<String>,
    pub after: String,
}

impl Needs {
    /// A call that the policy decides, and whose approval covers the whole tool.
    pub fn new(summary: impl AsRef<str>) -> Self {
        Self {
            summary: text::excerpt(summary.as_ref(), 200).replace(['\n', '\r'], " "),
            target: None,
            capabilities: Vec::new(),
            risk: None,
            ask: Ask::ByPolicy,
            footprint: Footprint::default(),
            preview: Preview::None,
            rewrite: None,
            warnings: Vec::new(),
            remember: Some(String::new()),
        }
    }

    /// Names the call's target, and keeps its approval to that target.
    pub fn on(self, target: impl Into<String>) -> Self {
        let target = target.into();
        Self { remember: Some(target.clone()), target: Some(target), ..self }
    }

    pub fn showing(self, preview: Preview) -> Self {
        Self { preview, ..self }
    }

    /// Makes the call high-risk and sure to be put to a person, who is told why.
    pub fn always_ask(mut self, why: impl Into<String>) -> Self {
        self.warnings.push(why.into());
        Self { ask: Ask::Always, risk: Some(Risk::High), ..self }
    }

    /// As [`Self::always_ask`], but a rule that names the call's path lifts the question.
    pub fn unusual(self, why: impl Into<String>) -> Self {
        Self { ask: Ask::Unusual, ..self.always_ask(why) }
    }

    pub fn harmless(self) -> Self {
        Self { ask: Ask::Harmless, risk: Some(Risk::Low), ..self }
    }

    /// Keeps an approval to this one call.
    pub fn once(self) -> Self {
        Self { remember: None, ..self }
    }
}
