//! `tools_list`: the turn's catalog.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use serde_json::{Value, json};

use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, text};

pub(super) struct ToolsList(ToolSpec);

pub(super) fn tool() -> ToolsList {
    let description = "Name every tool that you have in this turn, and where it comes from.";
    ToolsList(
        ToolSpec::new("tools_list", description, Schema::object(json!({}), &[]))
            .labelled(Labels::trusted(Effect::Read))
            .for_current_turn(),
    )
}

#[async_trait]
impl Tool for ToolsList {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, _args: Value) -> Result<Prepared<'a>, ToolError> {
        let tools = cx.host.catalog();
        let lines: Vec<String> = tools
            .iter()
            .map(|tool| {
                let gist = tool.description.split(['\n', '。']).next().and_then(|line| line.split(". ").next());
                format!("{} ({}): {}", tool.name, tool.source, text::excerpt(gist.unwrap_or_default(), 200))
            })
            .collect();
        let mut result = ToolResult::json(json!({"success": true, "count": tools.len(), "tools": tools}));
        result.display_output = Some(lines.join("\n"));
        Ok(Prepared::answer(Needs::new("List the tools"), result.with_model_output(lines.join("\n"))))
    }
}
