//! What `demiurge run --json` reports, and the probe that runs a few lines of Python in a slot.

use serde::Deserialize;
use serde_json::Value;

use crate::{Output, dedent};

#[derive(Debug, Deserialize)]
pub struct Turn {
    pub ok: bool,
    #[serde(deserialize_with = "or_empty")]
    pub session_id: String,
    #[serde(deserialize_with = "or_empty")]
    pub turn_id: String,
    #[serde(deserialize_with = "or_empty")]
    pub response: String,
    pub result: Value,
    /// Empty if there was none.
    #[serde(deserialize_with = "or_empty")]
    pub error: String,
    pub deliveries: Vec<Delivery>,
    pub slots: Vec<SlotReport>,
    #[serde(skip)]
    pub code: i32,
    /// Both streams.
    #[serde(skip)]
    pub printed: String,
}

#[derive(Debug, Deserialize)]
pub struct Delivery {
    pub kind: String,
    #[serde(deserialize_with = "or_empty")]
    pub text: String,
    pub artifacts: Vec<Value>,
}

#[derive(Debug, Deserialize)]
pub struct SlotReport {
    pub id: String,
    pub phase: String,
    pub status: String,
    /// Empty if there was none.
    #[serde(deserialize_with = "or_empty")]
    pub error: String,
    pub millis: f64,
}

fn or_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Turn {
    #[track_caller]
    pub fn of(output: &Output) -> Self {
        let turn = serde_json::from_value(output.json()).unwrap_or_else(|error| panic!("{error} in:\n{output}"));
        Self { code: output.code, printed: output.printed(), ..turn }
    }

    /// Each delivery's kind and text.
    pub fn sent(&self) -> Vec<(&str, &str)> {
        self.deliveries.iter().map(|delivery| (&*delivery.kind, &*delivery.text)).collect()
    }

    #[track_caller]
    pub fn slot(&self, id: &str) -> &SlotReport {
        self.slots.iter().find(|slot| slot.id == id).unwrap_or_else(|| panic!("{id} did not run:\n{}", self.printed))
    }
}

/// What a snippet returned or raised.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Probe {
    returned: Value,
    /// The exception's class and its bases; empty if the snippet returned.
    pub raised: Vec<String>,
    pub message: String,
}

const MARK: &str = "probed:";

impl Probe {
    /// An output slot that runs `body` as an async function of `ctx`, with `json`, `os` and `Path` imported.
    pub fn module(body: &str) -> String {
        let template = r#"
            import json, os
            from pathlib import Path

            async def snippet(ctx):
            BODY

            async def process(ctx):
                try:
                    found = dict(returned=await snippet(ctx))
                except Exception as raised:
                    found = dict(raised=[kind.__name__ for kind in type(raised).mro()], message=str(raised))
                ctx.output.notice("MARK" + json.dumps(found))
        "#;
        dedent(template).replace("MARK", MARK).replace("BODY", &textwrap::indent(dedent(body).trim_end(), "    "))
    }

    /// What the slot made by [`Probe::module`] reported in `turn`.
    #[track_caller]
    pub fn of(turn: &Turn) -> Self {
        let report = turn.deliveries.iter().find_map(|delivery| delivery.text.strip_prefix(MARK));
        serde_json::from_str(report.unwrap_or_else(|| panic!("the probe did not report:\n{}", turn.printed))).unwrap()
    }

    /// The returned value; panics if the snippet raised.
    #[track_caller]
    pub fn value(&self) -> Value {
        assert!(self.raised.is_empty(), "the probe raised {}: {}", self.raised[0], self.message);
        self.returned.clone()
    }

    /// The exception's message; panics unless the snippet raised `class` or a subclass of it.
    #[track_caller]
    pub fn error(&self, class: &str) -> String {
        assert!(self.raised.iter().any(|raised| raised == class), "expected {class}, got {self:?}");
        self.message.clone()
    }
}
