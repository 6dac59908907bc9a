//! `/trust`: whether the workspace's instructions and skills count as the operator's own words.

use demiurge_store::AuditEntry;

use super::{Invocation, Outcome, inline};
use crate::error::Error;

pub(super) async fn trust(call: Invocation<'_>) -> Outcome {
    let (store, folder) = (call.runtime.store(), demiurge_surface::real_path(&call.workspace()?));
    let shown = inline(&folder.to_string_lossy(), 500);
    let is_wanted = match call.args.to_ascii_lowercase().as_str() {
        "add" => true,
        "remove" => false,
        "" => {
            let project = call.project()?.project;
            let parts = if project.is_empty() { "no instructions or skills".to_owned() } else { project.in_words() };
            let state = match store.read(|view| view.trusted_folder(&folder))? {
                Some(_) => "It is trusted; `/trust remove` takes that back.",
                None => "It is not trusted, so what it gives marks a session as untrusted. `/trust add` trusts it.",
            };
            return Ok(format!("{shown} gives the model {parts}. {state}").into());
        }
        _ => return Err(Error::Refused("write `/trust`, `/trust add` or `/trust remove`".into())),
    };
    let entry = AuditEntry {
        session: Some(call.at.session.clone()),
        sender: call.at.sender.key(),
        ..AuditEntry::of_trust(&folder, is_wanted)
    };
    let entry = entry.of_core(&call.at.core.id);
    let has_changed = store.write(move |tx| tx.set_trust(&folder, is_wanted, entry)).await?;
    Ok(match (is_wanted, has_changed) {
        (true, _) => {
            format!("{shown} is now trusted. A session keeps the marks that it has; `/new` starts a clean one.")
        }
        (false, true) => format!("{shown} is no longer trusted."),
        (false, false) => format!("{shown} was not trusted."),
    }
    .into())
}
