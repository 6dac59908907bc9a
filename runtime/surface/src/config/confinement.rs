//! `confinement`: what native programs may reach.

use std::net::IpAddr;
use std::path::PathBuf;

use demiurge_grants::{AddressClass, Capability, Grants, HostPattern, Name, classify};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use url::Host;

use crate::yaml::{Document, MOST_FAULTS};
use crate::{Fault, Policy, home};

/// What the `terminal` tool and stdio MCP servers may reach, beyond the system's folders and the workspace.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Confinement {
    /// More folders that they may read and run programs from. Each is absolute, or starts with `~`.
    pub read: Vec<PathBuf>,
    /// More folders that they may also write.
    pub write: Vec<PathBuf>,
    /// The only hosts that they reach, each as `HOST`, `HOST:PORT` or `*.DOMAIN`. Without it they reach any.
    #[serde(deserialize_with = "even_if_blank")]
    pub network: Option<Vec<String>>,
    /// Stops them from making or accepting TCP connections.
    pub deny_tcp: bool,
    /// What they reach without `network`, if the policy closes any host.
    #[serde(skip)]
    left_by_policy: Option<Grants>,
}

impl Confinement {
    /// Without the folders that `policy` keeps closed, and behind a proxy if it closes any host.
    #[must_use]
    pub fn under(&self, policy: &Policy) -> Self {
        let open = |folders: &[PathBuf], writing| {
            Vec::from_iter(folders.iter().filter(|folder| policy.check_folder(folder, writing).is_ok()).cloned())
        };
        let left = || match policy.hosts() {
            Some(hosts) => hosts.into_iter().map(Capability::fetch).collect(),
            None => Grants::from_iter([Capability::bare(Name::NetworkFetch)]),
        };
        let left_by_policy = policy.bans().any(|ban| ban.capability.name() == Name::NetworkFetch).then(left);
        Self { read: open(&self.read, false), write: open(&self.write, true), left_by_policy, ..self.clone() }
    }

    /// Whether programs have no network but a proxy.
    pub fn limits_hosts(&self) -> bool {
        self.network.is_some() || self.left_by_policy.is_some()
    }

    /// What that proxy lets them reach, before any rule or the policy denies a host.
    pub fn reach(&self) -> Option<Grants> {
        let listed = |hosts: &Vec<String>| {
            Grants::from_iter(hosts.iter().filter_map(|host| reachable(host).ok()).map(Capability::fetch))
        };
        let grants = self.network.as_ref().map(listed).or_else(|| self.left_by_policy.clone())?;
        Some(if self.deny_tcp { Grants::default() } else { grants })
    }

    pub(super) fn settle(&mut self, document: &Document, faults: &mut Vec<Fault>) {
        for (list, folders) in [("read", &mut self.read), ("write", &mut self.write)] {
            for folder in folders {
                let written = folder.display().to_string();
                *folder = home::expand_tilde(folder);
                if !folder.is_absolute() {
                    let fault =
                        document.fault(&["confinement", list, &written], format!("`{written}` is a relative path"));
                    faults.push(fault.hint("start it with `/` or `~/`"));
                }
            }
        }
        let unusable = self.network.iter().flatten().filter_map(|host| {
            let message = format!("`{host}` can match no host: {}", reachable(host).err()?);
            Some(document.fault(&["confinement", "network", host], message))
        });
        faults.extend(unusable.take(MOST_FAULTS));
    }
}

/// Commenting out the last host of the list must not open the whole network.
pub(crate) fn even_if_blank<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Vec<String>>, D::Error> {
    Vec::deserialize(reader).map(Some)
}

pub(crate) fn reachable(written: &str) -> Result<HostPattern, String> {
    let pattern = HostPattern::parse(written.trim())?;
    let is_forbidden = |address: IpAddr| classify(address) == AddressClass::Forbidden;
    let is_odd = |letter: char| !letter.is_ascii_alphanumeric() && !"-._".contains(letter);
    let cause = match pattern.host() {
        _ if written.trim().parse::<u16>().is_ok() => "a port needs its host, as in `localhost:8080`",
        _ if pattern.port() == Some(0) => "no server has the port 0",
        Host::Domain(name) if name.contains(is_odd) => {
            "a name holds only letters, digits, `-` and `.`; list each host apart"
        }
        Host::Ipv4(address) if is_forbidden((*address).into()) => FORBIDDEN,
        Host::Ipv6(address) if is_forbidden((*address).into()) => FORBIDDEN,
        _ => return Ok(pattern),
    };
    Err(cause.into())
}

const FORBIDDEN: &str = "a link-local or reserved address is never reachable";
