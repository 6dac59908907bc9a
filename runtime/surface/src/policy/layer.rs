//! One file of the policy: how it is written, and what it comes to once it has been checked.

use std::path::{Path, PathBuf};

use demiurge_grants::{Ban, Capability, HostPattern, Name};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::Ceilings;
use super::places::{BUILTIN, Place};
use crate::config::{even_if_blank, reachable};
use crate::files::{SOURCE_LIMIT, read_exact, read_start};
use crate::rules::Rule;
use crate::watch::Watch;
use crate::yaml::{Document, MOST_FAULTS};
use crate::{ApprovalPolicy, Fault, Faults};

/// A list that is `None` was not given, and so allows everything.
#[derive(Debug, Default)]
pub struct Layer {
    pub file: PathBuf,
    /// The BLAKE3 hash of the file and of the key files that it names.
    pub digest: String,
    pub limits: Ceilings,
    /// The rules that deny a capability or a host to everyone.
    pub(super) bans: Vec<Ban>,
    /// `network`, as a ban on every other host.
    pub(super) host_list: Option<Ban>,
    pub(super) floors: Vec<Floor>,
    pub(super) network: Option<Vec<HostPattern>>,
    pub(super) providers: Option<Vec<Place>>,
    pub(super) repositories: Option<Vec<Place>>,
    pub(super) indexes: Option<Vec<Place>>,
    pub(super) signers: Option<KeyFile>,
    pub(super) revoked: Option<KeyFile>,
    pub(super) confinement: Confinement,
}

/// A rule whose calls get at least its policy, whatever a home or a flag says.
#[derive(Debug)]
pub struct Floor {
    pub rule: Rule,
    /// Where it was written, in words.
    pub setting: String,
}

/// A file of SSH keys that the policy names. A change of it is a change of the policy.
#[derive(Debug, Clone)]
pub struct KeyFile {
    pub path: PathBuf,
    pub content: Vec<u8>,
    /// The policy's file that names it.
    pub policy: PathBuf,
}

#[derive(Debug, Default)]
pub(super) struct Confinement {
    pub enforced: bool,
    /// It includes the folders of `write`.
    pub read: Option<Vec<Place>>,
    pub write: Option<Vec<Place>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    deny: Vec<String>,
    #[serde(deserialize_with = "even_if_blank")]
    network: Option<Vec<String>>,
    #[serde(deserialize_with = "even_if_blank")]
    providers: Option<Vec<String>>,
    packages: WrittenPackages,
    approval: WrittenApproval,
    limits: Ceilings,
    confinement: WrittenConfinement,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenPackages {
    #[serde(deserialize_with = "even_if_blank")]
    repositories: Option<Vec<String>>,
    #[serde(deserialize_with = "even_if_blank")]
    indexes: Option<Vec<String>>,
    #[serde(deserialize_with = "file_name")]
    signers: Option<PathBuf>,
    #[serde(deserialize_with = "file_name")]
    revoked: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenApproval {
    #[serde(deserialize_with = "not_blank")]
    default: Option<ApprovalPolicy>,
    tools: IndexMap<String, ApprovalPolicy>,
    capabilities: IndexMap<String, ApprovalPolicy>,
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenConfinement {
    #[serde(deserialize_with = "not_blank")]
    enforced: Option<bool>,
    #[serde(deserialize_with = "even_if_blank")]
    read: Option<Vec<String>>,
    #[serde(deserialize_with = "even_if_blank")]
    write: Option<Vec<String>>,
}

/// Elsewhere a blank field takes its default. Here that would lift a limit, as when a template's variable is unset.
pub(super) fn not_blank<'de, D: Deserializer<'de>, T: Deserialize<'de>>(reader: D) -> Result<Option<T>, D::Error> {
    let blank = || serde::de::Error::custom("this is blank; give it a value, or take it out");
    Option::deserialize(reader)?.ok_or_else(blank).map(Some)
}

/// A blank here would otherwise let in every package, signed or not.
fn file_name<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<PathBuf>, D::Error> {
    let written = Option::<String>::deserialize(reader)?.filter(|text| !text.trim().is_empty());
    let written = written.ok_or_else(|| serde::de::Error::custom("this is blank; name a file, or take it out"))?;
    Ok(Some(written.trim().into()))
}

impl Layer {
    /// Reads one file as a policy, without putting it in force.
    pub fn check(file: &Path) -> Result<Self, Faults> {
        Self::read(file, &mut Watch::new("/".into()))
    }

    pub(super) fn read(file: &Path, watch: &mut Watch) -> Result<Self, Faults> {
        let (text, mut faults) = (read_exact(file)?, Vec::new());
        // A copy that failed leaves a file so, and so does an editor for a moment. Neither may lift the policy.
        if text.is_empty() {
            return Err(Fault::new(file, "the file is empty").hint("to forbid nothing, write `{}`").into());
        }
        let document = Document::parse(file, &text)?;
        let Some(written) = document.salvage::<Written>(&mut faults) else { return Err(Faults(faults)) };
        let mut reader =
            Reader { document: &document, watch, faults, layer: Self { file: file.into(), ..Self::default() } };
        reader.fill(written);
        let Reader { mut layer, mut faults, .. } = reader;
        faults.truncate(MOST_FAULTS);
        if !faults.is_empty() {
            return Err(Faults::in_order(faults));
        }
        let mut hasher = blake3::Hasher::new();
        let keys = [&layer.signers, &layer.revoked].into_iter().flatten().map(|keys| keys.content.as_slice());
        for content in [text.as_bytes()].into_iter().chain(keys) {
            hasher.update(&content.len().to_le_bytes()).update(content);
        }
        layer.digest = hasher.finalize().to_string();
        Ok(layer)
    }

    /// What stands in for a file that cannot be used.
    pub(super) fn closed(file: &Path) -> Self {
        let setting = format!("the policy {}, which cannot be used", file.display());
        let mut layer = Self {
            file: file.into(),
            providers: Some(Vec::new()),
            repositories: Some(Vec::new()),
            indexes: Some(Vec::new()),
            ..Self::default()
        };
        for capability in Name::ALL.iter().map(|name| Some(Capability::bare(*name))).chain([None]) {
            layer.add(Rule { capability, policy: ApprovalPolicy::Deny, ..Rule::default() }, setting.clone());
        }
        layer
    }

    fn add(&mut self, rule: Rule, setting: String) {
        let is_for_all = rule.sender.is_none() && rule.tool.is_none() && rule.command.is_none() && rule.path.is_none();
        let denied = rule.resource().filter(|_| is_for_all && rule.policy == ApprovalPolicy::Deny);
        self.bans.extend(denied.map(|capability| Ban { capability, except: Vec::new(), setting: setting.clone() }));
        self.floors.push(Floor { rule, setting });
    }
}

/// A layer that is being filled in from what was written.
struct Reader<'a> {
    document: &'a Document,
    watch: &'a mut Watch,
    faults: Vec<Fault>,
    layer: Layer,
}

impl Reader<'_> {
    fn fill(&mut self, written: Written) {
        let Written { deny, network, providers, packages, approval, limits, confinement } = written;
        for capability in self.list(&["deny"], Some(deny), capability).into_iter().flatten() {
            let setting = self.setting(format_args!("`{capability}` under `deny`"));
            self.layer
                .add(Rule { capability: Some(capability), policy: ApprovalPolicy::Deny, ..Rule::default() }, setting);
        }
        self.layer.network = self.list(&["network"], network, reachable);
        if let Some(hosts) = self.layer.network.clone() {
            let (capability, setting) =
                (Capability::bare(Name::NetworkFetch), self.setting("the list of hosts under `network`"));
            self.layer.host_list =
                Some(Ban { capability, except: hosts.into_iter().map(Capability::fetch).collect(), setting });
        }
        self.floors(approval);
        self.layer.limits = limits;
        self.layer.providers = self.list(&["providers"], providers, provider);
        self.layer.repositories = self.list(&["packages", "repositories"], packages.repositories, repository);
        self.layer.indexes = self.list(&["packages", "indexes"], packages.indexes, web_address);
        self.layer.signers = packages.signers.and_then(|name| self.key_file("signers", &name));
        self.layer.revoked = packages.revoked.and_then(|name| self.key_file("revoked", &name));
        let write = self.list(&["confinement", "write"], confinement.write, folder);
        let mut read = self.list(&["confinement", "read"], confinement.read, folder);
        if let Some(read) = &mut read {
            read.extend(write.iter().flatten().cloned());
        }
        // A folder to write can be read too, so a list of what may be read has to hold those as well.
        let write = write.or_else(|| read.clone());
        self.layer.confinement = Confinement { enforced: confinement.enforced == Some(true), read, write };
    }

    fn floors(&mut self, approval: WrittenApproval) {
        if let Some(policy) = approval.default {
            let words = format!("`approval.default: {policy}`");
            self.floor(&["approval", "default"], Ok(Rule { policy, ..Rule::default() }), &words);
        }
        for (name, policy) in approval.tools {
            let rule = name.trim().parse().map(|tools| Rule { tool: Some(tools), policy, ..Rule::default() });
            self.floor(&["approval", "tools", &name], rule, &format!("`{name}: {policy}` under `approval.tools`"));
        }
        for (name, policy) in approval.capabilities {
            let rule = capability(&name).map(|one| Rule { capability: Some(one), policy, ..Rule::default() });
            let words = format!("`{name}: {policy}` under `approval.capabilities`");
            self.floor(&["approval", "capabilities", &name], rule, &words);
        }
        for rule in approval.rules {
            let words = format!("{rule} under `approval.rules`");
            self.floor(&["approval", "rules"], Ok(rule), &words);
        }
    }

    fn floor(&mut self, keys: &[&str], rule: Result<Rule, String>, words: &str) {
        match rule {
            Ok(rule) if rule.policy == ApprovalPolicy::Auto => {
                let fault =
                    self.document.fault(keys, format!("{words} would do nothing, since a policy only tightens"));
                self.faults.push(fault.hint("use guarded, prompt or deny, or take it out"));
            }
            Ok(rule) => {
                let setting = self.setting(words);
                self.layer.add(rule, setting);
            }
            Err(cause) => self.faults.push(self.document.fault(keys, cause)),
        }
    }

    fn list<T>(
        &mut self,
        keys: &[&str],
        written: Option<Vec<String>>,
        parse: fn(&str) -> Result<T, String>,
    ) -> Option<Vec<T>> {
        let mut entries = Vec::new();
        for (index, text) in written?.iter().enumerate() {
            match parse(text.trim()) {
                Ok(entry) => entries.push(entry),
                Err(cause) => {
                    let message = format!("{}: `{text}` cannot be used: {cause}", keys.join("."));
                    self.faults.push(self.document.fault_of_item(keys, index, message));
                }
            }
        }
        Some(entries)
    }

    fn key_file(&mut self, key: &str, name: &Path) -> Option<KeyFile> {
        let path = self.layer.file.parent()?.join(name);
        self.watch.file(path.clone());
        // Opening a named pipe would wait for ever.
        let read = path.metadata().and_then(|found| match found.is_file() {
            true => read_start(&path, SOURCE_LIMIT),
            false => Err(std::io::Error::other("it is not a file")),
        });
        let cause = match read {
            Ok(content) if content.len() <= SOURCE_LIMIT => {
                return Some(KeyFile { path, content, policy: self.layer.file.clone() });
            }
            Ok(_) => "it is larger than the limit of 8 MiB".into(),
            Err(error) => error.to_string(),
        };
        let message = format!("packages.{key}: cannot read {}: {cause}", path.display());
        self.faults.push(self.document.fault(&["packages", key], message));
        None
    }

    fn setting(&self, words: impl std::fmt::Display) -> String {
        format!("{words} in the policy {}", self.layer.file.display())
    }
}

/// A name alone stands for every target, even where a grant would need one.
fn capability(text: &str) -> Result<Capability, String> {
    match Name::parse(text.trim().trim_end_matches(":*")) {
        Some(name) => Ok(Capability::bare(name)),
        None => text.parse::<Capability>().map_err(|error| error.to_string()),
    }
}

fn provider(text: &str) -> Result<Place, String> {
    let is_id = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_id {
        return Ok(Place::Name(text.to_ascii_lowercase().replace('_', "-")));
    }
    web_address(text).map_err(|_| "give a provider's id, or an address that starts with https:// or http://".into())
}

fn repository(text: &str) -> Result<Place, String> {
    let builtin = text.eq_ignore_ascii_case(BUILTIN).then(|| Place::Name(BUILTIN.into()));
    let place = builtin.or_else(|| Place::address(text)).or_else(|| folder(text).ok());
    place.ok_or_else(|| "give `builtin`, a Git address or an absolute folder; each home chooses its own aliases".into())
}

fn web_address(text: &str) -> Result<Place, String> {
    let place =
        Place::address(text).filter(|place| matches!(place, Place::Address(url) if url.scheme().starts_with("http")));
    place.ok_or_else(|| "give an address that starts with https:// or http://, without a query or a `*`".into())
}

fn folder(text: &str) -> Result<Place, String> {
    let place = Place::folder(Path::new(text)).filter(|_| !text.contains('*'));
    place.ok_or_else(|| "give an absolute folder, without a `*`; all that is below it counts".into())
}
