//! `confinement`: what native programs may reach.

use std::net::IpAddr;
use std::path::PathBuf;

use demiurge_grants::{AddressClass, HostPattern, classify};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use url::Host;

use crate::yaml::{Document, MOST_FAULTS};
use crate::{Fault, home};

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
}

impl Confinement {
    /// The only hosts that programs reach, if they are held to a list.
    pub fn hosts(&self) -> Option<Vec<HostPattern>> {
        let listed = self.network.as_ref()?.iter().filter(|_| !self.deny_tcp);
        Some(listed.filter_map(|host| reachable(host).ok()).collect())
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
fn even_if_blank<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Vec<String>>, D::Error> {
    Vec::deserialize(reader).map(Some)
}

fn reachable(written: &str) -> Result<HostPattern, String> {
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
