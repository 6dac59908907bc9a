//! One call as the host functions see it: whose code it is, what it is granted, and what it has used so far.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use demiurge_egress::{Egress, LentSecret, RequestSize, Secrets};
use demiurge_grants::{Capability, Denial, Name, Role, Target};
use demiurge_sandbox::wit::types::{Refusal, RefusalKind};
use demiurge_sandbox::{Answer, Sandbox};
use demiurge_surface::policy::cite_limit;
use demiurge_surface::{Component, Core, Home, Limits, Size};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::call::{Call, TurnInfo};
use crate::code::{Prepared, Programs};
use crate::secrets::Bound;

/// How many of one call's tools, children and requests run at once. The others wait their turn.
const MOST_AT_ONCE: usize = 16;
/// Past this many different events in a call, of those allowed or of those denied, only the capability is noted, and
/// past twice as many only its name. So a guest can neither flood the audit nor hide in it what kind of thing it did.
const MOST_IN_FULL: usize = 128;
const MOST_WARNINGS: usize = 3;

/// What all calls share.
#[derive(Clone)]
pub(crate) struct Services {
    pub sandbox: Arc<Sandbox>,
    pub programs: Arc<Programs>,
    pub home: Home,
    pub limits: Limits,
    pub egress: Egress,
    pub secrets: Secrets,
}

/// One use of authority, or one refusal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AuditEvent {
    /// The narrowest capability that allows it; none where no grant would, as for a sensitive file.
    pub capability: Option<Capability>,
    /// The path, the URL without its query, the state key, or the name of the tool, core, skill or variable.
    pub target: String,
    /// If it was refused, what the guest was told, with the line or command that would allow it.
    pub denial: Option<String>,
    /// The size of a request, or of all those to this target that had no event of their own.
    pub sent: Option<RequestSize>,
}

pub trait Auditor: Send + Sync {
    /// Notes the first time in a call that a capability is used or denied, and each request.
    fn audit(&self, event: AuditEvent);
}

pub(crate) struct Guest {
    pub services: Arc<Services>,
    pub core: Arc<Core>,
    pub component: Arc<Component>,
    pub prepared: Arc<Prepared>,
    pub role: Role,
    pub turn: Arc<TurnInfo>,
    pub text: Mutex<String>,
    pub response: Mutex<String>,
    pub lent: Vec<LentSecret>,
    pub bound: Bound,
    pub at_once: Semaphore,
    pub context: Quota,
    pub delivered: Quota,
    pub deliveries: AtomicUsize,
    pub artifacts: Quota,
    pub model_requests: AtomicUsize,
    /// Those of a tool's result.
    pub pictures: Mutex<Vec<Vec<u8>>>,
    auditor: Option<Arc<dyn Auditor>>,
    audited: Mutex<Audited>,
}

#[derive(Default)]
struct Audited {
    allowed: HashSet<AuditEvent>,
    denied: HashSet<AuditEvent>,
    requests: usize,
    /// What the requests after the first [`MOST_IN_FULL`] sent, which is noted when the call ends.
    unreported: HashMap<AuditEvent, RequestSize>,
    warnings: Vec<String>,
}

/// Bytes that one call may use up.
pub(crate) struct Quota {
    limit: Size,
    used: AtomicUsize,
    what: &'static str,
    setting: &'static str,
}

impl Quota {
    fn new(limit: Size, what: &'static str, setting: &'static str) -> Quota {
        Quota { limit, used: AtomicUsize::new(0), what, setting }
    }

    pub fn spend(&self, bytes: usize) -> Answer<()> {
        let within = |used: usize| used.checked_add(bytes).filter(|total| *total <= self.limit.bytes());
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).map(drop).map_err(|_| {
            RefusalKind::Failed.because(format!(
                "one call may have at most {} of {} ({})",
                self.limit,
                self.what,
                cite_limit(self.setting)
            ))
        })
    }
}

pub(crate) fn parse<T: DeserializeOwned>(json: &str, what: &str) -> Answer<T> {
    serde_json::from_str(json).map_err(|error| RefusalKind::Invalid.because(format!("{what} cannot be used: {error}")))
}

/// A guest's text, cut to a length that is fit for a message or the audit.
pub(crate) fn brief(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}

impl Guest {
    pub fn new(
        services: Arc<Services>,
        call: &Call<'_>,
        prepared: Arc<Prepared>,
        lent: Vec<LentSecret>,
        bound: Bound,
        auditor: Option<Arc<dyn Auditor>>,
    ) -> Arc<Guest> {
        let loaded = call.core.components().find(|one| std::ptr::eq(&***one, call.component));
        Arc::new(Guest {
            core: call.core.clone(),
            component: loaded.cloned().unwrap_or_else(|| Arc::new(call.component.clone())),
            prepared,
            role: call.role,
            turn: call.turn.clone(),
            text: Mutex::new(call.text.to_owned()),
            response: Mutex::new(call.response.to_owned()),
            lent,
            bound,
            auditor,
            audited: Mutex::default(),
            at_once: Semaphore::new(MOST_AT_ONCE),
            context: Quota::new(services.limits.call_context, "context", "call_context"),
            delivered: Quota::new(services.limits.call_context, "text to send", "call_context"),
            deliveries: AtomicUsize::new(0),
            artifacts: Quota::new(services.limits.call_writes, "files to send", "call_writes"),
            model_requests: AtomicUsize::new(0),
            pictures: Mutex::default(),
            services,
        })
    }

    /// Requires the capability for one state key, tool, core or skill.
    pub fn need(&self, name: Name, target: &str) -> Answer<()> {
        if !self.component.grants().allows(&Capability::named(name, target)) {
            return Err(self.lacks(Capability::named(name, brief(target)), target));
        }
        self.used_named(Capability::named(name, brief(target)));
        Ok(())
    }

    pub fn used_named(&self, capability: Capability) {
        let target = match capability.target() {
            Target::Named(pattern) => pattern.to_string(),
            _ => capability.name().to_string(),
        };
        self.used(capability, &target);
    }

    pub fn used(&self, capability: Capability, target: &str) {
        self.used_to_send(capability, target, None);
    }

    pub fn used_to_send(&self, capability: Capability, target: &str, sent: Option<RequestSize>) {
        self.note(AuditEvent { capability: Some(capability), target: brief(target).into(), denial: None, sent });
    }

    /// The refusal of what `needed` would allow.
    pub fn lacks(&self, needed: Capability, target: &str) -> Refusal {
        let message = self.component.denial(needed.clone()).to_string();
        self.deny(Some(needed), target, message)
    }

    pub fn deny(&self, capability: Option<Capability>, target: &str, message: String) -> Refusal {
        self.warn(message.clone());
        self.note(AuditEvent { capability, target: brief(target).into(), denial: Some(message.clone()), sent: None });
        RefusalKind::Denied.because(message)
    }

    /// Tells the operator something when the call ends, whatever the guest makes of it.
    pub fn warn(&self, message: String) {
        let mut audited = self.audited.lock();
        if audited.warnings.len() < MOST_WARNINGS && !audited.warnings.contains(&message) {
            audited.warnings.push(message);
        }
    }

    /// The first few, as the guest was told them.
    pub fn denials(&self) -> Vec<String> {
        self.audited.lock().warnings.iter().map(|warning| self.bound.redact(warning.clone())).collect()
    }

    fn note(&self, mut event: AuditEvent) {
        let Some(auditor) = &self.auditor else { return };
        let mut audited = self.audited.lock();
        let sent = event.sent.take();
        audited.requests += usize::from(sent.is_some());
        let is_listed = sent.is_some() && audited.requests <= MOST_IN_FULL;
        let seen = if event.denial.is_some() { &mut audited.denied } else { &mut audited.allowed };
        if !seen.contains(&event) {
            if seen.len() >= MOST_IN_FULL {
                event.target = "(more of the same)".into();
                event.denial = event.denial.map(|_| Denial::OPENING.into());
            }
            if seen.len() >= 2 * MOST_IN_FULL {
                event.capability = event.capability.map(|capability| Capability::bare(capability.name()));
            }
        }
        if seen.insert(event.clone()) || is_listed {
            drop(audited);
            auditor.audit(self.redacted(AuditEvent { sent, ..event }));
        } else if let Some(sent) = sent {
            let sum = audited.unreported.entry(event).or_default();
            *sum = RequestSize { whole: sum.whole + sent.whole, body: sum.body + sent.body };
        }
    }

    /// A guest chooses its targets, and some services take their key in the URL's path.
    fn redacted(&self, event: AuditEvent) -> AuditEvent {
        if self.bound.is_empty() {
            return event;
        }
        let without_value = |capability: Capability| {
            let written = capability.to_string();
            if self.bound.redact(written.clone()) == written { capability } else { Capability::bare(capability.name()) }
        };
        AuditEvent {
            capability: event.capability.map(without_value),
            target: self.bound.redact(event.target),
            denial: event.denial.map(|denial| self.bound.redact(denial)),
            sent: event.sent,
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let Some(auditor) = self.auditor.take() else { return };
        for (event, sum) in std::mem::take(&mut self.audited.get_mut().unreported) {
            auditor.audit(self.redacted(AuditEvent { sent: Some(sum), ..event }));
        }
    }
}

/// Whether any scope of a capability is held. The operator's own slots see tool calls without a grant.
pub(crate) fn holds(component: &Component, name: Name) -> bool {
    let grants = component.grants();
    grants.holds(name)
        || (name == Name::HistoryTools && !component.is_packaged() && grants.ban_on(&Capability::bare(name)).is_none())
}
