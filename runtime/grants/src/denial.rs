//! What a holder is told when it lacks a capability.

use std::fmt;

use crate::Capability;

/// Where the missing grant would go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The operator's own code: its manifest, by core-relative path.
    Manifest(String),
    /// A package's code, whose manifest grants nothing without consent.
    Package { package: String, core: String },
    /// The model's tools: `capabilities.defaults` in `agent.yaml`.
    Defaults,
    /// No grant would help, since this setting denies it.
    Lift(String),
    /// The code of `run_python`, which no grant widens.
    Python,
}

/// A refusal that names the capability and the line or command that would grant it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub needed: Capability,
    pub remedy: Remedy,
}

impl Denial {
    /// How its message starts. A guest's traceback comes back as text, so this is how a denial is found in one.
    pub const OPENING: &str = "capability denied";
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needed = self.needed.to_string();
        let lead = if self.remedy == Remedy::Python { "" } else { " To allow it," };
        write!(f, "{}: {needed}.{lead} ", Self::OPENING)?;
        match &self.remedy {
            Remedy::Manifest(path) => write!(f, "add `- {needed}` under `capabilities:` in {path}"),
            Remedy::Defaults => write!(f, "add `{needed}: {{}}` under `capabilities.defaults` in agent.yaml"),
            Remedy::Lift(setting) => write!(f, "change {setting}"),
            Remedy::Python => f.write_str("run_python only reads, and writes in /tmp; use another tool for the rest"),
            Remedy::Package { package, core } => {
                write!(
                    f,
                    "run `demiurge package approve {} --core {} --grant {}`",
                    word(package),
                    word(core),
                    word(&needed)
                )
            }
        }
    }
}

impl std::error::Error for Denial {}

/// A guest chooses the target of a denial, and the operator may paste the command into a shell.
fn word(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| "''".to_owned(), |quoted| quoted.into_owned())
}
