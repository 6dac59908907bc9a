//! `ctx.capability`, and the wording of what a guest found missing.

use demiurge_grants::{Capability, CapabilityError, Grants, HostPattern, Name, Target};
use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::capability;
use demiurge_sandbox::wit::types::RefusalKind;
use url::Url;

use super::http;
use crate::guest::{AuditEvent, Auditor, Guest, brief, holds};
use crate::script::{Script, double};
use crate::view::{Row, View, row};

pub(super) fn rows<H: Send + Sync + 'static + ?Sized>() -> Vec<Row> {
    vec![row!(H, capability)]
}

impl<H: Send + Sync + 'static + ?Sized> capability::Host for View<'_, H> {
    async fn can(&mut self, text: String) -> wasmtime::Result<bool> {
        Ok(can(&self.guest, &text))
    }

    async fn require(&mut self, text: String) -> Answer<()> {
        match asked(&self.guest, &text) {
            _ if can(&self.guest, &text) => Ok(()),
            Ok((capability, _)) => Err(self.guest.lacks(capability, "")),
            Err(error) => Err(self.guest.deny(None, &text, error.to_string())),
        }
    }

    async fn require_target(&mut self, name: String, target: Option<String>) -> Answer<()> {
        let guest = &self.guest;
        let name = Name::parse(&name).ok_or_else(|| RefusalKind::Invalid.because("no such capability"))?;
        if holds(&guest.component, name) {
            return Ok(());
        }
        Err(match (name, target.as_deref()) {
            (Name::NetworkFetch, Some(address)) => {
                let url =
                    Url::parse(address).map_err(|error| RefusalKind::Invalid.because(format!("not a URL: {error}")))?;
                let host = HostPattern::of(&url).map(|host| if url.port().is_some() { host } else { host.any_port() });
                guest.lacks(host.map_or(Capability::bare(name), Capability::fetch), &http::without_query(address))
            }
            (_, Some(target)) => guest.lacks(Capability::named(name, brief(target)), target),
            (_, None) => guest.lacks(Capability::bare(name), name.as_str()),
        })
    }

    async fn missed_variable(&mut self, name: String, required: bool) -> wasmtime::Result<String> {
        Ok(missed_variable(&self.guest, &name, required))
    }
}

/// What `text` asks for, and whether it is held.
fn asked(guest: &Guest, text: &str) -> Result<(Capability, bool), CapabilityError> {
    if let Some(name) = Name::parse(brief(text)) {
        return Ok((Capability::bare(name), holds(&guest.component, name)));
    }
    let capability: Capability = brief(text).parse()?;
    let by_bare_grant =
        matches!(capability.target(), Target::Host(host) if http::may_reach(guest, &format!("https://{host}/")));
    let held = by_bare_grant || guest.component.grants().allows(&capability);
    Ok((capability, held))
}

fn can(guest: &Guest, text: &str) -> bool {
    let Ok((capability, true)) = asked(guest, text) else { return false };
    if guest.component.grants().holds(capability.name()) {
        guest.used(capability, "");
    }
    true
}

/// The guest is told the same whether or not the host has the variable. An optional lookup, such as `os.getenv`, is
/// reported to the operator only if the host has it.
fn missed_variable(guest: &Guest, name: &str, required: bool) -> String {
    let (name, grants) = (brief(name), guest.component.grants());
    let bind = Capability::named(Name::SecretBind, name);
    let is_for_it =
        |one: &&Capability| **one == bind || matches!(one.target(), Target::Secret { name: held, .. } if held == name);
    if let Some(grant) = grants.iter().find(is_for_it) {
        if let Some(ban) = grants.ban_on_part_of(grant) {
            return guest.lacks(ban.capability.clone(), name).message;
        }
        return format!("{name} is granted, but has no value. Set it with `demiurge secret set {name}`");
    }
    let host = grants.iter().find_map(|grant| if let Target::Host(host) = grant.target() { Some(host) } else { None });
    let needed = host.map_or(bind, |host| Capability::secret_use(name, host.clone()));
    if required || (!name.contains('/') && guest.services.secrets.get(name).is_ok_and(|value| value.is_some())) {
        guest.lacks(needed.clone(), name);
    }
    guest.component.denial(needed).to_string()
}

pub(super) fn missed_library(guest: &Guest, name: &str) -> Answer<()> {
    let hidden = guest.prepared.hidden.iter().find(|entry| entry.strip_suffix(".py").unwrap_or(entry) == name);
    // No grant shows a package another's library, so to a package it is simply not there.
    match hidden.filter(|_| !guest.component.is_packaged()) {
        Some(entry) => Err(guest.lacks(Capability::named(Name::LibUse, entry), entry)),
        None => Ok(()),
    }
}

double! {
    given {}
    noted {
        denials: Vec<String>,
        /// Each tool, child, address or model that was asked for and has no scripted answer.
        unscripted: Vec<String>,
        /// The narrowest capabilities that allow what was done.
        used: Grants,
        /// What it asked `ctx.capability` about, and held.
        checked: Grants,
    }
}

impl Auditor for Script {
    fn audit(&self, event: AuditEvent) {
        let noted = &mut self.noted.lock().capability;
        match event.denial {
            Some(denial) => noted.denials.push(denial),
            None if event.target.is_empty() => noted.checked.extend(event.capability),
            None => noted.used.extend(event.capability),
        }
    }
}
