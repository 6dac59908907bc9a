//! `current_time`: the date and the time of day. A tool gives them, since a prompt that held them could never be cached.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_surface::Zone;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct CurrentTime(ToolSpec);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Args {
    timezone: String,
}

pub(super) fn tool() -> CurrentTime {
    let parameters =
        json!({"timezone": {"type": "string", "description": "An IANA name, in place of the user's zone."}});
    let spec = ToolSpec::new("current_time", "The date and the time of day now.", Schema::object(parameters, &[]));
    CurrentTime(spec.labelled(Labels::trusted(Effect::Read)))
}

#[async_trait]
impl Tool for CurrentTime {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        let zone = match args.timezone.trim() {
            "" => cx.timezone.clone(),
            name => Zone::named(name, "the call").map_err(|unknown| ToolError::invalid(unknown.to_string()))?,
        };
        let now = ToolResult::text(zone.in_words(Timestamp::now()));
        Ok(Prepared::answer(Needs::new("Look at the clock").harmless(), now))
    }
}
