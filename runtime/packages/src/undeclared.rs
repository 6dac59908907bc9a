//! The grants that a package which the Python Demiurge installed needs and does not declare.
//!
//! It ran unconfined there. Its `config.yaml` files say which folders, hosts and keys it uses.

use demiurge_grants::{Capability, Grants, Name};
use demiurge_surface::consent::{MARKER, PackageRecord};
use demiurge_surface::{Env, Home, yaml};
use serde_json::Value;

use crate::consent::{code, withholds};
use crate::options::host_of;

/// The settings that are sent as they are, in a header or a query, and so work as placeholders.
const SENT_AS_THEY_ARE: [&str; 2] = ["api_key", "secret_id"];

/// Those that it neither holds nor has been denied.
pub(crate) fn lacking(home: &Home, record: &PackageRecord) -> Vec<Capability> {
    let folders: Vec<_> = record.components.iter().map(|one| home.agents_dir().join(&one.path)).collect();
    // Our installer marks each folder that it writes.
    if folders.iter().any(|folder| folder.join(MARKER).exists()) {
        return Vec::new();
    }
    let Ok(core) = home.load_core(&record.package.core) else { return Vec::new() };
    let asked = code(record, &core).flat_map(|(_, asked)| asked.iter().cloned().collect::<Vec<_>>());
    let held: Grants = asked.chain(record.added.iter().cloned()).collect();
    let configs: Vec<Value> =
        folders.iter().filter_map(|folder| yaml::read(&folder.join("config.yaml")).ok()).collect();

    let mut needed: Vec<String> = configs.iter().flat_map(written_folders).collect();
    let env = home.env().unwrap_or_default();
    needed.extend(configs.iter().flat_map(|config| for_service(config, record, &env)));
    let mut lacking = Vec::new();
    // The operator may paste these into a shell.
    let is_plain = |grant: &&String| grant.chars().all(|c| c.is_alphanumeric() || "-_.:/@".contains(c));
    for grant in needed.iter().filter(is_plain).filter_map(|grant| grant.parse::<Capability>().ok()) {
        // Bare `network.fetch` reaches a host, but takes no secret there.
        let is_held =
            if grant.name() == Name::NetworkFetch { held.iter().any(|one| *one == grant) } else { held.allows(&grant) };
        if !is_held && !lacking.contains(&grant) && !record.denied.iter().any(|denied| withholds(denied, &grant)) {
            lacking.push(grant);
        }
    }
    lacking
}

fn written_folders(config: &Value) -> impl Iterator<Item = String> {
    let top =
        config["storage"]["path"].as_str().and_then(|path| path.split('/').find(|part| !["", "."].contains(part)));
    let output = config["output_dir"].as_str().map(|path| path.trim_start_matches("./"));
    let folders = [("core", top), ("workspace", output.filter(|path| !path.starts_with(['/', '~'])))];
    folders.map(|(root, path)| Some(format!("fs.write:{root}/{}", path?))).into_iter().flatten()
}

/// The hosts that `config` names, and the keys that go to them, which are options of the package or variables.
fn for_service(config: &Value, record: &PackageRecord, env: &Env) -> Vec<String> {
    let fields = || config.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key, value.as_str()?)));
    let hosts: Vec<String> =
        fields().filter_map(|(key, value)| if key == "host" { Some(value.into()) } else { host_of(value) }).collect();
    let mut grants: Vec<String> = hosts.iter().map(|host| format!("network.fetch:{host}")).collect();
    for (field, variable) in fields().filter_map(|(key, value)| Some((key.strip_suffix("_env")?, value))) {
        // A placeholder is swapped only on its way to a host that is named.
        let needs_value = hosts.is_empty() || !SENT_AS_THEY_ARE.contains(&field);
        if record.secrets.iter().any(|secret| secret.option == field) {
            grants.extend(needs_value.then(|| format!("secret.bind:{field}")));
            continue;
        }
        let others = if field == "api_key" { "fallback_envs".into() } else { format!("{field}_fallback_envs") };
        let others = config[others.as_str()].as_array().into_iter().flatten().filter_map(Value::as_str);
        let is_set = |name: &&str| env.get(name).is_some();
        // A key may be set only where the gateway runs.
        let set = std::iter::once(variable).chain(others).find(is_set).or((!needs_value).then_some(variable));
        match set.filter(|_| config[field].is_null()) {
            Some(name) if needs_value => grants.push(format!("secret.bind:{name}")),
            Some(name) => grants.extend(hosts.iter().map(|host| format!("secret.use:{name}@{host}"))),
            None => {}
        }
    }
    grants
}
