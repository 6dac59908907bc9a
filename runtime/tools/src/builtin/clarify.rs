//! `clarify`: a question for the person.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct Clarify(ToolSpec);

#[derive(Deserialize)]
struct Args {
    question: String,
    #[serde(default)]
    choices: Vec<String>,
}

pub(super) fn tool() -> Clarify {
    let parameters = json!({
        "question": {"type": "string", "minLength": 1, "maxLength": 4000},
        "choices": {"type": "array", "items": {"type": "string", "maxLength": 500}, "maxItems": 4},
    });
    let description = "Ask the user something that you cannot go on without. Offer likely answers as choices; \
        the user may still write their own.";
    Clarify(
        ToolSpec::new("clarify", description, Schema::object(parameters, &["question"]))
            .labelled(Labels::trusted(Effect::Read)),
    )
}

#[async_trait]
impl Tool for Clarify {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { question, mut choices } = arguments(args)?;
        choices.retain(|choice| !choice.trim().is_empty());
        Ok(Prepared::new(Needs::new(format!("Ask: {question}")), async move {
            if let Some(answer) = cx.host.clarify(&question, &choices).await {
                let data = json!({"question": question, "answer": answer});
                return Ok(ToolResult::text(format!("The user answered: {answer}")).with_data(data));
            }
            let listed: String =
                choices.iter().zip(1..).map(|(choice, number)| format!("\n{number}. {choice}")).collect();
            let result = ToolResult { terminate: true, ..ToolResult::text(format!("{question}{listed}")) };
            Ok(result
                .with_model_output("The question was sent. The user's next message may answer it.")
                .with_data(json!({"needs_user": true, "question": question, "choices": choices})))
        }))
    }
}
