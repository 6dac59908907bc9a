//! A turn as spans, in the words of OpenTelemetry's conventions for generative AI.
//!
//! Whatever a person, a model or a guest wrote is content, errors included, and is left out unless it is asked for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use demiurge_egress::Egress;
use demiurge_store::{Activity, Event, Message, Observer, Role, Tokens, Turn, TurnObserver, TurnStatus};
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, Value};
use opentelemetry_otlp::ExporterBuildError;
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, Sampler, SamplingDecision, ShouldSample, SpanData};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Settings;
use crate::collector::Queue;
use crate::labels::{capability, short};

const REMEMBERED_CHILDREN: usize = 4096;
const LONGEST_MESSAGE: usize = 16 << 10;

/// Sends the spans of the turns that it observes. No turn waits for it: when its queue is full, spans are dropped.
pub struct Exporter {
    queue: Queue,
    scope: InstrumentationScope,
    sampler: Sampler,
    captures_content: bool,
    /// The span and the trace of each of the latest child turns, for their own children, which may outlive them.
    children: Mutex<VecDeque<(SpanId, TraceId)>>,
}

impl Exporter {
    /// Call it inside the async runtime. Nothing is connected until there are spans to send.
    pub fn start(settings: Settings, egress: Egress) -> Result<Arc<Self>, ExporterBuildError> {
        Ok(Arc::new(Self {
            queue: Queue::start(&settings, egress)?,
            scope: InstrumentationScope::builder("demiurge").with_version(env!("CARGO_PKG_VERSION")).build(),
            sampler: settings.sampler,
            captures_content: settings.captures_content,
            children: Mutex::default(),
        }))
    }

    /// Sends what is queued, and nothing afterwards. It blocks for two seconds at most, and needs the async runtime.
    pub fn finish(&self) {
        self.queue.finish();
    }

    /// Notes that `child` is in the trace of the turn `parent`, and gives that trace with the parent's span.
    fn adopt(&self, child: SpanId, parent: &str) -> (TraceId, SpanId) {
        let ((own_trace, parent), mut children) = (ids(parent), self.children.lock());
        let trace = children.iter().rfind(|(span, _)| *span == parent).map_or(own_trace, |(_, trace)| *trace);
        if children.len() == REMEMBERED_CHILDREN {
            children.pop_front();
        }
        children.push_back((child, trace));
        (trace, parent)
    }
}

/// The trace that a turn would start, and its span. They follow from its id, which is all that a child knows of it.
fn ids(turn: &str) -> (TraceId, SpanId) {
    let hash = Sha256::digest(turn);
    let (trace, span) = (std::array::from_fn(|at| hash[at]), std::array::from_fn(|at| hash[16 + at]));
    (TraceId::from_bytes(trace), SpanId::from_bytes(span))
}

impl Observer for Exporter {
    fn began(self: Arc<Self>, turn: &Turn) -> Option<Box<dyn TurnObserver>> {
        let (own_trace, span) = ids(&turn.id);
        let (trace, parent) = turn.parent.as_ref().map_or((own_trace, SpanId::INVALID), |id| self.adopt(span, id));
        let sampled = self.sampler.should_sample(None, trace, "", &SpanKind::Internal, &[], &[]);
        if sampled.decision == SamplingDecision::Drop {
            return None;
        }
        let (session, started, began) = (turn.session.as_str().into(), SystemTime::now(), Instant::now());
        Some(Box::new(TracedTurn { exporter: self, trace, span, parent, session, started, began }))
    }
}

struct TracedTurn {
    exporter: Arc<Exporter>,
    trace: TraceId,
    span: SpanId,
    parent: SpanId,
    session: Arc<str>,
    started: SystemTime,
    began: Instant,
}

impl TurnObserver for TracedTurn {
    fn event(&self, event: &Event) {
        let draft = match &event.what {
            Activity::Model { caller, provider, model, tokens, error, .. } => self
                .operation("chat", model)
                .of_kind(SpanKind::Client)
                .with("gen_ai.provider.name", provider_name(provider).to_owned())
                .with("gen_ai.request.model", short(model).to_owned())
                .with("demiurge.caller", caller.clone().unwrap_or_else(|| "model".into()))
                .spent(*tokens)
                .failed(error.as_ref().map(|_| "model_error"), error.as_deref()),
            Activity::Tool { name, caller, arguments, result, is_error } => self
                .operation("execute_tool", name)
                .with("gen_ai.tool.name", short(name).to_owned())
                .with("gen_ai.tool.type", "function")
                .with("demiurge.caller", caller.clone())
                .content("gen_ai.tool.call.arguments", || arguments.clone())
                .content("gen_ai.tool.call.result", || result.clone())
                .failed(is_error.then_some("tool_error"), None),
            Activity::Slot { component, phase, parallel, status, error, .. } => self
                .draft(format!("slot {component}"))
                .with("demiurge.component", component.clone())
                .with("demiurge.phase", phase.clone())
                .with("demiurge.parallel", *parallel)
                .failed(error.as_ref().map(|_| status.as_str()), error.as_deref()),
            Activity::Denial { component, action, target } => self
                .draft(format!("denied {}", capability(action)))
                .with("demiurge.component", component.clone())
                .content("demiurge.action", || action.clone())
                .content("demiurge.target", || target.clone())
                .failed(Some("denied"), None),
            // A child's turn is observed by itself, and the other two are no operations.
            Activity::Child { .. } | Activity::Delivery { .. } | Activity::Note { .. } => return,
        };
        let start = self.started + Duration::from_micros(event.at);
        let span = RandomIdGenerator::default().new_span_id();
        self.send(draft, span, self.span, start, Duration::from_micros(event.micros));
    }

    fn ended(&self, turn: &Turn, messages: &[Message]) {
        let asked = messages.iter().find(|message| message.role == Role::User);
        let answer = messages.last().filter(|message| message.role == Role::Assistant);
        let draft = self
            .operation("invoke_agent", &turn.core)
            .with("gen_ai.agent.name", turn.core.clone())
            .with("demiurge.turn.id", turn.id.clone())
            .spent(turn.tokens)
            .content("gen_ai.input.messages", || message_list(asked))
            .content("gen_ai.output.messages", || message_list(answer))
            .failed((turn.status != TurnStatus::Completed).then(|| turn.status.as_str()), turn.error.as_deref());
        self.send(draft, self.span, self.parent, self.started, self.began.elapsed());
    }
}

impl TracedTurn {
    fn draft(&self, name: String) -> Draft {
        let (attributes, captures_content) = (Vec::with_capacity(12), self.exporter.captures_content);
        Draft { name, kind: SpanKind::Internal, attributes, status: Status::Unset, captures_content }
    }

    fn operation(&self, operation: &'static str, subject: &str) -> Draft {
        self.draft(format!("{operation} {}", short(subject)))
            .with("gen_ai.operation.name", operation)
            .with("gen_ai.conversation.id", self.session.clone())
    }

    fn send(&self, draft: Draft, span: SpanId, parent: SpanId, start: SystemTime, length: Duration) {
        self.exporter.queue.push(SpanData {
            span_context: SpanContext::new(self.trace, span, TraceFlags::SAMPLED, false, TraceState::default()),
            parent_span_id: parent,
            parent_span_is_remote: false,
            span_kind: draft.kind,
            name: draft.name.into(),
            start_time: start,
            end_time: start + length,
            attributes: draft.attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: draft.status,
            instrumentation_scope: self.exporter.scope.clone(),
        });
    }
}

/// What a span says, apart from its place and time.
struct Draft {
    name: String,
    kind: SpanKind,
    attributes: Vec<KeyValue>,
    status: Status,
    captures_content: bool,
}

impl Draft {
    fn of_kind(self, kind: SpanKind) -> Self {
        Self { kind, ..self }
    }

    fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.attributes.push(KeyValue::new(key, value));
        self
    }

    /// Adds the text only if the operator has asked for content.
    fn content(self, key: &'static str, text: impl FnOnce() -> String) -> Self {
        if self.captures_content { self.with(key, text()) } else { self }
    }

    fn spent(self, tokens: Tokens) -> Self {
        let count = |tokens| i64::try_from(tokens).unwrap_or(i64::MAX);
        self.with("gen_ai.usage.input_tokens", count(tokens.input))
            .with("gen_ai.usage.output_tokens", count(tokens.output))
            .with("gen_ai.usage.cache_read.input_tokens", count(tokens.cache_read))
            .with("gen_ai.usage.cache_write.input_tokens", count(tokens.cache_write))
    }

    /// Marks the span as failed if there is a `kind` of failure. Its `message` is content.
    fn failed(mut self, kind: Option<&str>, message: Option<&str>) -> Self {
        let Some(kind) = kind else { return self };
        self.status = Status::error(message.filter(|_| self.captures_content).unwrap_or_default().to_owned());
        self.with("error.type", kind.to_owned())
    }
}

/// The conventions' own name for a service, where ours differs.
fn provider_name(id: &str) -> &str {
    match id {
        "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        other => other,
    }
}

/// The message, if there is one, as the conventions' list of messages in JSON.
fn message_list(message: Option<&Message>) -> String {
    let one = message.map(|Message { role, text, .. }| {
        let content = &text[..text.floor_char_boundary(LONGEST_MESSAGE)];
        let mut one = json!({"role": role.as_str(), "parts": [{"type": "text", "content": content}]});
        if *role == Role::Assistant {
            one["finish_reason"] = "stop".into();
        }
        one
    });
    serde_json::Value::from_iter(one).to_string()
}
