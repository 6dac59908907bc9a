//! What a component gets of the host's secrets: placeholders for those that it may use, and the values of those bound to it.

use demiurge_egress::{LentSecret, Secrets, placeholder};
use demiurge_grants::{Capability, Name, Pattern, Target};
use demiurge_sandbox::{Mount, Source};
use demiurge_surface::{Component, Core, yaml};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::code::{Prepared, in_guest};
use crate::error::Error;

#[derive(Default)]
pub(crate) struct Given {
    pub environment: Vec<(String, String)>,
    pub lent: Vec<LentSecret>,
    /// The grants under which a value was handed over.
    pub bound: Vec<Capability>,
    /// A package's `config.yaml` files, with the values of its bound options in place of their placeholders.
    pub configs: Vec<Mount>,
}

pub(crate) fn give(secrets: &Secrets, core: &Core, component: &Component, prepared: &Prepared) -> Result<Given, Error> {
    let mut given = Given::default();
    let options = &component.authority.secrets;
    let mut values = Vec::new();
    for option in options {
        let Some(value) = secrets.get(&option.key)? else { continue };
        if option.bound {
            given.bind(&option.option, &value);
            values.push((option.placeholder.as_str(), value.clone()));
        }
        given.lent.push(LentSecret { name: option.option.clone(), value, hosts: option.hosts.clone() });
    }
    // A grant that names one of the package's options is about that option, never a variable of the host.
    let value_of = |name: &str| if options.iter().any(|one| one.option == name) { Ok(None) } else { secrets.get(name) };
    for grant in component.grants() {
        match (grant.name(), grant.target()) {
            (_, Target::Secret { name, host }) => {
                let Some(value) = value_of(name)? else { continue };
                given.environment.push((name.clone(), placeholder(name)));
                given.lent.push(LentSecret { name: name.clone(), value, hosts: vec![host.clone()] });
            }
            (Name::SecretBind, Target::Named(Pattern::Exact(name))) => {
                value_of(name)?.inspect(|value| given.bind(name, value));
            }
            _ => {}
        }
    }
    for place in prepared.places.iter().filter(|_| !values.is_empty()) {
        let path = format!("{place}/config.yaml");
        let Ok(text) = demiurge_surface::files::read_text(&core.root.join(&path)) else { continue };
        if values.iter().any(|(held, _)| text.contains(held)) {
            let mut config: Value = yaml::parse(core.root.join(&path), &text)?;
            fill(&mut config, &values);
            given.configs.push(Mount::new(in_guest(&path), Source::Bytes(config.to_string().into_bytes().into())));
        }
    }
    Ok(given)
}

impl Given {
    fn bind(&mut self, name: &str, value: &SecretString) {
        self.environment.push((name.to_owned(), value.expose_secret().to_owned()));
        self.bound.push(Capability::named(Name::SecretBind, name));
    }
}

fn fill(config: &mut Value, values: &[(&str, SecretString)]) {
    match config {
        Value::String(text) => {
            values.iter().for_each(|(held, value)| *text = text.replace(held, value.expose_secret()))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, values)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill(field, values)),
        _ => {}
    }
}
