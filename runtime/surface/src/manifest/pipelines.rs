//! `pipelines.yaml`: the order of each phase's slots. Its keys come from the table of phases.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use demiurge_grants::{Lane, Phase};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{JsonObject, SchemaVersion};

const VERSION: &str = "schema_version";
static KEYS: LazyLock<Vec<&str>> =
    LazyLock::new(|| [VERSION].into_iter().chain(Phase::ALL.iter().map(|phase| phase.as_str())).collect());

/// A core's `pipelines.yaml`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PipelinesManifest([PhaseOrder; Phase::ALL.len()]);

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct PhaseOrder {
    /// The slots that run in order, and may change the turn.
    serial: Option<Vec<String>>,
    /// The slots that run in the background, and may not.
    parallel: Option<Vec<String>>,
}

impl PipelinesManifest {
    pub fn ids(&self, phase: Phase, lane: Lane) -> &[String] {
        self.listed(phase, lane).unwrap_or_default()
    }

    /// The warning for a core with no output slot. Its turns run, but only such a slot sends the model's reply.
    pub fn silence(&self) -> Option<&'static str> {
        Lane::ALL.iter().all(|lane| self.ids(Phase::Output, *lane).is_empty()).then_some(
            "the output pipeline is empty, so the agent's replies are never sent; list `base_output` under \
             `output.serial` in pipelines.yaml",
        )
    }

    /// `None` if the file has no list for this lane.
    pub(crate) fn listed(&self, phase: Phase, lane: Lane) -> Option<&[String]> {
        let order = &self.0[phase as usize];
        if lane == Lane::Serial { order.serial.as_deref() } else { order.parallel.as_deref() }
    }
}

/// A phase, or with none the version.
struct Key(Option<Phase>);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = String::deserialize(deserializer)?;
        match Phase::ALL.iter().find(|phase| phase.as_str() == key) {
            None if key != VERSION => Err(D::Error::unknown_field(&key, KEYS.as_slice())),
            phase => Ok(Self(phase.copied())),
        }
    }
}

impl<'de> Visitor<'de> for PipelinesManifest {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the slots of each phase")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Key(phase)) = map.next_key()? {
            match phase {
                Some(phase) => self.0[phase as usize] = map.next_value()?,
                None => _ = map.next_value::<SchemaVersion>()?,
            }
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for PipelinesManifest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("PipelinesManifest", KEYS.as_slice(), Self::default())
    }
}

impl JsonSchema for PipelinesManifest {
    fn schema_name() -> Cow<'static, str> {
        "PipelinesManifest".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut keys = JsonObject::from_iter([(VERSION.into(), generator.subschema_for::<SchemaVersion>().into())]);
        for phase in Phase::ALL {
            let mut order = PhaseOrder::json_schema(generator).to_value();
            if let Some(lanes) = order["properties"].as_object_mut() {
                lanes.retain(|name, _| phase.row().lanes.iter().any(|lane| lane.as_str() == name));
            }
            keys.insert(phase.to_string(), order);
        }
        json_schema!({"type": "object", "properties": keys, "required": [VERSION], "additionalProperties": false})
    }
}
