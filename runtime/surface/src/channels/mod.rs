//! The `channels` block of `agent.yaml`: reading it, and where a schedule may deliver.

mod credential;
mod kinds;
mod openai;

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};

pub use credential::Credential;
pub use kinds::*;
pub use openai::OpenAiSettings;

/// A core's channels by name. The name gives the kind, unless the block has a `type`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Channels(IndexMap<String, ChannelSettings>);

impl ChannelSettings {
    /// Reads a block whose name is the operator's own. One of an unknown kind is passed over while it is disabled.
    fn read_named(name: &str, block: serde_json::Value) -> Result<Option<Self>, String> {
        // A sender is known as `CHANNEL:ID`, and these would pass for the terminal's or a schedule's.
        if ["cli", "local", "schedule"].contains(&name) || name.contains(':') {
            return Err(format!("a channel cannot be named `{name}`; choose another name"));
        }
        let kind = normal_name(block["type"].as_str().unwrap_or(name));
        let enabled = block["enabled"] == true;
        let mut entry = serde::de::value::MapDeserializer::<_, serde_json::Error>::new([("", block)].into_iter());
        let read = entry.next_key::<String>().and_then(|_| Self::read(&kind, &mut entry));
        match read.map_err(|error| format!("channels.{name}: {error}"))? {
            None if enabled => {
                let nearest = KINDS.iter().min_by_key(|known| strsim::damerau_levenshtein(known, &kind));
                Err(format!(
                    "unknown channel `{kind}`; did you mean `{}`? A channel's name or its `type` is one of {}",
                    nearest.unwrap_or(&KINDS[0]),
                    KINDS.join(", ")
                ))
            }
            settings => Ok(settings),
        }
    }
}

impl Channels {
    pub fn get(&self, name: &str) -> Option<&ChannelSettings> {
        self.0.get(&normal_name(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &ChannelSettings)> {
        self.0.iter().map(|(name, settings)| (name.as_str(), settings))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any_enabled(&self) -> bool {
        self.0.values().any(|settings| settings.rules().enabled())
    }

    /// Why a schedule may not deliver to `target` on `channel`. Telegram's target is the `chat_id` in decimal.
    pub fn check_target(&self, channel: &str, target: &str) -> Result<(), String> {
        let name = normal_name(channel);
        let Some(settings) = self.0.get(&name) else {
            return Err(if KINDS.contains(&name.as_str()) {
                format!("delivery to {name} needs `channels.{name}` in agent.yaml")
            } else {
                format!(
                    "unknown delivery channel `{name}`; use local, {}, or a name under `channels`",
                    KINDS.join(", ")
                )
            });
        };
        settings.rules().check_target(target.trim()).map_err(|why| format!("{why} of `channels.{name}` in agent.yaml"))
    }

    /// What keeps an enabled channel from working, as (channel, cause).
    pub fn faults(&self) -> Vec<(String, String)> {
        let mut faults = Vec::new();
        for (name, settings) in self.iter().filter(|(_, settings)| settings.rules().enabled()) {
            let rules = settings.rules();
            let senders = rules.named_senders();
            let shut_out =
                rules.named_operators().into_iter().filter(|id| !senders.is_empty() && !senders.contains(id));
            let causes = shut_out.map(|id| format!("the operator `{id}` is not in its allow list; add them there"));
            faults.extend(
                rules.missing().into_iter().chain(causes).map(|why| (name.into(), format!("channels.{name}: {why}"))),
            );
        }
        faults
    }
}

fn normal_name(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

impl<'de> Deserialize<'de> for Channels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Blocks;

        impl<'de> Visitor<'de> for Blocks {
            type Value = Channels;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a mapping of channel names to their settings")
            }

            fn visit_none<E>(self) -> Result<Channels, E> {
                Ok(Channels::default())
            }

            fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Channels, D::Error> {
                deserializer.deserialize_map(self)
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Channels, A::Error> {
                let mut channels = IndexMap::new();
                while let Some(name) = map.next_key::<String>()?.as_deref().map(normal_name) {
                    let settings = match ChannelSettings::read(&name, &mut map)? {
                        Some(settings) => Some(settings),
                        None => ChannelSettings::read_named(&name, map.next_value()?).map_err(A::Error::custom)?,
                    };
                    if settings.and_then(|settings| channels.insert(name.clone(), settings)).is_some() {
                        return Err(A::Error::custom(format!("the channel `{name}` is given twice")));
                    }
                }
                Ok(Channels(channels))
            }
        }

        deserializer.deserialize_option(Blocks)
    }
}

impl JsonSchema for Channels {
    fn schema_name() -> Cow<'static, str> {
        "Channels".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["object", "null"],
            "properties": ChannelSettings::schemas(generator),
            "additionalProperties": {"type": "object", "properties": {"type": {"enum": KINDS}}},
        })
    }
}

#[cfg(test)]
mod tests;
