//! Which hosts a caller may ask for, and which addresses their names may then lead to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use demiurge_grants::{Capability, Grants, HostPattern, Name};
use demiurge_surface::Policy;
use reqwest::dns::{Addrs, Resolve, Resolving};
use url::{Host, Url};

use crate::{AddressClass, Denied, classify};

pub(crate) const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// What a caller may reach. Link-local addresses are out of reach for all.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    /// What its `network.fetch` grants open, as far as the machine's policy lets them.
    Granted(&'a Grants),
    /// What a bare `network.fetch` opens.
    Public,
    /// Loopback and private addresses too, by any name. For a setting with which the operator allows just that.
    Private,
}

/// The addresses that a request may connect to. Each reach has its own pool of connections, so a connection is reused
/// only by requests that could have opened it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Public,
    Private,
}

/// Decides on the URL alone. An address in it is checked here, and a name's addresses by [`Reach::lookup`].
pub(crate) fn admit(
    url: &Url,
    target: &HostPattern,
    access: Access,
    private_hosts: &[HostPattern],
) -> Result<Reach, Denied> {
    if let Access::Granted(grants) = access {
        // The policy is asked here as well, since grants may have been made without it or before it changed.
        let (needed, policy) = (Capability::fetch(target.clone()), Policy::current());
        if let Some(ban) = policy.ban_on(&needed).or_else(|| grants.ban_on(&needed)) {
            return Err(Denied::Banned(ban.denial(needed).into()));
        }
    }
    let names = |host: &HostPattern| match access {
        Access::Granted(grants) => grants.allows(&Capability::fetch(host.clone())),
        Access::Public => false,
        Access::Private => true,
    };
    let public = match access {
        Access::Granted(grants) => names(target) || grants.allows(&Capability::bare(Name::NetworkFetch)),
        Access::Public | Access::Private => true,
    };
    let listed = matches!(access, Access::Private) || private_hosts.iter().any(|host| host.covers(target));
    let reach = match address_of(target.host()).map(|address| (address, classify(address))) {
        Some((address, AddressClass::Forbidden)) => return Err(Denied::ForbiddenAddress { address }),
        Some((_, AddressClass::Public)) => public.then_some(Reach::Public),
        Some((address, _)) => {
            let alias = target.port().and_then(|port| HostPattern::parse(&format!("localhost:{port}")).ok());
            let by_alias = LOCALHOST.contains(&address) && alias.is_some_and(|alias| names(&alias));
            (names(target) || by_alias).then_some(Reach::Private)
        }
        None if listed => public.then_some(Reach::Private),
        None if is_loopback(target) => names(target).then_some(Reach::Private),
        None => public.then_some(Reach::Public),
    };
    reach.ok_or_else(|| Denied::Missing(Capability::fetch(as_written(url, target))))
}

/// The host as a grant would name it: with a port only if the URL has one.
pub(crate) fn as_written(url: &Url, target: &HostPattern) -> HostPattern {
    if url.port().is_some() { target.clone() } else { target.clone().any_port() }
}

/// Whether the host is this machine whatever DNS says.
pub(crate) fn is_loopback(target: &HostPattern) -> bool {
    match target.host() {
        Host::Domain(name) => name == "localhost",
        address => address_of(address).is_some_and(|address| classify(address) == AddressClass::Loopback),
    }
}

pub(crate) fn address_of(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some((*address).into()),
        Host::Ipv6(address) => Some((*address).into()),
    }
}

impl Reach {
    /// Resolves a name, and checks every address of it.
    pub(crate) async fn lookup(self, name: &str) -> std::io::Result<Result<Vec<IpAddr>, Denied>> {
        let host = name.strip_suffix('.').unwrap_or(name);
        let addresses: Vec<IpAddr> = match host {
            "localhost" => LOCALHOST.into(),
            _ => tokio::net::lookup_host((name, 0)).await?.map(|socket| socket.ip()).collect(),
        };
        Ok(self.check(host, &addresses).map(|()| addresses))
    }

    fn check(self, host: &str, addresses: &[IpAddr]) -> Result<(), Denied> {
        let find =
            |unfit: fn(AddressClass) -> bool| addresses.iter().copied().find(|&address| unfit(classify(address)));
        if let Some(address) = find(|class| class == AddressClass::Forbidden) {
            return Err(Denied::ForbiddenAddress { address });
        }
        match find(|class| class != AddressClass::Public) {
            Some(address) if self == Reach::Public => Err(Denied::PrivateAddress { host: host.into(), address }),
            _ => Ok(()),
        }
    }
}

/// The client connects to just what its resolver returns, so no second lookup can give another answer.
impl Resolve for Reach {
    fn resolve(&self, name: reqwest::dns::Name) -> Resolving {
        let reach = *self;
        Box::pin(async move {
            let addresses = reach.lookup(name.as_str()).await??;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests;
