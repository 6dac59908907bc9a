//! Posting a webhook's reply to an address, under the egress policy: a sender may have chosen it.

use std::net::IpAddr;
use std::time::Duration;

use demiurge_egress::{Access, AddressClass, Egress, Request, classify};
use serde_json::Value;
use url::Host;

use super::setup::{Setup, base_url};
use crate::api;
use crate::channel::ChannelError;

const TIMEOUT: Duration = Duration::from_secs(30);
/// It stays in memory for as long as its message waits.
const LONGEST_URL: usize = 8192;

pub struct Callbacks {
    egress: Egress,
    allows_private: bool,
}

impl Callbacks {
    pub(super) fn new(setup: &Setup, allows_private: bool) -> Self {
        Self { egress: setup.egress.clone(), allows_private }
    }

    /// Refuses early what is plain from the address alone. What a name resolves to is checked at each post.
    pub fn check(&self, written: &str) -> Result<(), String> {
        if written.len() > LONGEST_URL {
            return Err(format!("it is limited to {LONGEST_URL} bytes"));
        }
        let url = base_url("it", written).map_err(|_| "it must start with https:// or http://")?;
        let class = match url.host() {
            Some(Host::Ipv4(address)) => classify(IpAddr::V4(address)),
            Some(Host::Ipv6(address)) => classify(IpAddr::V6(address)),
            Some(Host::Domain("localhost")) => AddressClass::Loopback,
            _ => AddressClass::Public,
        };
        match class {
            AddressClass::Forbidden => Err("a link-local or reserved address is never reachable".into()),
            AddressClass::Loopback | AddressClass::Private if !self.allows_private => {
                Err("a private address needs `allow_private_callback_urls: true`".into())
            }
            _ => Ok(()),
        }
    }

    pub async fn post(&self, url: &str, id: &str, payload: &Value) -> Result<(), ChannelError> {
        self.check(url).map_err(ChannelError::Refused)?;
        let request = Request {
            headers: vec![("Content-Type".into(), "application/json".into()), ("Idempotency-Key".into(), id.into())],
            body: payload.to_string().into(),
            timeout: TIMEOUT,
            // Most redirects would turn the post into a GET, and the reply would seem delivered.
            follow_redirects: false,
            ..Request::new("POST", url)
        };
        let access = if self.allows_private { Access::Private } else { Access::Public };
        let mut response = self.egress.open(request, access).await?;
        // Reading a short body to its end lets the connection be used again.
        _ = tokio::time::timeout(Duration::from_secs(1), async { (response.chunk().await, response.chunk().await) })
            .await;
        match response.status() {
            status if status.is_success() => Ok(()),
            status => Err(api::refusal(status, response.headers(), &[])),
        }
    }
}
