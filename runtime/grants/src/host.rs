//! The host that scopes `network.fetch` or `secret.use`.

use std::fmt;

use url::{Host, Url};

/// `text` as a URL, if it is an `http` or `https` one.
pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// `HOST`, `HOST:PORT` or `*.DOMAIN`, in the form that URL parsing gives, so that no spelling of a host differs from another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPattern {
    host: Host,
    subdomains: bool,
    port: Option<u16>,
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<HostPattern, String> {
        if text.contains('/') {
            return Err("give the host alone, without a scheme or a path, as in `api.example.com`".into());
        }
        let (subdomains, text) = text.strip_prefix("*.").map_or((false, text), |domain| (true, domain));
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, _)) if name.contains(':') && !name.starts_with('[') => {
                return Err("put an IPv6 address in brackets, as in `[::1]:8080`".into());
            }
            Some((name, port)) => (name, Some(port.parse().map_err(|_| format!("`{port}` is not a port"))?)),
            None => (text, None),
        };
        let host =
            Host::parse(name).map(without_final_dot).map_err(|error| format!("`{name}` is not a host: {error}"))?;
        match &host {
            Host::Domain(domain) if domain.contains('*') || domain.split('.').any(str::is_empty) => {
                Err(format!("`{name}` is not a host; the only wildcard is a leading `*.`, as in `*.example.com`"))
            }
            Host::Ipv4(_) | Host::Ipv6(_) if subdomains => Err("an address has no subdomains".into()),
            _ => Ok(HostPattern { host, subdomains, port }),
        }
    }

    /// The narrowest pattern that covers `url`: its host and its port.
    pub fn of(url: &Url) -> Option<HostPattern> {
        let host = without_final_dot(url.host()?.to_owned());
        Some(HostPattern { host, subdomains: false, port: url.port_or_known_default() })
    }

    /// The same host on any port.
    pub fn any_port(self) -> HostPattern {
        HostPattern { port: None, ..self }
    }

    /// The host, or for `*.DOMAIN` the domain.
    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    pub fn matches(&self, url: &Url) -> bool {
        HostPattern::of(url).is_some_and(|exact| self.covers(&exact))
    }

    /// A pattern without a port covers every port. `*.DOMAIN` covers the names below the domain, not the domain itself.
    pub fn covers(&self, other: &HostPattern) -> bool {
        let same = self.host == other.host && self.subdomains == other.subdomains;
        let below = match (&self.host, &other.host) {
            (Host::Domain(domain), Host::Domain(name)) if self.subdomains => {
                name.strip_suffix(domain).is_some_and(|start| start.ends_with('.'))
            }
            _ => false,
        };
        (same || below) && (self.port.is_none() || self.port == other.port)
    }
}

fn without_final_dot(host: Host) -> Host {
    match host {
        Host::Domain(name) => Host::Domain(name.strip_suffix('.').unwrap_or(&name).to_owned()),
        address => address,
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.subdomains { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
