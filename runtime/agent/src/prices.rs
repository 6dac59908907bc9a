//! What tokens cost, where the model's price is known.

use demiurge_store::Tokens;
use demiurge_surface::Config;
use demiurge_surface::config::Price;

/// The makers' list prices of input, output and cached input, in US dollars for a million tokens.
const LISTED: [(&str, [f64; 3]); 23] = [
    ("gpt-4o", [2.5, 10.0, 1.25]),
    ("gpt-4o-mini", [0.15, 0.6, 0.075]),
    ("gpt-4.1", [2.0, 8.0, 0.5]),
    ("gpt-4.1-mini", [0.4, 1.6, 0.1]),
    ("gpt-5", [1.25, 10.0, 0.125]),
    ("gpt-5-mini", [0.25, 2.0, 0.025]),
    ("gpt-5.4", [2.5, 15.0, 0.25]),
    ("gpt-5.4-mini", [0.75, 4.5, 0.075]),
    ("gpt-5.5", [5.0, 30.0, 0.5]),
    ("claude-haiku-4-5", [1.0, 5.0, 0.1]),
    ("claude-sonnet-4", [3.0, 15.0, 0.3]),
    ("claude-sonnet-4-5", [3.0, 15.0, 0.3]),
    ("claude-sonnet-4-6", [3.0, 15.0, 0.3]),
    ("claude-sonnet-5", [2.0, 10.0, 0.2]),
    ("claude-sonnet-5-5", [2.0, 10.0, 0.1]),
    ("claude-opus-4-5", [5.0, 25.0, 0.5]),
    ("claude-opus-4-6", [5.0, 25.0, 0.5]),
    ("claude-opus-4-7", [5.0, 25.0, 0.5]),
    ("claude-opus-4-8", [5.0, 25.0, 0.5]),
    ("claude-opus-5", [5.0, 25.0, 0.5]),
    ("claude-opus-5-5", [4.0, 20.0, 0.2]),
    ("claude-fable-5", [10.0, 50.0, 1.0]),
    ("claude-fable-5-1", [10.0, 50.0, 0.25]),
];
/// Only Anthropic reports writes to its cache, and it charges this much of the input's price for them.
const CACHE_WRITE_FACTOR: f64 = 1.25;

/// What these tokens of `model` cost in US dollars, at the price in `config.yaml` or else at the list price.
pub(crate) fn cost(config: &Config, model: &str, tokens: Tokens) -> Option<f64> {
    let price = config.providers.prices.get(model).copied().or_else(|| listed(model))?;
    let uncached = tokens.input.saturating_sub(tokens.cache_read).saturating_sub(tokens.cache_write);
    let parts = [
        (uncached, price.input),
        (tokens.cache_read, price.cache_read.unwrap_or(price.input)),
        (tokens.cache_write, price.cache_write.unwrap_or(price.input)),
        (tokens.output, price.output),
    ];
    Some(parts.into_iter().map(|(tokens, rate)| tokens as f64 * rate / 1e6).sum())
}

/// A name may have its maker before it, a date after it, and dots for dashes, as routers write it. Any other
/// difference, such as `-pro`, makes it another model with another price.
fn listed(model: &str) -> Option<Price> {
    let name = model.rsplit('/').next()?.to_lowercase().replace('.', "-");
    let is_date = |rest: &str| rest.starts_with("-20") && rest.chars().all(|c| c.is_ascii_digit() || c == '-');
    let is_it = |listed: &str| name.strip_prefix(listed).is_some_and(|rest| rest.is_empty() || is_date(rest));
    let &(_, [input, output, cached]) = LISTED.iter().find(|(listed, _)| is_it(&listed.replace('.', "-")))?;
    Some(Price { input, output, cache_read: Some(cached), cache_write: Some(input * CACHE_WRITE_FACTOR) })
}
