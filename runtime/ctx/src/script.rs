//! A turn that is only a script, for `cases.yaml`. Each client has its double beside its trait; this is what they share.

use std::sync::Arc;

use demiurge_surface::{Component, ToolResult};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::Value;

use crate::clients::effects::{Effects, ToolCall};
use crate::clients::{GIVEN_KEYS, Given, Noted};

pub struct Script {
    pub(crate) given: Given,
    /// Whether a request without a scripted answer goes to the network.
    pub(crate) is_online: bool,
    pub(crate) hooked: Option<ToolCall>,
    pub(crate) noted: Mutex<Noted>,
    pub(crate) effects: Mutex<Effects>,
}

impl Script {
    /// The turn that `component` finds itself in.
    pub fn new(component: &Component, given: Given, is_online: bool) -> Arc<Self> {
        let mut noted = Noted::default();
        noted.state.state = given.state.state.clone();
        noted.marks.marks = given.marks.marks;
        let hooked = given.effects.call.around(component);
        Arc::new(Self { given, is_online, hooked, noted: Mutex::new(noted), effects: Mutex::default() })
    }

    /// What the call did.
    pub fn take(&self) -> (Noted, Effects) {
        (std::mem::take(&mut self.noted.lock()), std::mem::take(&mut self.effects.lock()))
    }

    pub(crate) fn unscripted(&self, what: String, key: &str) -> String {
        let message = format!("{what} has no scripted answer; add one under `{key}` in the case's `given`");
        self.noted.lock().capability.unscripted.push(message.clone());
        message
    }
}

/// Declares a client's keys under a case's `given`, and the fields in which its double notes what `expect` can check.
macro_rules! double {
    (
        given { $($(#[$about:meta])* $key:ident: $given:ty,)* }
        noted { $($(#[$what:meta])* $field:ident: $noted:ty,)* }
    ) => {
        #[derive(Clone, Debug, Default, schemars::JsonSchema)]
        #[schemars(default)]
        pub struct Given { $($(#[$about])* pub $key: $given,)* }

        #[derive(Debug, Default, serde::Serialize)]
        pub struct Noted { $($(#[$what])* pub $field: $noted,)* }

        impl Given {
            pub(super) const KEYS: &[&str] = &[$(stringify!($key)),*];

            /// Takes the map's next value if the key is one of these. Serde's `flatten` would lose the lines of faults.
            pub(super) fn read<'de, A>(&mut self, _key: &str, _map: &mut A) -> Result<(), A::Error>
            where
                A: serde::de::MapAccess<'de>,
            {
                $(if _key == stringify!($key) {
                    self.$key = _map.next_value()?;
                })*
                Ok(())
            }
        }
    };
}
pub(crate) use double;

/// A key under `given` that some client has.
struct Key(String);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = String::deserialize(deserializer)?;
        if GIVEN_KEYS.contains(&&*key) {
            Ok(Key(key))
        } else {
            Err(D::Error::unknown_field(&key, GIVEN_KEYS.as_slice()))
        }
    }
}

impl<'de> Visitor<'de> for Given {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a mapping of what the case is given")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Key(key)) = map.next_key()? {
            self.read(&key, &mut map)?;
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Given {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

/// What a tool or a child answers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "text, or a mapping of `content`, `is_error`, `data` and `result`")]
pub enum Scripted {
    Text(String),
    Full {
        #[serde(default)]
        content: String,
        #[serde(default)]
        is_error: bool,
        #[serde(default)]
        data: Option<Value>,
        #[serde(default)]
        result: Option<Value>,
    },
}

impl From<Scripted> for ToolResult {
    fn from(answer: Scripted) -> Self {
        match answer {
            Scripted::Text(content) => Self::text(content),
            Scripted::Full { content, is_error, data, .. } => Self { content, is_error, data, ..Self::default() },
        }
    }
}
