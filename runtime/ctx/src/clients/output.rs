//! What an output slot reads of the turn's outcome, and `ctx.result`.

use demiurge_sandbox::Answer;
use demiurge_sandbox::wit::{output, turn_result};
use serde_json::Value;

use crate::guest::parse;
use crate::script::{Script, double};
use crate::view::{Row, View, row};

pub(super) fn rows<H: OutputHost + ?Sized>() -> Vec<Row> {
    vec![row!(H, output, Output), row!(H, turn_result, Output).serial_only()]
}

pub trait OutputHost: Send + Sync + 'static {
    fn result(&self) -> Option<Value>;

    /// `ctx.result.set`, which changes the result as [`merge_result`] does.
    fn set_result(&self, value: Value);
}

/// An object is merged into an object at the top level. Any other value replaces the result.
pub fn merge_result(result: &mut Option<Value>, value: Value) {
    match (result, value) {
        (Some(Value::Object(members)), Value::Object(more)) => members.extend(more),
        (result, value) => *result = Some(value),
    }
}

impl<H: OutputHost + ?Sized> output::Host for View<'_, H> {
    async fn response_text(&mut self) -> wasmtime::Result<String> {
        Ok(self.guest.response.lock().clone())
    }

    async fn turn_result(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(self.host()?.result().map(|value| value.to_string()))
    }
}

impl<H: OutputHost + ?Sized> turn_result::Host for View<'_, H> {
    async fn set(&mut self, value: String) -> Answer<()> {
        self.guest.context.spend(value.len())?;
        self.host()?.set_result(parse(&value, "the result")?);
        Ok(())
    }
}

double! {
    given {
        /// The model's reply, for an output slot; `ok` unless it is given.
        response: Option<String>,
    }
    noted {
        result: Option<Value>,
    }
}

impl OutputHost for Script {
    fn result(&self) -> Option<Value> {
        self.noted.lock().output.result.clone()
    }

    fn set_result(&self, value: Value) {
        merge_result(&mut self.noted.lock().output.result, value);
    }
}
