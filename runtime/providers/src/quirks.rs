//! What one server demands of requests for one model: what is known beforehand, and what its refusals teach.

use std::collections::{HashMap, HashSet};

use demiurge_surface::config::ApiMode;

use crate::{Image, Refusal, Request, schema::SchemaForm};

/// Fields that are sent unasked, and that some compatible servers refuse, with the words by which they do.
const OPTIONAL_FIELDS: [(&str, &[&str]); 4] = [
    ("stream_options", &["stream_options"]),
    ("cache_control", &["cache_control"]),
    ("prompt_cache_key", &["prompt_cache_key"]),
    ("include", &["'include'", "\"include\"", "`include`", "encrypted content is not supported"]),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Quirks {
    pub protocol: ApiMode,
    pub refused_fields: Vec<&'static str>,
    /// Whether two messages of the assistant in a row must be joined.
    pub alternating_roles: bool,
    /// Whether a message with tool calls can have no text, as with Mistral's older models.
    pub calls_without_text: bool,
    pub call_ids: CallIds,
    pub images_in_results: bool,
    pub reasoning: Replay,
    /// Whether reasoning is valid only while all before it is unchanged, as Claude's is.
    pub signed_prefix: bool,
    /// Whether every step of tool calls must carry a signature, as Gemini's must.
    pub thought_signatures: bool,
    /// Set for one call, after the reasoning that it sent was refused.
    pub without_reasoning: bool,
    pub low_max_tokens: bool,
    pub refused_images: HashSet<blake3::Hash>,
    schemas: SchemaForm,
    /// The tools whose schemas need a plainer form than the rest.
    refused_schemas: HashMap<String, SchemaForm>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CallIds {
    #[default]
    Any,
    /// Letters, digits, `_` and `-`.
    Plain,
    /// Nine letters and digits, which every server takes.
    Short,
}

/// Which messages have their reasoning sent back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Replay {
    #[default]
    WithToolCalls,
    Always,
    /// Every message must have some, as DeepSeek demands.
    Required,
}

/// A way to ask again after a refusal.
pub(crate) struct Workaround {
    pub quirks: Quirks,
    /// Completes "the request is sent again".
    pub change: String,
}

impl Quirks {
    /// The model's name counts as well as the provider's, since routers and proxies pass on their servers' rules.
    pub fn known(protocol: ApiMode, provider: &str, model: &str) -> Self {
        let model = model.to_lowercase();
        let is = |names: &[&str]| names.iter().any(|name| provider == *name || model.contains(name));
        let (is_chat, is_anthropic) = (protocol == ApiMode::OpenaiChat, protocol == ApiMode::AnthropicMessages);
        let is_mistral = is(&["mistral", "ministral", "magistral", "codestral", "devstral", "pixtral"]);
        Self {
            protocol,
            refused_fields: if provider == "mistral" { vec!["stream_options"] } else { Vec::new() },
            alternating_roles: is_mistral || is(&["gemma"]),
            call_ids: match () {
                () if is_mistral => CallIds::Short,
                () if !is_chat || is(&["claude"]) => CallIds::Plain,
                () => CallIds::Any,
            },
            images_in_results: is_anthropic,
            reasoning: match () {
                () if is(&["deepseek"]) => Replay::Required,
                () if is_chat => Replay::WithToolCalls,
                () => Replay::Always,
            },
            signed_prefix: is(&["claude"]) || is_anthropic && !is(&["deepseek", "minimax", "kimi", "glm", "qwen"]),
            thought_signatures: provider == "gemini",
            schemas: if is(&["gemini"]) { SchemaForm::Simple } else { SchemaForm::Standard },
            ..Self::default()
        }
    }

    pub fn schema_form(&self, tool: &str) -> SchemaForm {
        self.refused_schemas.get(tool).map_or(self.schemas, |own| self.schemas.max(*own))
    }

    pub fn refuses(&self, image: &Image) -> bool {
        !self.refused_images.is_empty() && self.refused_images.contains(&image.hash())
    }

    /// What might answer this refusal, the likeliest first. Only one that changes the request is worth trying.
    pub fn workarounds(&self, refusal: &Refusal, request: &Request<'_>) -> Vec<Workaround> {
        let mut found = Vec::new();
        let mut offer = |applies: bool, change: &str, edit: &dyn Fn(&mut Self)| {
            if applies {
                let mut quirks = self.clone();
                edit(&mut quirks);
                found.push(Workaround { quirks, change: change.into() });
            }
        };
        let says = |signs: &[&str]| refusal.mentions(signs);
        offer(says(&["max_tokens", "max_completion_tokens"]), "with a lower max_tokens", &|quirks| {
            quirks.low_max_tokens = true
        });
        if refusal.is_overflow() || refusal.is_about_tool_count() {
            return found;
        }
        for (field, signs) in OPTIONAL_FIELDS {
            offer(says(signs), &format!("without `{field}`"), &|quirks| quirks.refused_fields.push(field));
        }
        let lacks = says(&["passed back", "missing"]);
        let lacks_signature = lacks && says(&["thought_signature", "thought signature"]);
        let lacks_reasoning = lacks && says(&["reasoning_content", "content[].thinking"]);
        offer(lacks_signature, "with a thought signature for each step", &|quirks| quirks.thought_signatures = true);
        offer(lacks_reasoning, "with reasoning in every message", &|quirks| {
            (quirks.reasoning, quirks.signed_prefix) = (Replay::Required, false);
        });
        let is_about_reasoning = says(&["signature", "thinking", "reasoning", "encrypted", "'rs_"]);
        offer(
            is_about_reasoning && !lacks_signature && !lacks_reasoning,
            "without the model's earlier reasoning",
            &|quirks| {
                quirks.without_reasoning = true;
                if says(&["reasoning_content"]) {
                    quirks.reasoning = Replay::WithToolCalls;
                }
            },
        );
        offer(says(&["content or tool_calls"]), "without the text beside its tool calls", &|quirks| {
            quirks.calls_without_text = true
        });
        let is_about_ids = says(&["call id", "call_id", "tool_use.id", "tool_use_id", "`tool_use` ids", "].id"]);
        offer(is_about_ids, "with short ids for its tool calls", &|quirks| quirks.call_ids = CallIds::Short);

        if says(&["schema", "parameters", "function_declarations", "grammar", "tools.", "tools["]) {
            let blamed = blamed_tool(refusal, request);
            for (tool, form) in
                [blamed, None].into_iter().flat_map(|tool| [(tool, SchemaForm::Simple), (tool, SchemaForm::Described)])
            {
                let change = format!(
                    "with a plainer schema for {}",
                    tool.map_or("each tool".into(), |tool| format!("`{tool}`"))
                );
                offer(form > tool.map_or(self.schemas, |tool| self.schema_form(tool)), &change, &|quirks| match tool {
                    Some(tool) => drop(quirks.refused_schemas.insert(tool.into(), form)),
                    None => quirks.schemas = form,
                });
            }
        }
        // Chat templates word this in their own ways, so it is also tried when nothing else explains the refusal.
        let may_be_roles = says(&["role", "alternat", "consecutive", "successive"])
            || refusal.is_about_content() && !is_about_images(refusal);
        offer(may_be_roles, "with the assistant's consecutive messages joined", &|quirks| {
            quirks.alternating_roles = true
        });
        found
    }
}

pub(crate) fn is_about_images(refusal: &Refusal) -> bool {
    refusal.mentions(&["image", "vision", "multimodal", "multi-modal", "mmproj"])
}

/// The tool that a refusal names, by its name or by its place in the list.
fn blamed_tool<'a>(refusal: &Refusal, request: &Request<'a>) -> Option<&'a str> {
    let is_named =
        |name: &str| refusal.words().split(['\'', '"', '`']).skip(1).any(|quoted| quoted.eq_ignore_ascii_case(name));
    let place = ["function_declarations[", "tools[", "tools."].iter().find_map(|start| {
        let (_, rest) = refusal.words().split_once(start)?;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
    });
    let by_place = place.and_then(|place| request.tools.get(place));
    by_place.or_else(|| request.tools.iter().find(|tool| is_named(tool.sent_name()))).map(|tool| tool.name())
}
