//! A token, password or private URL written in a channel's settings.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

/// Text that cannot be printed or serialized by accident.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Credential(SecretString);

impl Credential {
    pub fn expose(&self) -> &str {
        self.0.expose_secret().trim()
    }
}

impl From<String> for Credential {
    fn from(value: String) -> Self {
        Self(value.into())
    }
}

/// For noticing that settings changed; a sender's token is compared in constant time instead.
impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("[redacted]")
    }
}

impl JsonSchema for Credential {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Credential".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}
