//! What the policy comes to in one home, for `inspect` and `doctor`.

use demiurge_grants::{Capability, Grants, HostPattern};
use serde::Serialize;
use url::Url;

use super::{Floor, Forbidden, Layer, Policy};
use crate::rules::Rule;
use crate::{ApprovalPolicy, Config, Core, Home, McpServer};

/// Something that a home grants or sets, and does not get.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Loss {
    /// A component's or a server's path, `the model`, or a key of `config.yaml`.
    pub from: String,
    pub what: String,
    /// Where the policy says so, in words.
    pub setting: String,
}

impl std::fmt::Display for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} loses {}, by {}", self.from, self.what, self.setting)
    }
}

impl Layer {
    /// What it holds every home to, an entry for each setting.
    pub fn terms(&self) -> Vec<String> {
        fn only<T: ToString>(key: &str, list: &Option<Vec<T>>) -> Option<String> {
            let entries = Vec::from_iter(list.as_ref()?.iter().map(ToString::to_string)).join(", ");
            Some(if entries.is_empty() { format!("{key}: none") } else { format!("{key}: only {entries}") })
        }
        let lists = [
            only("network", &self.network),
            only("providers", &self.providers),
            only("packages.repositories", &self.repositories),
            only("packages.indexes", &self.indexes),
            self.signers.as_ref().map(|keys| format!("packages.signers: {}", keys.path.display())),
            self.revoked.as_ref().map(|keys| format!("packages.revoked: {}", keys.path.display())),
            self.confinement.enforced.then(|| "confinement.enforced: true".to_owned()),
            only("confinement.read", &self.confinement.read),
            only("confinement.write", &self.confinement.write),
        ];
        let floors = self.floors.iter().map(|Floor { rule, .. }| {
            let outright =
                Rule { capability: rule.capability.clone(), policy: ApprovalPolicy::Deny, ..Rule::default() };
            match &rule.capability {
                Some(denied) if *rule == outright => format!("deny: {denied}"),
                _ => format!("approval: {rule}"),
            }
        });
        let limits = self.limits.set().map(|(name, most)| format!("limits.{name}: at most {most}"));
        floors.chain(lists.into_iter().flatten()).chain(limits).collect()
    }
}

impl Policy {
    /// What the code, the model and the MCP servers of `core` hold in vain.
    pub fn taken_from_core(&self, core: &Core) -> Vec<Loss> {
        let servers = core.mcp_servers.iter().filter(|server| server.manifest.enabled);
        let servers = servers.flat_map(|server| self.cuts(&server.path, &needs_of(server)));
        let code = core.components().flat_map(|component| self.cuts(&component.path, component.grants()));
        code.chain(self.cuts("the model", core.defaults())).chain(servers).collect()
    }

    /// The settings of `own`, which is as `config.yaml` has it, that do not hold.
    pub fn taken_from_config(&self, home: &Home, own: &Config) -> Vec<Loss> {
        let (mut losses, mut limits) = (Vec::new(), own.limits.clone());
        for layer in &self.layers {
            losses.extend(layer.limits.lower(&mut limits).into_iter().map(|lowered| Loss {
                from: format!("limits.{}", lowered.name),
                what: format!("all above {}", lowered.to),
                setting: format!("`limits` in the policy {}", layer.file.display()),
            }));
        }
        losses.extend(self.cuts("confinement.network", &own.confinement.reach().unwrap_or_default()));
        let lists = [("read", &own.confinement.read), ("write", &own.confinement.write)];
        for (list, folders) in lists {
            let closed = folders.iter().filter_map(|folder| self.check_folder(folder, list == "write").err());
            losses.extend(closed.map(|closed| closed.loss(format!("confinement.{list}"))));
        }
        for (alias, repository) in &own.packages.repositories {
            let closed = self.check_repository(home, repository).err();
            losses.extend(closed.map(|closed| closed.loss(format!("packages.repositories.{alias}"))));
        }
        losses
    }

    /// What `from` would lose of `grants`.
    pub fn cuts(&self, from: &str, grants: &Grants) -> Vec<Loss> {
        let cut = |held: &Capability| {
            let whole = self.bans().find(|ban| ban.stops(held));
            let ban = whole.or_else(|| self.bans().find(|ban| ban.cuts_into(held)))?;
            let what = if whole.is_some() { held.to_string() } else { format!("part of {held}") };
            Some(Loss { from: from.into(), what, setting: ban.setting.clone() })
        };
        grants.iter().filter_map(cut).collect()
    }
}

/// A host that a variable stands for is known only when the server is connected.
fn needs_of(server: &McpServer) -> Grants {
    let url = server.manifest.url.as_deref().and_then(|url| Url::parse(url).ok());
    let url = url.filter(|url| !url.host_str().unwrap_or_default().contains('$'));
    let host = url.and_then(|url| HostPattern::of(&url)).map(Capability::fetch);
    [server.connect_capability(), server.call_capability()].into_iter().chain(host).collect()
}

impl Forbidden {
    pub fn loss(self, from: String) -> Loss {
        Loss { from, what: self.what, setting: format!("`{}` in the policy {}", self.key, self.file.display()) }
    }
}
