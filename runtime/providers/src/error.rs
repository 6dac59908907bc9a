//! Why a provider could not be chosen, or a call to it failed. No text here holds a key.

use std::{path::PathBuf, time::Duration};

use crate::Refusal;

/// For how many timeouts in a row a server may send nothing but keep-alives.
pub(crate) const KEEP_ALIVE_TIMEOUTS: u32 = 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no provider `{id}`; {hint}")]
    UnknownProvider { id: String, hint: String },
    #[error(
        "provider `{provider}` needs a key: set {variable} in the environment, or run `demiurge secret set {variable}`"
    )]
    MissingKey { provider: String, variable: String },
    #[error("the key of provider `{provider}` ({origin}) holds a character that cannot be sent; copy it again")]
    UnusableKey { provider: String, origin: String },
    #[error("the base_url of provider `{provider}` is not an http or https address; mend it in config.yaml")]
    BaseUrl { provider: String },
    #[error(
        "no model is chosen for provider `{provider}`: pass --model, or run \
         `demiurge setup model set --provider {provider} --model NAME`"
    )]
    MissingModel { provider: String },
    #[error(
        "provider `{provider}` has no embeddings; name one that has under `providers.embeddings` in config.yaml, \
         as in `embeddings: {{provider: ollama, model: nomic-embed-text}}`"
    )]
    NoEmbeddings { provider: String },
    #[error("cannot use the fake script {}: {cause}", path.display())]
    Script { path: PathBuf, cause: String },
    /// The provider could not be set up, and a model turned out to be needed.
    #[error(transparent)]
    Unusable(std::sync::Arc<Error>),
    #[error(transparent)]
    Forbidden(#[from] demiurge_surface::policy::Forbidden),
    #[error(transparent)]
    Network(#[from] demiurge_egress::SetupError),
    #[error(transparent)]
    Secrets(#[from] demiurge_egress::SecretError),
    #[error("provider `{provider}` {failure}{}", if *attempts > 1 { format!(" (tried {attempts} times)") } else { String::new() })]
    Call { provider: String, failure: Failure, attempts: u32 },
}

impl Error {
    /// The server's answer, if it turned the request down.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Call { failure: Failure::Refused(refusal), .. } => Some(refusal),
            _ => None,
        }
    }

    /// Whether the model may have worked on the request, and so may charge for it.
    pub fn may_have_cost(&self) -> bool {
        matches!(self, Self::Call { failure, .. } if !matches!(failure, Failure::Refused(_) | Failure::Unreachable { .. }))
    }

    /// Whether the provider is down, overloaded or out of quota, so that another might answer the same request.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Call { failure: Failure::Refused(refusal), .. } => refusal.is_transient() || refusal.is_about_quota(),
            Self::Call { failure, .. } => !matches!(failure, Failure::Malformed(_)),
            _ => false,
        }
    }

    /// Whether the request was refused for its length, so that a shorter history might succeed.
    pub fn is_context_too_long(&self) -> bool {
        self.refusal().is_some_and(Refusal::is_overflow)
    }
}

/// How one attempt ended.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Refused(Refusal),
    #[error("cannot be reached at {origin}: {cause}")]
    Unreachable { origin: String, cause: String },
    #[error("sent nothing for {} s; providers.timeout_seconds in config.yaml sets how long to wait", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error(
        "sent only keep-alives for {} s, which is {KEEP_ALIVE_TIMEOUTS} times providers.timeout_seconds in config.yaml",
        .0.as_secs_f64()
    )]
    Stalled(Duration),
    #[error("broke off its reply: {0}")]
    Interrupted(String),
    #[error("sent something that is not a reply ({0}); check its base_url and api_mode")]
    Malformed(String),
}

impl Failure {
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.is_transient(),
            Self::Unreachable { .. } | Self::Interrupted(_) => true,
            Self::TimedOut(_) | Self::Stalled(_) | Self::Malformed(_) => false,
        }
    }

    /// Makes a server's words fit to show: one short line, without the key that some servers quote back.
    pub(crate) fn cleaned(mut self, key: Option<&str>) -> Self {
        const MOST_CHARACTERS: usize = 600;
        if let Self::Refused(Refusal { reason: text, .. })
        | Self::Unreachable { cause: text, .. }
        | Self::Interrupted(text)
        | Self::Malformed(text) = &mut self
        {
            let hidden = key.map_or_else(|| text.clone(), |key| text.replace(key, "[key]"));
            let words = hidden.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
            *text = words.collect::<Vec<_>>().join(" ");
            if let Some((end, _)) = text.char_indices().nth(MOST_CHARACTERS) {
                text.replace_range(end.., "…");
            }
        }
        self
    }
}
