//! Finds the secrets that are written in a home's YAML, and works out the edits that leave only their names there.

use std::collections::BTreeMap;

use demiurge_surface::consent::{Kind, Ledger, PackageRecord, Provenance, hash_bytes};
use demiurge_surface::{Home, edit, files, yaml};
use serde_json::Value;

use super::{Left, Migration, MovedSecret};
use crate::Catalog;
use crate::error::Result;
use crate::operation::{Effects, Step};
use crate::recipe::is_yaml;
use crate::render::secret_record;

/// The fields of a channel or a provider that can name a variable instead, in the same field with `_env` after it.
const CREDENTIALS: [&str; 13] = [
    "api_key",
    "token",
    "bot_token",
    "app_token",
    "access_token",
    "webhook_token",
    "signing_secret",
    "incoming_webhook_url",
    "callback_url",
    "smtp_username",
    "smtp_password",
    "imap_username",
    "imap_password",
];
const SECRET_WORDS: [&str; 5] = ["key", "token", "secret", "password", "authorization"];

/// The host's `config.yaml`, as a path under `agents/`.
const HOST_CONFIG: &str = "../config.yaml";

struct Moving<'a> {
    home: &'a Home,
    migration: &'a mut Migration,
    /// The new text of each changed file, by its path under `agents/`.
    texts: BTreeMap<String, String>,
    store: Vec<(String, String)>,
}

pub(super) fn plan(home: &Home, mut ledger: Ledger, migration: &mut Migration) -> Result<Effects> {
    let mut moving = Moving { home, migration, texts: BTreeMap::new(), store: Vec::new() };
    moving.credentials(HOST_CONFIG, &["providers", "custom"], "provider")?;
    for core in home.core_ids() {
        let manifest = format!("{core}/agent.yaml");
        moving.credentials(&manifest, &["channels"], &core)?;
        let settings = moving.value(&manifest);
        let usual = format!("{}/mcp", settings["runtime"]["surface_root"].as_str().unwrap_or("agent"));
        let folder = format!("{core}/{}", settings["slots"]["mcp"].as_str().unwrap_or(&usual));
        for entry in home.agents_dir().join(&folder).read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let file = format!("{folder}/{name}");
            // Changing a server that has consent would switch it off.
            if is_yaml(&name) && !ledger.holders(&file).any(|(holder, _)| holder.approved) {
                moving.server(&file, &core, name.rsplit_once('.').map_or(&name, |(id, _)| id))?;
            }
        }
    }
    for record in &mut ledger.packages {
        moving.options(record)?;
    }

    // The host's own edits are not drift.
    for component in ledger.packages.iter_mut().flat_map(|record| &mut record.components) {
        for (name, hash) in &mut component.files {
            let file = format!("{}/{name}", component.path);
            if let Some(text) = moving.texts.get(file.trim_end_matches('/')) {
                *hash = hash_bytes(text.as_bytes());
            }
        }
    }
    let then = moving.texts.into_iter().map(|(path, text)| Step::File(path, text.into_bytes())).collect();
    Ok(Effects { ledger, then, store: moving.store, ..Effects::default() })
}

fn text_of(value: &Value) -> Option<String> {
    let text = if value.is_number() { value.to_string() } else { value.as_str()?.trim().to_owned() };
    (!text.is_empty()).then_some(text)
}

fn variable_name(parts: &[&str]) -> String {
    let name = format!("DEMIURGE_{}", parts.join("_"));
    name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
}

/// Every value inside mappings that is not itself a mapping, with the keys that lead to it.
fn leaves(value: &Value) -> Vec<(Vec<&str>, &Value)> {
    let Some(entries) = value.as_object() else { return vec![(Vec::new(), value)] };
    let below = entries.iter().flat_map(|(key, inner)| leaves(inner).into_iter().map(move |leaf| (key, leaf)));
    below.map(|(key, (keys, leaf))| ([&[key.as_str()], &keys[..]].concat(), leaf)).collect()
}

impl Moving<'_> {
    /// A file's value as it is on disk; null if it cannot be read, which `init --check` reports.
    fn value(&self, file: &str) -> Value {
        yaml::read(&self.home.agents_dir().join(file)).unwrap_or_default()
    }

    fn set(&mut self, file: &str, keys: &[&str], value: Value) -> Result<()> {
        let path = self.home.agents_dir().join(file);
        let text = self.texts.remove(file).map_or_else(|| files::read_exact(&path), Ok)?;
        self.texts.insert(file.to_owned(), edit::set(&path, &text, keys, &value)?);
        Ok(())
    }

    /// Notes that `secret`, found at `keys` of `file`, goes to the store as `name`.
    fn keep(&mut self, file: &str, keys: &[&str], name: &str, secret: String) {
        let file = file.strip_prefix("../").map_or_else(|| format!("agents/{file}"), str::to_owned);
        self.migration.secrets.push(MovedSecret { file, field: keys.join("."), name: name.to_owned() });
        self.store.push((name.to_owned(), secret));
    }

    /// A name made of `parts` that no other secret of this migration has.
    fn fresh_name(&self, parts: &[&str]) -> String {
        let mut name = variable_name(parts);
        while self.store.iter().any(|(taken, _)| *taken == name) {
            name.push('_');
        }
        name
    }

    /// Moves the credentials of each block under `section`: the channels of a core, or the custom providers.
    fn credentials(&mut self, file: &str, section: &[&str], owner: &str) -> Result<()> {
        let (settings, env) = (self.value(file), self.home.env()?);
        let blocks = section.iter().fold(&settings, |value, key| &value[*key]).as_object().into_iter().flatten();
        for (id, block) in blocks {
            for (field, secret) in CREDENTIALS.iter().filter_map(|field| Some((*field, text_of(&block[*field])?))) {
                let (name, pointer) = (self.fresh_name(&[owner, id, field]), format!("{field}_env"));
                self.keep(file, &[section, &[id, field]].concat(), &name, secret);
                self.set(file, &[section, &[id, field]].concat(), Value::Null)?;
                // A variable that is set took precedence over the value in the file, and still does.
                if block[&pointer].as_str().and_then(|variable| env.get(variable)).is_none() {
                    self.set(file, &[section, &[id, &pointer]].concat(), name.into())?;
                }
            }
        }
        Ok(())
    }

    /// Moves the variables and headers of an MCP server whose names say that they are secret.
    fn server(&mut self, file: &str, core: &str, id: &str) -> Result<()> {
        let declaration = self.value(file);
        for section in ["env", "headers"] {
            for (key, value) in declaration[section].as_object().into_iter().flatten() {
                let lower = key.to_lowercase();
                let named_secret = SECRET_WORDS.iter().any(|word| lower.ends_with(word));
                if let Some(secret) =
                    value.as_str().filter(|text| named_secret && !text.is_empty() && !text.contains("${"))
                {
                    let name = self.fresh_name(&[core, id, key]);
                    self.keep(file, &[section, key], &name, secret.to_owned());
                    self.set(file, &[section, key], format!("${{{name}}}").into())?;
                }
            }
        }
        Ok(())
    }

    /// Moves the secret options that `packages.yaml` says are set, from the package's `config.yaml` files.
    fn options(&mut self, record: &mut PackageRecord) -> Result<()> {
        let package = record.package.clone();
        let entries =
            Provenance::read(&self.home.core_dir(&package.core)).map(|found| found.installed).unwrap_or_default();
        let options =
            entries.into_iter().filter(|entry| entry.package_id == package.id).flat_map(|entry| entry.options);
        let recipe = Catalog::of(self.home)?.find(&package.to_string()).ok().map(|(_, recipe)| recipe);
        let layers = recipe.iter().flat_map(|recipe| &recipe.components).flat_map(|component| {
            component.config.iter().chain(component.config_when.iter().map(|entry| &entry.config))
        });
        let layers: Vec<Value> = layers.map(|layer| layer.clone().into()).collect();
        let folders = record.components.iter().filter(|one| !one.kind.is_file() && one.kind != Kind::Core);
        let files = folders.map(|folder| format!("{}/config.yaml", folder.path));
        let configs: Vec<(Value, String)> = files.map(|file| (self.value(&file), file)).collect();

        for (option, _) in options.filter(|(_, value)| value == "<redacted>") {
            let secret = secret_record(&package, &option);
            if record.secrets.contains(&secret) {
                continue;
            }
            // The recipe says where the option went. Without one, a field of the option's name is the place.
            let reference = format!("${{options.{option}}}");
            let places: Vec<_> = layers.iter().flat_map(leaves).filter(|(_, value)| **value == reference).collect();
            let is_place =
                |keys: &Vec<&str>| keys.last() == Some(&&*option) || places.iter().any(|(place, _)| place == keys);
            let all =
                || configs.iter().flat_map(|(config, file)| leaves(config).into_iter().map(move |leaf| (file, leaf)));
            let found = all()
                .filter(|(_, (keys, _))| is_place(keys))
                .find_map(|(file, (keys, value))| Some((file, keys, text_of(value)?)));
            let Some((file, keys, value)) = found.filter(|(_, _, value)| *value != secret.placeholder) else {
                if !self.texts.keys().any(|file| record.components.iter().any(|one| one.path == *file)) {
                    let reason =
                        format!("the secret option `{option}` of `{package}` was not found; install the package again");
                    self.migration.left.push(Left { path: format!("agents/{}", package.core), reason });
                }
                continue;
            };
            self.keep(file, &keys, &secret.key, value.clone());
            for (file, (keys, leaf)) in all() {
                // A short value could be part of something else by chance.
                if let Some(text) = text_of(leaf)
                    .filter(|text| *text == value && is_place(&keys) || value.len() >= 12 && text.contains(&value))
                {
                    self.set(file, &keys, text.replace(&value, &secret.placeholder).into())?;
                }
            }
            record.secrets.push(secret);
        }
        Ok(())
    }
}
