//! `limits` in the policy: the most that each of a home's limits can be.

use std::num::NonZeroUsize;

use serde::Deserialize;

use super::layer::not_blank;
use crate::{Limits, Policy, Seconds, Size};

/// A limit that a ceiling has brought down.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lowered {
    /// Its key under `limits`.
    pub name: &'static str,
    pub to: String,
}

/// What follows `limits.NAME` in a refusal, so that nobody tries to raise it in vain. It is empty without a ceiling, and
/// names no file, since any sender may be shown it.
pub fn capped(name: &str) -> String {
    let mut limits = Limits::default();
    for layer in Policy::current().layers() {
        layer.limits.lower(&mut limits);
    }
    let ceiling = limits.ceilings.set().find(|(key, _)| *key == name);
    ceiling.map(|(_, most)| format!(", which the policy caps at {most}")).unwrap_or_default()
}

/// `limits.NAME` as a refusal names it, with its ceiling if the policy has one.
pub fn cite_limit(name: &str) -> String {
    format!("limits.{name}{}", capped(name))
}

macro_rules! ceilings {
    ($($name:ident: $kind:ty,)*) => {
        #[derive(Debug, Clone, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Ceilings {
            $(#[serde(deserialize_with = "not_blank")] pub $name: Option<$kind>,)*
            #[serde(deserialize_with = "not_blank")]
            pub daily_tokens: Option<u64>,
        }

        impl Ceilings {
            /// Those that are set, by their keys under `limits`.
            pub(super) fn set(&self) -> impl Iterator<Item = (&'static str, String)> {
                let all = [
                    $(self.$name.map(|most| (stringify!($name), most.to_string())),)*
                    self.daily_tokens.map(|most| ("daily_tokens", most.to_string())),
                ];
                all.into_iter().flatten()
            }

            /// Brings `limits` down to these, and has it remember them for the figures that manifests and recipes set.
            pub fn lower(&self, limits: &mut Limits) -> Vec<Lowered> {
                let mut lowered = Vec::new();
                $(
                    limits.ceilings.$name = self.$name.into_iter().chain(limits.ceilings.$name).min();
                    if let Some(ceiling) = self.$name.filter(|ceiling| *ceiling < limits.$name) {
                        limits.$name = ceiling;
                        lowered.push(Lowered { name: stringify!($name), to: ceiling.to_string() });
                    }
                )*
                limits.ceilings.daily_tokens = self.daily_tokens.into_iter().chain(limits.ceilings.daily_tokens).min();
                if let Some(ceiling) = self.daily_tokens.filter(|most| limits.daily_tokens.is_none_or(|own| *most < own)) {
                    limits.daily_tokens = Some(ceiling);
                    lowered.push(Lowered { name: "daily_tokens", to: ceiling.to_string() });
                }
                lowered
            }
        }
    };
}

ceilings! {
    call_timeout_seconds: Seconds,
    package_timeout_seconds: Seconds,
    memory: Size,
    call_memory: Size,
    call_context: Size,
    call_output: Size,
    call_deliveries: usize,
    call_writes: Size,
    state_value: Size,
    state_scope: Size,
    http_body: Size,
    artifact: Size,
    inbound_message: Size,
    child_depth: usize,
    children_per_turn: usize,
    live_instances: NonZeroUsize,
    live_turns: NonZeroUsize,
    waiting_messages: NonZeroUsize,
    connections: NonZeroUsize,
    context_tokens: NonZeroUsize,
    context_turns: usize,
    package_daily_tokens: u64,
    call_model_requests: usize,
}
