//! Why a provider could not be chosen, or a call to it failed. No text here holds a key.

use std::{path::PathBuf, time::Duration};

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
    #[error("cannot use the fake script {}: {cause}", path.display())]
    Script { path: PathBuf, cause: String },
    #[error(transparent)]
    Network(#[from] demiurge_egress::SetupError),
    #[error(transparent)]
    Secrets(#[from] demiurge_egress::SecretError),
    #[error("provider `{provider}` {failure}{}", if *attempts > 1 { format!(" (tried {attempts} times)") } else { String::new() })]
    Call { provider: String, failure: Failure, attempts: u32 },
}

impl Error {
    /// Whether the request was refused for its length, so that a shorter history might succeed.
    pub fn is_context_too_long(&self) -> bool {
        const SIGNS: [&str; 8] = [
            "context length",
            "context_length",
            "context size",
            "context window",
            "prompt is too long",
            "input is too long",
            "exceeded model token limit",
            "range of input length",
        ];
        let Self::Call { failure: Failure::Refused { status, reason, .. }, .. } = self else { return false };
        let reason = reason.to_lowercase();
        *status == 413 || SIGNS.iter().any(|sign| reason.contains(sign))
    }
}

/// How one attempt ended.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("refused the request (HTTP {status}): {reason}{}", advice(*status, *retry_after))]
    Refused { status: u16, reason: String, retry_after: Option<Duration> },
    #[error("cannot be reached at {origin}: {cause}")]
    Unreachable { origin: String, cause: String },
    #[error("sent nothing for {} s; providers.timeout_seconds in config.yaml sets how long to wait", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("broke off its reply: {0}")]
    Interrupted(String),
    #[error("sent something that is not a reply ({0}); check its base_url and api_mode")]
    Malformed(String),
}

fn advice(status: u16, retry_after: Option<Duration>) -> String {
    match (status, retry_after) {
        (_, Some(wait)) if wait.as_secs() > 0 => format!("; it asks to wait {} s", wait.as_secs()),
        (401, _) => "; `demiurge setup status` shows where the key comes from".into(),
        (300..=399 | 404, _) => "; check its base_url and the model's name".into(),
        _ => String::new(),
    }
}

impl Failure {
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            // An empty account also answers 429, and waiting does not fill it.
            Self::Refused { status: 429, reason, .. } => !reason.contains("insufficient_quota"),
            Self::Refused { status, .. } => matches!(status, 408 | 409 | 500 | 502..),
            Self::Unreachable { .. } | Self::Interrupted(_) => true,
            Self::TimedOut(_) | Self::Malformed(_) => false,
        }
    }

    /// Makes a server's words fit to show: one short line, without the key that some servers quote back.
    pub(crate) fn cleaned(mut self, key: Option<&str>) -> Self {
        const MOST_CHARACTERS: usize = 600;
        if let Self::Refused { reason: text, .. }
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
