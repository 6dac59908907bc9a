//! The operator's limits, and how long records are kept.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::Ceilings;
use crate::{Seconds, Size};

/// `limits` in `config.yaml`. An error that enforces one names it as `limits.FIELD`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How long a slot or tool may run when its manifest sets no `timeout_seconds`.
    pub call_timeout_seconds: Seconds,
    /// The most that a package's own `timeout_seconds` can be.
    pub package_timeout_seconds: Seconds,
    /// The memory of all slots, tools, request bodies and waiting messages together. The default is half of what the
    /// machine or the process's control group has.
    pub memory: Size,
    /// The memory of one call of a slot or tool.
    pub call_memory: Size,
    /// The context that one call may add to the prompt.
    pub call_context: Size,
    /// How much of what one call prints is kept.
    pub call_output: Size,
    /// The deliveries that one call may make.
    pub call_deliveries: usize,
    /// What one call may write to files.
    pub call_writes: Size,
    /// One value in `ctx.state`.
    pub state_value: Size,
    /// All the state of one core or one session.
    pub state_scope: Size,
    /// The body of an HTTP request or response.
    pub http_body: Size,
    /// A file that is sent or attached.
    pub artifact: Size,
    /// The text of a message from a person or a channel.
    pub inbound_message: Size,
    /// How deeply child agents may nest.
    pub child_depth: usize,
    /// The child agents that one turn may start.
    pub children_per_turn: usize,
    /// The sandbox instances that one process runs at once. Further calls wait.
    pub live_instances: NonZeroUsize,
    /// The turns that a gateway runs at once for its channels. Further messages wait in the store.
    pub live_turns: NonZeroUsize,
    /// The messages that a gateway has accepted and not yet answered. Further ones are refused until there is room.
    pub waiting_messages: NonZeroUsize,
    /// The connections that a gateway keeps open on its ports. Idle ones are closed to make room.
    pub connections: NonZeroUsize,
    /// The tokens of one request to the model. The oldest turns are left out to fit.
    pub context_tokens: NonZeroUsize,
    /// The earlier turns in one request to the model, however short they are.
    pub context_turns: usize,
    /// The tokens that all cores together may use in a day. Without it there is no ceiling.
    pub daily_tokens: Option<u64>,
    /// The tokens that a package's own calls to models may use in a day, when its recipe sets no `daily_tokens`.
    pub package_daily_tokens: u64,
    /// The same for single packages, by id. It takes the place of the recipe's figure too.
    pub package_budgets: BTreeMap<String, u64>,
    /// The completions and embeddings that one call of a slot or tool may ask for.
    pub call_model_requests: usize,
    /// Those of the policy. The fields above are under them already, but a manifest or a recipe can set its own figure.
    #[serde(skip)]
    pub ceilings: Ceilings,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            call_timeout_seconds: Seconds::of(120),
            package_timeout_seconds: Seconds::of(300),
            memory: super::machine::memory().map_or(Size::mib(4096), |all| Size::mib((all >> 21).max(1))),
            call_memory: Size::mib(256),
            call_context: Size::mib(1),
            call_output: Size::kib(64),
            call_deliveries: 256,
            call_writes: Size::mib(256),
            state_value: Size::mib(1),
            state_scope: Size::mib(64),
            http_body: Size::mib(64),
            artifact: Size::mib(64),
            inbound_message: Size::mib(1),
            child_depth: 3,
            children_per_turn: 16,
            live_instances: const { NonZeroUsize::new(128).unwrap() },
            live_turns: const { NonZeroUsize::new(1024).unwrap() },
            waiting_messages: const { NonZeroUsize::new(10_000).unwrap() },
            connections: const { NonZeroUsize::new(4096).unwrap() },
            context_tokens: const { NonZeroUsize::new(100_000).unwrap() },
            context_turns: 200,
            daily_tokens: None,
            package_daily_tokens: 500_000,
            package_budgets: BTreeMap::new(),
            call_model_requests: 256,
            ceilings: Ceilings::default(),
        }
    }
}

impl Limits {
    /// The daily tokens of the package `id`, whose recipe may have `asked` for a figure.
    pub fn package_budget(&self, id: &str, asked: Option<u64>) -> u64 {
        let budget = self.package_budgets.get(id).copied().or(asked).unwrap_or(self.package_daily_tokens);
        self.ceilings.package_daily_tokens.map_or(budget, |ceiling| ceiling.min(budget))
    }

    /// The gateway's share of `memory`, in bytes. The shares are fixed, so that neither side can starve the other.
    pub fn message_memory(&self) -> usize {
        self.memory.bytes() / 4
    }

    /// The sandbox's share of `memory`, in bytes.
    pub fn guest_memory(&self) -> usize {
        self.memory.bytes() - self.message_memory()
    }
}

/// `retention` in `config.yaml`. What has no setting is kept for ever.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Days after its last turn that a session is deleted, with its messages, state and files.
    pub sessions_days: Option<NonZeroU32>,
    /// Days that the trace of a turn is kept.
    pub traces_days: Option<NonZeroU32>,
    /// Days that an entry in the audit is kept.
    pub audit_days: Option<NonZeroU32>,
    /// Days that the record of a schedule's run is kept.
    pub schedule_runs_days: Option<NonZeroU32>,
}
