//! `config.yaml`: the host's own settings, which no core or package can change.

mod confinement;
mod limits;
mod machine;
mod providers;
mod repositories;

use std::path::{Path, PathBuf};

use demiurge_grants::HostPattern;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use confinement::Confinement;
pub(crate) use confinement::{even_if_blank, reachable};
pub use limits::{Limits, Retention};
pub use providers::{
    ApiMode, BUILTIN_PROVIDERS, BuiltinProvider, CustomProvider, Embeddings, Price, Providers, is_reserved_provider,
};
pub use repositories::{Packages, Repository, RepositoryKind};

use crate::units::trimmed;
use crate::yaml::{Document, MOST_FAULTS};
use crate::{Fault, Faults, Policy, home, zone};

/// The host's settings.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub runtime: RuntimeConfig,
    pub channel: ChannelConfig,
    pub ui: UiConfig,
    pub debug: DebugConfig,
    pub providers: Providers,
    pub packages: Packages,
    pub dependencies: DependenciesConfig,
    pub network: Network,
    pub confinement: Confinement,
    pub limits: Limits,
    pub retention: Retention,
}

impl Config {
    /// Reads the file at `path`. Without one, every setting has its default.
    pub fn load(path: &Path) -> Result<Self, Faults> {
        if path.exists() { Self::from_document(&Document::read(path)?) } else { Ok(Self::default()) }
    }

    /// Parses and checks `text`, such as an edit that is about to be written to `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Faults> {
        Self::from_document(&Document::parse(path, text)?)
    }

    /// With its limits under the policy's ceilings.
    #[must_use]
    pub fn under(mut self, policy: &Policy) -> Self {
        for layer in policy.layers() {
            layer.limits.lower(&mut self.limits);
        }
        self
    }

    fn from_document(document: &Document) -> Result<Self, Faults> {
        let mut faults = Vec::new();
        let Some(mut config) = document.salvage::<Self>(&mut faults) else { return Err(Faults(faults)) };
        config.runtime.settle(document, &mut faults);
        config.providers.settle(document, &mut faults);
        config.packages.settle(document, &mut faults);
        config.confinement.settle(document, &mut faults);
        config.network.settle(document, &mut faults);
        if faults.is_empty() { Ok(config) } else { Err(Faults::in_order(faults)) }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuntimeConfig {
    /// The core that a command uses without `--core`.
    pub default_core: String,
    /// An IANA time zone, such as `Asia/Shanghai`. Without it, the system's is used.
    #[serde(deserialize_with = "trimmed")]
    pub timezone: Option<String>,
}

impl Default for RuntimeConfig {
    fn default() -> Self {
        Self { default_core: "assistant".into(), timezone: None }
    }
}

impl RuntimeConfig {
    fn settle(&mut self, document: &Document, faults: &mut Vec<Fault>) {
        self.default_core = self.default_core.trim().to_owned();
        if self.default_core.is_empty() {
            faults.push(document.fault(&["runtime", "default_core"], "`default_core` is empty"));
        }
        if let Some(Err(unknown)) = self.timezone.as_deref().map(zone::named) {
            faults.push(document.fault(&["runtime", "timezone"], unknown.to_string()));
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelConfig {
    pub busy_mode: BusyMode,
}

/// What a message does that arrives while its conversation is in a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BusyMode {
    /// It cancels that turn.
    #[default]
    Interrupt,
    /// It waits for that turn.
    Queue,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UiConfig {
    /// Whether chat shows the reply as a draft while it arrives. Turn it off if output slots redact.
    pub stream: bool,
    pub user_message_align: Align,
    pub demiurge_theme_color: Color,
    pub user_theme_color: Color,
}

impl Default for UiConfig {
    fn default() -> Self {
        Self {
            stream: true,
            user_message_align: Align::Left,
            demiurge_theme_color: Color(0xff, 0x9a, 0xfc),
            user_theme_color: Color(0x9c, 0xc9, 0xff),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Align {
    Left,
    Right,
}

/// Red, green and blue, written as three or six hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Color(pub u8, pub u8, pub u8);

impl TryFrom<String> for Color {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let digits = text.trim().trim_start_matches('#').chars().map(|c| c.to_digit(16).map(|digit| digit as u8));
        match digits.collect::<Option<Vec<u8>>>().as_deref() {
            Some(&[r, g, b]) => Ok(Self(r * 17, g * 17, b * 17)),
            Some(&[r, rr, g, gg, b, bb]) => Ok(Self(r * 16 + rr, g * 16 + gg, b * 16 + bb)),
            _ => Err("expected a colour of 3 or 6 hexadecimal digits, such as `9cc9ff`"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DebugConfig {
    /// Shows the system message of each request to the model.
    pub show_system_prompt: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Host names that may resolve to a loopback or private address.
    pub private_hosts: Vec<String>,
    /// A PEM file of certificate authorities to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The proxy for outgoing requests.
    #[serde(deserialize_with = "trimmed")]
    pub proxy: Option<String>,
    /// Hosts that are reached without the proxy.
    pub no_proxy: Vec<String>,
}

impl Network {
    fn settle(&mut self, document: &Document, faults: &mut Vec<Fault>) {
        let folder = document.path().parent().unwrap_or(Path::new(""));
        self.ca_file = self.ca_file.take().map(|file| folder.join(home::expand_tilde(&file)));
        let malformed = self.private_hosts.iter().filter_map(|host| {
            let cause = HostPattern::parse(host.trim()).err()?;
            Some(document.fault(&["network", "private_hosts", host], format!("`{host}` is not a host: {cause}")))
        });
        faults.extend(malformed.take(MOST_FAULTS));
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DependenciesConfig {
    /// The Python package index that `demiurge deps` installs from.
    #[serde(deserialize_with = "trimmed")]
    pub index_url: Option<String>,
    /// Libraries, or modules of them, that each call imports for itself and no snapshot holds.
    pub snapshot_exclude: Vec<String>,
}
