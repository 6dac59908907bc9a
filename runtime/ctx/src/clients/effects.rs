//! What a slot asks the turn to do once it has ended well: `ctx.call`, `ctx.output.rewrite`, and `reply` and
//! `use_model` of `ctx.input`. The requests are only collected here, so a slot that fails halfway changes nothing.

use demiurge_grants::{Capability, Client, Name, Pattern, Phase, Role, Target};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::types::RefusalKind;
use demiurge_sandbox::wit::{input_model, input_reply, output_rewrite, tool_call, tool_rewrite};
use demiurge_surface::{Component, ToolResult};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::model::check_name;
use super::tools::LARGEST_ARGUMENTS;
use crate::guest::parse;
use crate::script::{Script, Scripted, double};
use crate::view::{Row, View, row};

/// A reason is read by a person in a question, so only its start is kept.
const LONGEST_REASON: usize = 2000;

pub(super) fn rows<H: EffectsHost + ?Sized>() -> Vec<Row> {
    vec![
        row!(H, input_model, Input).serial_only().granted_by(Name::ModelChoose),
        row!(H, input_reply, Input).serial_only().granted_by(Name::InputReply),
        row!(H, output_rewrite, Output).serial_only().granted_by(Name::OutputRewrite),
        row!(H, tool_call, Call).granted_by(Name::ToolObserve),
        row!(H, tool_rewrite, Call).granted_by(Name::ToolRewrite),
    ]
}

pub trait EffectsHost: Send + Sync + 'static {
    fn effects(&self) -> &Mutex<Effects>;

    /// The tool call that a `before_tool` or `after_tool` slot runs around.
    fn hooked(&self) -> Option<&ToolCall>;
}

/// What one call asked for. Each has passed the check of its grant. Of several requests of a kind, the last stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Effects {
    /// `ctx.input.reply`.
    pub reply: Option<String>,
    /// `ctx.input.use_model`.
    pub model: Option<String>,
    /// `ctx.output.rewrite`.
    pub output: Option<String>,
    /// The reason of `ctx.call.deny`, which wins over all that follows.
    pub denied: Option<String>,
    /// The reason of `ctx.call.ask`.
    pub asked: Option<String>,
    /// `ctx.call.rewrite`, only before the tool runs.
    pub arguments: Option<Map<String, Value>>,
    /// `ctx.call.replace`, only after it has run.
    pub replacement: Option<String>,
}

/// `ctx.call`.
#[derive(Clone, Debug)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Value,
    /// `model`, or the folder of the component that made the call.
    pub caller: String,
    /// There is one in `after_tool` alone.
    pub result: Option<ToolResult>,
}

impl<H: EffectsHost + ?Sized> input_model::Host for View<'_, H> {
    async fn choose(&mut self, name: String) -> Answer<()> {
        check_name(&name)?;
        self.guest.need(Name::ModelChoose, &name)?;
        self.host()?.effects().lock().model = Some(name);
        Ok(())
    }
}

impl<H: EffectsHost + ?Sized> input_reply::Host for View<'_, H> {
    async fn reply(&mut self, text: String) -> Answer<()> {
        self.guest.delivered.spend(text.len())?;
        self.guest.used_named(Capability::bare(Name::InputReply));
        self.host()?.effects().lock().reply = Some(text);
        Ok(())
    }
}

impl<H: EffectsHost + ?Sized> output_rewrite::Host for View<'_, H> {
    async fn rewrite(&mut self, text: String) -> Answer<()> {
        check_size(&text, "the reply")?;
        self.guest.used_named(Capability::bare(Name::OutputRewrite));
        self.guest.response.lock().clone_from(&text);
        self.host()?.effects().lock().output = Some(text);
        Ok(())
    }
}

impl<H: EffectsHost + ?Sized> tool_call::Host for View<'_, H> {
    async fn describe(&mut self) -> Answer<tool_call::Facts> {
        with_call(self, Name::ToolObserve, |call, _| {
            Ok(tool_call::Facts { name: call.name.clone(), caller: call.caller.clone() })
        })
    }

    async fn arguments(&mut self) -> Answer<String> {
        with_call(self, Name::ToolObserve, |call, _| Ok(call.arguments.to_string()))
    }

    async fn outcome(&mut self) -> Answer<Option<String>> {
        with_call(self, Name::ToolObserve, |call, _| Ok(call.result.as_ref().map(|result| json!(result).to_string())))
    }

    async fn deny(&mut self, reason: String) -> Answer<()> {
        with_call(self, Name::ToolObserve, |_, effects| {
            effects.denied = Some(shortened(&reason));
            Ok(())
        })
    }

    async fn ask(&mut self, reason: String) -> Answer<()> {
        with_call(self, Name::ToolObserve, |_, effects| {
            effects.asked = Some(shortened(&reason));
            Ok(())
        })
    }
}

impl<H: EffectsHost + ?Sized> tool_rewrite::Host for View<'_, H> {
    async fn rewrite(&mut self, arguments: String) -> Answer<()> {
        with_call(self, Name::ToolRewrite, |call, effects| {
            if call.result.is_some() {
                return Err(RefusalKind::Failed.because("the tool has run already; `rewrite` is for before_tool slots"));
            }
            check_size(&arguments, "a tool's arguments")?;
            effects.arguments = Some(parse(&arguments, "the arguments")?);
            Ok(())
        })
    }

    async fn replace(&mut self, text: String) -> Answer<()> {
        with_call(self, Name::ToolRewrite, |call, effects| {
            if call.result.is_none() {
                return Err(RefusalKind::Failed.because("the tool has not run yet; `replace` is for after_tool slots"));
            }
            check_size(&text, "a tool's result")?;
            effects.replacement = Some(text);
            Ok(())
        })
    }
}

/// Runs `act` if the grant names the tool that is being called.
fn with_call<H: EffectsHost + ?Sized, T>(
    view: &View<'_, H>,
    grant: Name,
    act: impl FnOnce(&ToolCall, &mut Effects) -> Answer<T>,
) -> Answer<T> {
    let host = view.host()?;
    let call = host.hooked().ok_or_else(|| RefusalKind::Failed.because("this slot runs around no tool call"))?;
    view.guest.need(grant, &call.name)?;
    act(call, &mut host.effects().lock())
}

fn check_size(text: &str, what: &str) -> Answer<()> {
    if text.len() > LARGEST_ARGUMENTS {
        return Err(RefusalKind::Failed.because(format!("{what} can be at most {} MiB", LARGEST_ARGUMENTS >> 20)));
    }
    Ok(())
}

fn shortened(reason: &str) -> String {
    reason[..reason.floor_char_boundary(LONGEST_REASON)].trim().to_owned()
}

double! {
    given {
        /// The tool call that a `before_tool` or `after_tool` slot runs around.
        call: GivenCall,
    }
    noted {}
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GivenCall {
    /// The first tool that the slot's grants name, unless it is given.
    pub name: Option<String>,
    pub arguments: Map<String, Value>,
    /// `model` unless it is given.
    pub caller: Option<String>,
    /// For `after_tool`: text, or `content`, `is_error` and `data`. It is `ok` unless it is given.
    pub result: Option<Scripted>,
}

impl GivenCall {
    /// The call, if `component` is a slot that runs around one.
    pub(crate) fn around(&self, component: &Component) -> Option<ToolCall> {
        let phase = component.phase().filter(|&phase| Role::of(Some(phase)).has(Client::Call))?;
        let named = component.grants().iter().find_map(|grant| match grant.target() {
            _ if !grant.name().implies(Name::ToolObserve) => None,
            Target::Named(Pattern::Exact(name)) => Some(name.clone()),
            Target::Named(Pattern::Prefix(start)) => Some(format!("{start}tool")),
            _ => None,
        });
        let result = || self.result.clone().map_or_else(|| ToolResult::text("ok"), ToolResult::from);
        Some(ToolCall {
            name: self.name.clone().or(named).unwrap_or_default(),
            arguments: self.arguments.clone().into(),
            caller: self.caller.clone().unwrap_or_else(|| "model".into()),
            result: (phase == Phase::AfterTool).then(result),
        })
    }
}

impl EffectsHost for Script {
    fn effects(&self) -> &Mutex<Effects> {
        &self.effects
    }

    fn hooked(&self) -> Option<&ToolCall> {
        self.hooked.as_ref()
    }
}
