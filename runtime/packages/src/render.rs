//! Turns a recipe and the operator's answers into the files that would be installed.

use std::path::Path;

use demiurge_egress::placeholder;
use demiurge_surface::consent::{ComponentRecord, Kind, PROVENANCE_FILE, PackageRef, SecretRecord, hash_bytes};
use demiurge_surface::{Core, Fault, edit, yaml};
use serde_json::{Value, json};

use crate::error::{Result, refuse};
use crate::options::{Answers, fill_text, host_of, merge, references};
use crate::recipe::{MOST_ENTRIES, RecipeComponent};
use crate::source::{Allowance, Files, Hashes, Source, hashes};
use crate::{Recipe, target};

const LONGEST_GRANT: usize = 256;

/// One component, ready to be written.
#[derive(Debug, Clone)]
pub(crate) struct Rendered {
    pub recipe: RecipeComponent,
    /// Its path under `agents/`.
    pub path: String,
    pub files: Files,
    /// Those of its files as the repository has them, before the options went in.
    pub hashes: Hashes,
}

impl Rendered {
    pub fn record(&self) -> ComponentRecord {
        let files = self.files.iter().map(|(name, content)| (name.clone(), hash_bytes(content))).collect();
        ComponentRecord { id: self.recipe.id.clone(), kind: self.recipe.kind, path: self.path.clone(), files }
    }
}

pub(crate) fn secret_record(package: &PackageRef, option: &str) -> SecretRecord {
    let key = format!("{}/{}/{option}", package.core, package.id);
    SecretRecord { option: option.to_owned(), key, placeholder: placeholder(option) }
}

pub(crate) struct Renderer<'a> {
    pub recipe: &'a Recipe,
    pub source: &'a Source,
    pub core: &'a Core,
    pub answers: &'a Answers,
    /// The secret options that are set. No file gets their values.
    pub secrets: &'a [SecretRecord],
}

impl Renderer<'_> {
    /// The components that the answers select, in the order of their kinds.
    pub fn components(&self) -> Result<Vec<Rendered>> {
        let (mut rendered, mut allowance) = (Vec::<Rendered>::new(), Allowance::default());
        for component in
            self.recipe.components.iter().filter(|one| self.answers.satisfy(&self.recipe.options, &one.when))
        {
            let path = target::of(component, self.core)?;
            if let Some(twin) = rendered.iter().find(|other| target::identity(&other.path) == target::identity(&path)) {
                refuse!("the components `{}` and `{}` have the same target, {path}", twin.recipe.id, component.id);
            }
            let files = self.source.files(&component.source_path(), &mut allowance)?;
            let hashes = hashes(&component.source_path(), &files);
            let mut one = Rendered { recipe: component.clone(), path, files, hashes };
            self.complete(&mut one)?;
            rendered.push(one);
        }
        if rendered.is_empty() {
            refuse!("with these options, the package `{}` has nothing to install", self.recipe.id);
        }
        rendered.sort_by_key(|one| one.recipe.kind);
        Ok(rendered)
    }

    fn complete(&self, one: &mut Rendered) -> Result<()> {
        let (kind, origin) = (one.recipe.kind, self.source.locate(&one.recipe.source_path()));
        if kind.is_file() != one.files.contains_key("") || one.files.is_empty() {
            let shape = if kind.is_file() { "one YAML file" } else { "a folder with files in it" };
            return Err(Fault::new(origin, format!("the source of a `{kind}` component must be {shape}")).into());
        }
        if let Some(name) = kind.manifest() {
            rewrite(&mut one.files, name, &origin, |path, text| self.fill_grants(path, text))?;
        }
        if kind == Kind::Core {
            let is_data = |name: &str| demiurge_grants::DATA_FOLDERS.contains(&name.split('/').next().unwrap_or(name));
            if let Some(name) =
                one.files.keys().find(|name| name.eq_ignore_ascii_case(PROVENANCE_FILE) || is_data(name))
            {
                return Err(Fault::new(origin.join(name), "a packaged core brings no packages and no data").into());
            }
            let id = &one.path;
            rewrite(&mut one.files, "agent.yaml", &origin, |path, text| {
                overlay(path, text, &json!({"agent": {"id": id}}))
            })?;
        }
        if let Some(config) = self.config(&one.recipe)? {
            let name = if kind.is_file() { "" } else { "config.yaml" };
            rewrite(&mut one.files, name, &origin, |path, text| overlay(path, text, &config))?;
        }
        Ok(())
    }

    /// A component's `config` with each `config_when` that applies, and with the options filled in.
    fn config(&self, component: &RecipeComponent) -> Result<Option<Value>> {
        let conditional =
            component.config_when.iter().filter(|entry| self.answers.satisfy(&self.recipe.options, &entry.when));
        let layers = component.config.iter().chain(conditional.map(|entry| &entry.config));
        let merged = layers.map(|layer| Value::from(layer.clone())).reduce(|mut base, layer| {
            merge(&mut base, layer);
            base
        });
        let Some(config) = merged else { return Ok(None) };
        let (id, text) = (&component.id, config.to_string());
        if references(&text).count() > MOST_ENTRIES {
            refuse!("the config of `{id}` is past the limit of {MOST_ENTRIES} references to options");
        }
        let mut answers = self.answers.clone();
        for secret in self.secrets {
            let stand_in = match component.kind {
                // The host itself looks this up when it starts the server.
                Kind::Mcp => format!("${{{}}}", secret.key),
                Kind::Schedule if references(&text).any(|used| used == secret.option) => {
                    refuse!(
                        "the schedule `{id}` uses the secret option `{}`, which a prompt cannot hold",
                        secret.option
                    )
                }
                _ => secret.placeholder.clone(),
            };
            answers.0.insert(secret.option.clone(), stand_in.into());
        }
        Ok(Some(answers.fill(&config)))
    }

    /// Fills the options into a manifest's `capabilities`. A grant whose option is unset is left out.
    fn fill_grants(&self, path: &Path, text: &str) -> Result<String> {
        let manifest: Value = yaml::parse(path, text)?;
        let written = manifest["capabilities"].as_array().map_or(&[][..], Vec::as_slice);
        let grants: Vec<&str> = written.iter().filter_map(Value::as_str).collect();
        if written.len() > MOST_ENTRIES || grants.iter().any(|grant| grant.len() > LONGEST_GRANT) {
            let message = format!("a package's manifest is limited to {MOST_ENTRIES} grants of {LONGEST_GRANT} bytes");
            return Err(Fault::new(path, message).into());
        }
        let used: Vec<&str> = grants.iter().flat_map(|grant| references(grant)).collect();
        if let Some(id) = used.iter().find(|id| self.recipe.option(id).is_none_or(|option| option.is_secret())) {
            return Err(
                Fault::new(path, format!("a grant uses the option `{id}`, which is secret or not declared")).into()
            );
        }
        if used.is_empty() {
            return Ok(text.to_owned());
        }
        let value_of = |id: &str| host_of(&self.answers.text(id)).unwrap_or_else(|| self.answers.text(id));
        let set = grants.iter().filter(|grant| references(grant).all(|id| !self.answers.text(id).is_empty()));
        let filled: Vec<String> = set.map(|grant| fill_text(grant, value_of)).collect();
        Ok(edit::set(path, text, &["capabilities"], &filled)?)
    }
}

/// Changes the text of the file `name`, which a component whose source is at `origin` must have.
fn rewrite(
    files: &mut Files,
    name: &str,
    origin: &Path,
    change: impl FnOnce(&Path, &str) -> Result<String>,
) -> Result<()> {
    let path = if name.is_empty() { origin.to_owned() } else { origin.join(name) };
    let content =
        files.get_mut(name).ok_or_else(|| Fault::new(&path, "the component needs this file, and it is missing"))?;
    let text = std::str::from_utf8(content).map_err(|_| Fault::new(&path, "the file is not UTF-8 text"))?;
    *content = change(&path, text)?.into_bytes();
    Ok(())
}

/// Lays `config` over a YAML file, a value at a time, so that the file keeps its comments.
pub(crate) fn overlay(path: &Path, text: &str, config: &Value) -> Result<String> {
    fn differences<'a>(base: &Value, config: &'a Value, at: &[&'a str], found: &mut Vec<(Vec<&'a str>, &'a Value)>) {
        for (key, value) in config.as_object().into_iter().flatten() {
            let keys = [at, &[key.as_str()]].concat();
            match base.get(key) {
                Some(old) if old.is_object() && value.is_object() => differences(old, value, &keys, found),
                Some(old) if old == value => {}
                _ => found.push((keys, value)),
            }
        }
    }
    let (base, mut found) = (yaml::parse::<Value>(path, text)?, Vec::new());
    differences(&base, config, &[], &mut found);
    if found.len() > MOST_ENTRIES {
        return Err(Fault::new(path, format!("a recipe can set at most {MOST_ENTRIES} values in one file")).into());
    }
    Ok(found.iter().try_fold(text.to_owned(), |text, (keys, value)| edit::set(path, &text, keys, value))?)
}
