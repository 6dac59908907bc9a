//! The hosts that a program asked its proxy for, on their way to the audit.

use std::collections::BTreeMap;
use std::sync::Arc;

use demiurge_grants::Name;
use demiurge_store::{AuditEntry, Verdict};
use parking_lot::Mutex;

use crate::text;

/// How many hosts are named of those allowed, and of those denied. A program that scans cannot fill the store.
const MOST_HOSTS: usize = 200;
/// No name in the DNS is longer.
const HOST_CHARS: usize = 260;
const MOST_EXPLAINED: usize = 5;

/// Adds an entry to the audit, with its core, session, turn and sender. It may outlive the turn.
pub type Auditor = Arc<dyn Fn(AuditEntry) + Send + Sync>;

/// Has each host audited once when it is asked for, and once more with what it was sent.
pub struct Traffic {
    component: String,
    auditor: Auditor,
    /// Takes the program's secrets out of a text, as it may have put one in a host's name.
    hide: Box<dyn Fn(&str) -> String + Send + Sync>,
    seen: Mutex<Seen>,
    /// The bytes that are not audited yet, by the name that the program gave the host.
    sent: Mutex<BTreeMap<String, u64>>,
}

/// Each host, with the reason if it was denied.
#[derive(Default)]
struct Seen {
    allowed: BTreeMap<String, Option<String>>,
    denied: BTreeMap<String, Option<String>>,
}

impl Traffic {
    pub fn new(component: &str, auditor: Auditor, hide: impl Fn(&str) -> String + Send + Sync + 'static) -> Arc<Self> {
        let (seen, sent) = Default::default();
        Arc::new(Self { component: component.into(), auditor, hide: Box::new(hide), seen, sent })
    }

    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(super) fn note(&self, host: &str, denial: Option<&str>) {
        let host = self.shown(host);
        let detail = denial.map(&self.hide);
        let mut seen = self.seen.lock();
        let hosts = if denial.is_some() { &mut seen.denied } else { &mut seen.allowed };
        let host = within_bounds(hosts, host);
        if hosts.insert(host.clone(), detail.clone()).is_none() {
            drop(seen);
            let verdict = if denial.is_some() { Verdict::Denied } else { Verdict::Allowed };
            let entry = AuditEntry::new(&self.component, Name::NetworkFetch.to_string(), host, verdict);
            (self.auditor)(AuditEntry { detail, ..entry });
        }
    }

    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(super) fn count(&self, host: String, bytes: usize) {
        let mut sent = self.sent.lock();
        let host = within_bounds(&sent, host);
        *sent.entry(host).or_default() += bytes as u64;
    }

    /// Audits what each host was sent since the last time. That is known only when a piece of work has ended.
    pub fn audit_sent(&self) {
        let sent = std::mem::take(&mut *self.sent.lock());
        for (host, bytes) in sent {
            let entry = AuditEntry::new(&self.component, "network.sent", self.shown(&host), Verdict::Allowed);
            (self.auditor)(AuditEntry { bytes_sent: Some(bytes), ..entry });
        }
    }

    fn shown(&self, host: &str) -> String {
        text::excerpt(&(self.hide)(host), HOST_CHARS).into_owned()
    }

    /// Forgets the hosts so far, so that they are audited again for the next piece of work.
    pub fn start_over(&self) {
        *self.seen.lock() = Seen::default();
    }

    /// What was denied and why, for the model. Most programs say no more than that their proxy answered 403.
    pub fn denials(&self) -> Option<String> {
        let seen = self.seen.lock();
        let explain = |(host, why): (&String, &Option<String>)| {
            format!("{host} was not reached: {}.", why.as_deref().unwrap_or_default())
        };
        let mut sentences: Vec<_> = seen.denied.iter().take(MOST_EXPLAINED).map(explain).collect();
        sentences.extend((seen.denied.len() > MOST_EXPLAINED).then(|| "The audit has more.".to_owned()));
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.audit_sent();
    }
}

/// `host`, or what stands for it once `hosts` is full.
fn within_bounds<T>(hosts: &BTreeMap<String, T>, host: String) -> String {
    if hosts.len() < MOST_HOSTS || hosts.contains_key(&host) {
        host
    } else {
        format!("(hosts after the first {MOST_HOSTS})")
    }
}
