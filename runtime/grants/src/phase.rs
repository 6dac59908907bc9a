//! Where in a turn a slot runs, and what becomes of what it sends.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| format!("`{text}` is not one of {}", [$($text),*].join(", ")))
            }
        }
    };
}

words! {
    /// The part of a turn in which a slot runs.
    Phase {
        /// Once in a session, before its first turn.
        Bootstrap "bootstrap",
        /// Before the model is called.
        Input "input",
        /// After the model's last step.
        Output "output",
    }
}

words! {
    /// Whether a slot takes part in the turn or runs beside it.
    Lane {
        /// In order; may change the prompt, the history and the result.
        Serial "serial",
        /// In the background; may change none of them.
        Parallel "parallel",
    }
}

words! {
    /// What the history keeps of a delivery.
    HistoryPolicy {
        /// Stored, and sent to the model in later turns.
        Persist "persist",
        /// Stored, but not sent to the model.
        ModelHidden "model_hidden",
        /// Not stored.
        Transient "transient",
    }
}
