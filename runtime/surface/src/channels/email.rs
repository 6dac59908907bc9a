//! `channels.email`.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ChannelRules, Credential, listed_if_set};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EmailSettings {
    pub enabled: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Addresses that may approve tools and run administrative commands.
    pub operators: Vec<String>,
    pub smtp_host: Option<String>,
    /// Port 465 speaks TLS from the start.
    pub smtp_port: u16,
    /// May be turned off only for a server on this machine, or on port 465.
    pub smtp_starttls: bool,
    pub smtp_username_env: Option<String>,
    pub smtp_password_env: Option<String>,
    pub smtp_username: Option<Credential>,
    pub smtp_password: Option<Credential>,
    pub imap_host: Option<String>,
    pub imap_port: u16,
    /// May be turned off only for a server on this machine.
    pub imap_tls: bool,
    pub imap_username_env: Option<String>,
    pub imap_password_env: Option<String>,
    pub imap_username: Option<Credential>,
    pub imap_password: Option<Credential>,
    pub mailbox: String,
    /// The SMTP user name when absent.
    pub from_address: Option<String>,
    pub allowed_senders: Vec<String>,
    pub allowed_recipients: Vec<String>,
    /// The name with which your mail server opens its `Authentication-Results` header, or `*.DOMAIN`.
    pub authserv_id: Option<String>,
    /// Believe `From` with no proof. Anyone can forge it.
    pub trust_from_headers: bool,
    /// Seconds between looks at the mailbox.
    pub poll_interval: u32,
}

impl Default for EmailSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            kind: None,
            operators: Vec::new(),
            smtp_host: None,
            smtp_port: 587,
            smtp_starttls: true,
            smtp_username_env: Some("DEMIURGE_SMTP_USERNAME".into()),
            smtp_password_env: Some("DEMIURGE_SMTP_PASSWORD".into()),
            smtp_username: None,
            smtp_password: None,
            imap_host: None,
            imap_port: 993,
            imap_tls: true,
            imap_username_env: Some("DEMIURGE_IMAP_USERNAME".into()),
            imap_password_env: Some("DEMIURGE_IMAP_PASSWORD".into()),
            imap_username: None,
            imap_password: None,
            mailbox: "INBOX".into(),
            from_address: None,
            allowed_senders: Vec::new(),
            allowed_recipients: Vec::new(),
            authserv_id: None,
            trust_from_headers: false,
            poll_interval: 30,
        }
    }
}

impl EmailSettings {
    /// The SMTP port that speaks TLS from the start.
    pub const IMPLICIT_TLS_PORT: u16 = 465;
}

fn is_remote(host: &str) -> bool {
    let host = host.trim();
    !host.eq_ignore_ascii_case("localhost") && !host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn is_server_name(authserv_id: &str) -> bool {
    let name = authserv_id.trim();
    let name = name.strip_prefix("*.").unwrap_or(name);
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || "=;*()\"".contains(c))
}

/// The address in `Name <a@b>` or `a@b`, in the form in which addresses are compared.
pub fn mail_address(written: &str) -> String {
    let bare = written.rsplit_once('<').and_then(|(_, rest)| rest.split_once('>')).map_or(written, |(inner, _)| inner);
    bare.trim().to_lowercase()
}

fn addresses(list: &[String]) -> Vec<String> {
    list.iter().map(|entry| mail_address(entry)).collect()
}

impl ChannelRules for EmailSettings {
    fn enabled(&self) -> bool {
        self.enabled
    }

    fn named_senders(&self) -> Vec<String> {
        addresses(&self.allowed_senders)
    }

    fn named_operators(&self) -> Vec<String> {
        addresses(&self.operators)
    }

    fn empty_allow_lists(&self) -> Option<&'static str> {
        self.allowed_senders.is_empty().then_some("`allowed_senders`")
    }

    fn check_target(&self, target: &str) -> Result<(), String> {
        let address = mail_address(target);
        if !address.contains('@') {
            return Err(format!("the target `{target}` is not an email address, so it cannot be a recipient"));
        }
        listed_if_set(&address, &addresses(&self.allowed_recipients), "allowed_recipients")
    }

    fn missing(&self) -> Vec<String> {
        let unproven = !self.allowed_senders.is_empty() && self.authserv_id.is_none() && !self.trust_from_headers;
        let smtp_tls = self.smtp_starttls || self.smtp_port == Self::IMPLICIT_TLS_PORT;
        [
            (self.smtp_host.is_none(), "`smtp_host` is missing"),
            (self.imap_host.is_none(), "`imap_host` is missing"),
            (
                !self.imap_tls && self.imap_host.as_deref().is_some_and(is_remote),
                "`imap_tls: false` would send the password in the clear, so it is only for this machine",
            ),
            (
                !smtp_tls && self.smtp_host.as_deref().is_some_and(is_remote),
                "`smtp_starttls: false` would send the password in the clear, so it is only for this machine; \
                 for TLS from the start, set `smtp_port: 465`",
            ),
            (
                !self.authserv_id.as_deref().is_none_or(is_server_name),
                "`authserv_id` must be a server's name alone, such as `mx.example.org`; a header that opens with a \
                 verdict such as `spf=pass`, as Exchange's does, names no server, so give the agent a mailbox elsewhere",
            ),
            (
                unproven,
                "anyone can forge `From`, so `allowed_senders` needs `authserv_id` or `trust_from_headers: true`",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, cause)| applies.then_some(cause.to_owned()))
        .collect()
    }
}
