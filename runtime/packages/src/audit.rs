//! What the audit is told of packages and libraries. It gets no option's value, since one could be a secret.

use std::collections::BTreeSet;

use demiurge_store::AuditEntry;

use crate::preview::Standing;
use crate::wheels::{Lock, Pin};
use crate::{Action, Error, Operation, Preview};

fn entry(action: Action, package: &str, core: &str) -> AuditEntry {
    AuditEntry::by_operator(format!("package.{}", action.verb().to_lowercase()), package).of_core(core)
}

impl Preview {
    /// The entries for an operation that has been carried out: what it did, what was consented to, and its secrets.
    pub fn audit_entries(&self) -> Vec<AuditEntry> {
        let mut facts = Vec::new();
        if !self.content.is_empty() {
            facts.push(format!("content {}", self.content));
            facts.push(self.signer.as_ref().map_or("not signed".into(), |signer| format!("signed by {signer}")));
        }
        facts.extend(self.commit.iter().map(|commit| format!("commit {commit}")));
        facts.extend(self.libraries.iter().map(|one| format!("wheel {} with sha256 {}", one.file, one.sha256)));
        facts.extend(self.removed_settings.iter().map(|setting| format!("took {setting}")));
        let detail = (!facts.is_empty()).then(|| facts.join("; "));
        let done = AuditEntry { detail, ..entry(self.action, &self.package, &self.core) };
        let act = |action: &str, target: &str| AuditEntry::by_operator(action, target).of_core(&self.core);
        let mut entries = vec![done];
        if self.action != Action::Uninstall {
            entries.push(act("package.consent", &self.package).with_detail(self.consent_in_words()));
        }
        entries.extend(self.stored_secrets.iter().map(|name| act("secret.set", name)));
        entries.extend(self.removed_secrets.iter().map(|name| act("secret.remove", name)));
        entries
    }

    fn consent_in_words(&self) -> String {
        let grants = |is_withheld: bool| {
            let all = self.code.iter().flat_map(|code| &code.grants);
            let chosen = all.filter(|grant| (grant.standing == Standing::Withheld) == is_withheld);
            chosen.map(|grant| grant.capability.as_str()).collect::<BTreeSet<_>>()
        };
        let unasked = self.code.iter().filter(|code| code.auto_approval).map(|code| code.path.as_str());
        let lists = [
            ("granted", grants(false)),
            ("withheld", grants(true)),
            ("automatic approval of", unasked.collect()),
            ("MCP servers", self.servers.iter().map(|server| server.path.as_str()).collect()),
        ];
        let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
        let words = lists.map(|(name, items)| format!("{name} {}", Vec::from_iter(items).join(", ")));
        words.reduce(|all, next| format!("{all}; {next}")).unwrap_or_else(|| "no grants".into())
    }
}

impl Operation {
    /// The entry for its refusal, if the policy or a signature is the cause.
    pub fn audit_refusal(&self, error: &Error) -> Option<AuditEntry> {
        error.is_barred().then(|| entry(self.action, &self.package, &self.core).denied(error))
    }
}

impl Lock {
    /// The entries for a change of the operator's libraries from these to `after`.
    pub fn audit_entries(&self, after: &Self) -> Vec<AuditEntry> {
        let entry = |action: &str, pin: &Pin| {
            AuditEntry::by_operator(action, format!("{} {}", pin.name, pin.version))
                .with_detail(format!("sha256 {}", pin.sha256))
        };
        let removed = self.without(after).into_iter().map(|pin| entry("library.remove", pin));
        removed.chain(after.without(self).into_iter().map(|pin| entry("library.install", pin))).collect()
    }
}
