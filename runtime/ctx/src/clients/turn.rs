//! What a call can read about its session, its turn and the message.

use std::collections::BTreeMap;

use demiurge_grants::Sender;
use demiurge_sandbox::wit::{input, session, turn, types};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::call::TurnInfo;
use crate::script::{Script, double};
use crate::view::{Row, View, row};

pub(super) fn rows<H: TurnHost + ?Sized>() -> Vec<Row> {
    vec![row!(H, session), row!(H, turn, Turn), row!(H, input, Attachments)]
}

pub trait TurnHost: Send + Sync + 'static {
    /// The name of the model that answers the turn.
    fn model_name(&self) -> String;

    /// The tokens that the turn has used so far.
    fn usage(&self) -> TokenUsage;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TokenUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl From<TokenUsage> for types::TokenUsage {
    fn from(TokenUsage { input_tokens, output_tokens }: TokenUsage) -> Self {
        Self { input_tokens, output_tokens }
    }
}

impl<H: TurnHost + ?Sized> session::Host for View<'_, H> {
    async fn describe(&mut self) -> wasmtime::Result<session::Facts> {
        Ok(session::Facts {
            session_id: self.guest.turn.session_id.clone(),
            core_id: self.guest.core.id.clone(),
            core_revision: self.guest.turn.core_revision.clone(),
            workspace: self.guest.turn.workspace.to_string_lossy().into(),
            session_root: self.guest.turn.session_dir.to_string_lossy().into(),
        })
    }

    async fn sender(&mut self) -> wasmtime::Result<session::Person> {
        let Sender { channel, id, name, operator } = self.guest.turn.sender.clone();
        Ok(session::Person { channel, id, name, operator })
    }
}

impl<H: TurnHost + ?Sized> turn::Host for View<'_, H> {
    async fn describe(&mut self) -> wasmtime::Result<turn::Facts> {
        let TurnInfo { turn_id, metadata, sender, .. } = &*self.guest.turn;
        Ok(turn::Facts {
            turn_id: turn_id.clone(),
            metadata: Value::from(metadata.clone()).to_string(),
            channel: sender.channel.clone(),
            sender_id: sender.id.clone(),
            sender_name: sender.name.clone(),
            sender_is_operator: sender.operator,
        })
    }

    async fn text(&mut self) -> wasmtime::Result<String> {
        Ok(self.guest.text.lock().clone())
    }

    async fn model(&mut self) -> wasmtime::Result<String> {
        Ok(self.host()?.model_name())
    }

    async fn usage(&mut self) -> wasmtime::Result<types::TokenUsage> {
        Ok(self.host()?.usage().into())
    }
}

impl<H: TurnHost + ?Sized> input::Host for View<'_, H> {
    async fn attachments(&mut self) -> wasmtime::Result<Vec<String>> {
        Ok(self.guest.turn.attachments.iter().map(ToString::to_string).collect())
    }
}

double! {
    given {
        /// The user's message, `hello` unless it is given; or what follows a command's name.
        text: Option<String>,
        /// A tool's arguments.
        arguments: Map<String, Value>,
        /// `ctx.turn.metadata`.
        metadata: Map<String, Value>,
        /// Who the turn is for; the operator at the terminal unless it is given.
        sender: Option<GivenSender>,
        /// `ctx.turn.model`; `fake` unless it is given.
        model: Option<String>,
        /// `ctx.turn.usage`.
        usage: TokenUsage,
        /// Text by path. A path starts with `workspace/`, `session/`, `own/`, or a data folder such as `core/memory/`.
        files: BTreeMap<String, String>,
        /// The same, with each file's bytes in Base64.
        binary_files: BTreeMap<String, String>,
        /// The names of the files in `session/` that came with the message.
        attachments: Vec<String>,
        /// Settings that replace those of the same name in the folder's `config.yaml`.
        config: Map<String, Value>,
        /// The values of variables and of a package's secret options.
        secrets: BTreeMap<String, String>,
    }
    noted {}
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GivenSender {
    pub id: String,
    /// `test` unless it is given.
    #[serde(default)]
    pub channel: Option<String>,
    #[serde(default)]
    pub name: Option<String>,
    #[serde(default, alias = "is_operator")]
    pub operator: bool,
}

impl From<GivenSender> for Sender {
    fn from(GivenSender { id, channel, name, operator }: GivenSender) -> Self {
        Self { channel: channel.unwrap_or_else(|| "test".into()), id, name, operator }
    }
}

impl TurnHost for Script {
    fn model_name(&self) -> String {
        self.given.turn.model.clone().unwrap_or_else(|| "fake".into())
    }

    fn usage(&self) -> TokenUsage {
        self.given.turn.usage
    }
}
