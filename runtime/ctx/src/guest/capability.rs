//! `ctx.capability`, and the wording of what a guest found missing.

use demiurge_grants::{Capability, HostPattern, Name, Target};
use demiurge_sandbox::wit::types::RefusalKind;
use demiurge_sandbox::{Answer, Interface};
use url::Url;

use super::{Guest, brief, http};
use crate::interfaces;

/// What `text` asks for, and whether it is held.
fn asked(guest: &Guest, text: &str) -> Result<(Capability, bool), String> {
    if let Some(name) = Name::parse(brief(text)) {
        return Ok((Capability::bare(name), interfaces::holds(&guest.component, name)));
    }
    let capability: Capability = brief(text).parse().map_err(|error| format!("{error}"))?;
    let by_bare_grant =
        matches!(capability.target(), Target::Host(host) if http::may_reach(guest, &format!("https://{host}/")));
    let held = by_bare_grant || guest.component.grants().allows(&capability);
    Ok((capability, held))
}

pub(super) fn can(guest: &Guest, text: &str) -> bool {
    let Ok((capability, true)) = asked(guest, text) else { return false };
    if guest.component.grants().holds(capability.name()) {
        guest.used(capability, "");
    }
    true
}

pub(super) fn require(guest: &Guest, text: &str) -> Answer<()> {
    match asked(guest, text) {
        _ if can(guest, text) => Ok(()),
        Ok((capability, _)) => Err(guest.lacks(capability, "")),
        Err(message) => Err(guest.deny(None, text, message)),
    }
}

pub(super) fn require_target(guest: &Guest, name: &str, target: Option<&str>) -> Answer<()> {
    let name = Name::parse(name).ok_or_else(|| RefusalKind::Invalid.because("no such capability"))?;
    if interfaces::holds(&guest.component, name) {
        return Ok(());
    }
    Err(match (name, target) {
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

/// The guest is told the same whether or not the host has the variable. A look that can do without it is worth
/// reporting only if the host has it.
pub(super) fn missed_variable(guest: &Guest, name: &str, required: bool) -> String {
    let (name, grants) = (brief(name), guest.component.grants());
    let bind = Capability::named(Name::SecretBind, name);
    if grants.allows(&bind)
        || grants.iter().any(|one| matches!(one.target(), Target::Secret { name: held, .. } if held == name))
    {
        return format!("{name} is granted, but has no value. Set it with `demiurge secret set {name}`");
    }
    let host = grants.iter().find_map(|grant| if let Target::Host(host) = grant.target() { Some(host) } else { None });
    let needed = host.map_or(bind, |host| Capability::secret_use(name, host.clone()));
    if required || (!name.contains('/') && guest.runner.secrets.get(name).is_ok_and(|value| value.is_some())) {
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

pub(super) fn called_absent(guest: &Guest, interface: Interface) -> String {
    let target = format!("demiurge:ctx/{}", interface.name());
    let needed = interfaces::guard(interface).filter(|_| interfaces::suits(interface, guest.role));
    let refusal = match needed {
        Some(name) => guest.lacks(Capability::bare(name), &target),
        None => guest.deny(None, &target, format!("{target} is not available in this phase or lane")),
    };
    refusal.message
}
