//! What a Prometheus scrapes. No label holds a sender, a session, or anything that was said.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_store::{Activity, Event, Message, Observer, Tokens, Turn, TurnObserver, TurnStatus};
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::labels::{Values, capability};

const PREFIX: &str = "demiurge";

/// In seconds, from a slot that does next to nothing to a turn that works for minutes.
const BUCKETS: [f64; 13] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

type Labels<const N: usize> = [(&'static str, Arc<str>); N];
type Counters<const N: usize> = Family<Labels<N>, Counter>;
type Durations<const N: usize> = Family<Labels<N>, Histogram>;

/// Counts what the turns of one process do.
pub struct Metrics {
    registry: Registry,
    turns: Counters<2>,
    turns_running: Gauge,
    turn_duration: Durations<1>,
    model_requests: Counters<3>,
    model_duration: Durations<2>,
    tokens: Counters<3>,
    tool_calls: Counters<2>,
    tool_duration: Durations<1>,
    slot_runs: Counters<2>,
    slot_duration: Durations<1>,
    denials: Counters<1>,
    cores: Values,
    providers: Values,
    models: Values,
    tools: Values,
}

/// How full the process is at the moment of a scrape.
pub struct Load {
    pub inbox: usize,
    pub outbox: usize,
    pub instances: usize,
    pub most_instances: usize,
    pub most_turns: usize,
    pub channels_down: usize,
}

impl Metrics {
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// The turns of `core` are reported from zero, so that a rate sees the first of them.
    pub fn new(core: &str) -> Arc<Self> {
        let mut registry = Registry::with_prefix(PREFIX);
        let into = &mut registry;
        let metrics = Self {
            turns: plain(into, "turns", "Turns that have ended"),
            turns_running: plain(into, "turns_running", "Turns that have begun and not ended"),
            turn_duration: durations(into, "turn_duration_seconds", "How long turns took"),
            model_requests: plain(into, "model_requests", "Requests to models, by turns and by their slots and tools"),
            model_duration: durations(into, "model_duration_seconds", "How long requests to models took"),
            tokens: plain(into, "tokens", "Tokens as providers reported them, with cached ones also in input"),
            tool_calls: plain(into, "tool_calls", "Calls of tools, those that were denied among the errors"),
            tool_duration: durations(into, "tool_duration_seconds", "How long calls of tools took, approval included"),
            slot_runs: plain(into, "slot_runs", "Runs of slots"),
            slot_duration: durations(into, "slot_duration_seconds", "How long slots took"),
            denials: plain(into, "denials", "Actions in turns that were denied or refused"),
            cores: Values::default(),
            providers: Values::default(),
            models: Values::default(),
            tools: Values::default(),
            registry,
        };
        for status in [TurnStatus::Completed, TurnStatus::Failed] {
            metrics.count_turns(&metrics.cores.admit(core), status, 0);
        }
        metrics.denials.get_or_create(&[("capability", capability("").into())]).inc_by(0);
        Arc::new(metrics)
    }

    /// The answer to a scrape.
    pub fn render(&self, load: &Load) -> String {
        let mut gauges = Registry::with_prefix(PREFIX);
        for (name, help, value) in [
            ("inbox_messages", "Messages that are accepted and not yet answered", load.inbox),
            ("outbox_messages", "Messages that are not yet sent", load.outbox),
            ("instances", "Slots and authored tools that are running in the sandbox", load.instances),
            ("instances_limit", "How many instances there is room for", load.most_instances),
            ("turns_limit", "How many messages are answered at once", load.most_turns),
            ("channels_down", "Channels that are starting or failing", load.channels_down),
        ] {
            gauges.register(name, help, ConstGauge::new(value));
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)
            .and_then(|()| encode(&mut text, &gauges))
            .expect("a string takes whatever is written to it");
        text
    }

    fn count_turns(&self, core: &Arc<str>, status: TurnStatus, count: u64) {
        self.turns.get_or_create(&[("core", core.clone()), ("status", status.as_str().into())]).inc_by(count);
    }

    fn count_request(&self, provider: &str, model: &str, tokens: Tokens, has_failed: bool, seconds: f64) {
        let (provider, model) = (("provider", self.providers.admit(provider)), ("model", self.models.admit(model)));
        self.model_requests.get_or_create(&[provider.clone(), model.clone(), status(has_failed)]).inc();
        let Tokens { input, output, cache_read, cache_write } = tokens;
        for (kind, count) in
            [("input", input), ("output", output), ("cache_read", cache_read), ("cache_write", cache_write)]
        {
            self.tokens.get_or_create(&[provider.clone(), model.clone(), ("type", kind.into())]).inc_by(count);
        }
        self.model_duration.get_or_create(&[provider, model]).observe(seconds);
    }
}

fn plain<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn durations<const N: usize>(registry: &mut Registry, name: &str, help: &str) -> Durations<N> {
    let family = Durations::new_with_constructor(|| Histogram::new(BUCKETS));
    registry.register(name, help, family.clone());
    family
}

fn status(has_failed: bool) -> (&'static str, Arc<str>) {
    ("status", if has_failed { "error" } else { "ok" }.into())
}

impl Observer for Metrics {
    fn began(self: Arc<Self>, _: &Turn) -> Option<Box<dyn TurnObserver>> {
        self.turns_running.inc();
        Some(Box::new(CountedTurn { metrics: self, began: Instant::now() }))
    }
}

struct CountedTurn {
    metrics: Arc<Metrics>,
    began: Instant,
}

impl TurnObserver for CountedTurn {
    fn event(&self, event: &Event) {
        let (metrics, seconds) = (&self.metrics, Duration::from_micros(event.micros).as_secs_f64());
        match &event.what {
            Activity::Model { provider, model, tokens, error, .. } => {
                metrics.count_request(provider, model, *tokens, error.is_some(), seconds);
            }
            Activity::Tool { name, is_error, .. } => {
                // A model can make up any name, but only a real tool can succeed.
                let tool = ("tool", if *is_error { metrics.tools.known(name) } else { metrics.tools.admit(name) });
                metrics.tool_calls.get_or_create(&[tool.clone(), status(*is_error)]).inc();
                metrics.tool_duration.get_or_create(&[tool]).observe(seconds);
            }
            Activity::Slot { phase, status, .. } => {
                let phase = ("phase", Arc::from(phase.as_str()));
                metrics.slot_runs.get_or_create(&[phase.clone(), ("status", status.as_str().into())]).inc();
                metrics.slot_duration.get_or_create(&[phase]).observe(seconds);
            }
            Activity::Denial { action, .. } => {
                metrics.denials.get_or_create(&[("capability", capability(action).into())]).inc();
            }
            Activity::Child { .. } | Activity::Delivery { .. } | Activity::Note { .. } => {}
        }
    }

    fn ended(&self, turn: &Turn, _: &[Message]) {
        let core = self.metrics.cores.admit(&turn.core);
        self.metrics.turns_running.dec();
        self.metrics.count_turns(&core, turn.status, 1);
        self.metrics.turn_duration.get_or_create(&[("core", core)]).observe(self.began.elapsed().as_secs_f64());
    }
}
