//! How the audit hears of a change of the policy. That is a file which any editor changes, so the entry is made by the
//! first process that acts on the home afterwards.

use std::sync::Arc;

use demiurge_surface::{Faults, Policy};

use super::{AuditEntry, Verdict};
use crate::{Result, Store, Table};

/// The policy that the audit last heard of, in the words of its entry.
const AUDITED: Table<String> = Table::new("policy");
const NO_POLICY: &str = "there is no policy";

impl Store {
    /// Adds `policy.change` to the audit, unless that last heard of this very policy. It then returns false.
    pub fn audit_policy(&self, loaded: &std::result::Result<Arc<Policy>, Faults>) -> Result<bool> {
        let (files, state, verdict): (Vec<String>, String, _) = match loaded {
            Ok(policy) => {
                let layers = policy.layers().iter();
                let hashes =
                    layers.clone().map(|layer| format!("{} has the hash {}", layer.file.display(), layer.digest));
                let state = hashes.reduce(|all, next| format!("{all}; {next}")).unwrap_or_else(|| NO_POLICY.into());
                (layers.map(|layer| layer.file.display().to_string()).collect(), state, Verdict::Allowed)
            }
            Err(faults) => {
                let file = faults.0.first().map(|fault| fault.path.display().to_string());
                (Vec::from_iter(file), faults.to_string(), Verdict::Denied)
            }
        };
        if is_known(self.read(|view| view.get(AUDITED, "last"))?, &state) {
            return Ok(false);
        }
        self.write_blocking(move |tx| {
            // Another process may have noticed it meanwhile.
            if !is_known(tx.get(AUDITED, "last")?, &state) {
                tx.put(AUDITED, "last", &state)?;
                let entry = AuditEntry { verdict, ..AuditEntry::by_operator("policy.change", files.join(", ")) };
                tx.audit(entry.with_detail(state))?;
            }
            Ok(true)
        })
    }
}

fn is_known(audited: Option<String>, state: &str) -> bool {
    audited.as_deref().unwrap_or(NO_POLICY) == state
}
