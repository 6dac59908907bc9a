//! A server's resources and prompts. They are reached through tools of ours, so that they pass the gate like its own.

use std::time::Duration;

use serde_json::{Value, json};

use super::connection::{Connection, Fault, List};

/// A tool that is offered for a server which has resources, or prompts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    ListResources,
    ReadResource,
    ListPrompts,
    GetPrompt,
}

impl Feature {
    /// Those that have something to give. The SDKs announce both kinds for every server, so the lists decide.
    pub(super) async fn of(connection: &Connection, patience: Duration) -> Result<Vec<Self>, Fault> {
        let has = |list| connection.has_any(list, patience);
        let (resources, templates, prompts) =
            tokio::try_join!(has(List::Resources), has(List::Templates), has(List::Prompts))?;
        let resources = (resources || templates).then_some([Self::ListResources, Self::ReadResource]);
        Ok(resources.into_iter().chain(prompts.then_some([Self::ListPrompts, Self::GetPrompt])).flatten().collect())
    }

    /// What follows the server's prefix in the tool's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::ListResources => "list_resources",
            Self::ReadResource => "read_resource",
            Self::ListPrompts => "list_prompts",
            Self::GetPrompt => "get_prompt",
        }
    }

    /// The call for what a person typed after `/SERVER:`, which is nothing, or a prompt with its `NAME=VALUE` arguments.
    pub fn typed(text: &str) -> Option<(Self, Value)> {
        // Phones curl the quotation marks that are typed on them.
        let text = text.replace(['“', '”'], "\"");
        // A shell's words end at a `#`, and the rest of the line must not be lost.
        let marks = |text: &str| text.matches('#').count();
        let words = shlex::split(&text).filter(|words| marks(&words.concat()) == marks(&text))?;
        let Some((name, arguments)) = words.split_first() else { return Some((Self::ListPrompts, json!({}))) };
        let arguments = arguments.iter().map(|word| word.split_once('=').map(|(name, value)| (name, value.to_owned())));
        Some((Self::GetPrompt, json!({"name": name, "arguments": arguments.collect::<Option<Value>>()?})))
    }

    /// As a server would list it.
    pub(super) fn entry(self) -> Value {
        let text = json!({"type": "string"});
        let (description, mut schema) = match self {
            Self::ListResources => ("List the resources of this server, and its URI templates.", json!({})),
            Self::ReadResource => {
                ("Read a resource of this server.", json!({"properties": {"uri": text}, "required": ["uri"]}))
            }
            Self::ListPrompts => ("List the prompts of this server, with their arguments.", json!({})),
            Self::GetPrompt => {
                let arguments = json!({"type": "object", "additionalProperties": text});
                let schema = json!({"properties": {"name": text, "arguments": arguments}, "required": ["name"]});
                ("Get a prompt of this server, filled in with the arguments.", schema)
            }
        };
        schema["type"] = "object".into();
        json!({"name": self.name(), "description": description, "inputSchema": schema})
    }

    /// Gives what the server answered in the shape of a tool's result.
    pub(super) async fn call(self, connection: &Connection, args: Value, patience: Duration) -> Result<Value, Fault> {
        let content = match self {
            Self::ListResources => {
                let mut entries = connection.list(List::Resources, patience).await?;
                entries.extend(connection.list(List::Templates, patience).await?);
                index(&entries)
            }
            Self::ListPrompts => index(&connection.list(List::Prompts, patience).await?),
            Self::ReadResource => {
                let read = connection.ask("resources/read", json!({"uri": args["uri"]}), patience).await?;
                items(&read["contents"]).map(|part| json!({"type": "resource", "resource": part})).collect()
            }
            Self::GetPrompt => {
                let arguments = args["arguments"].as_object().cloned().unwrap_or_default();
                let wanted = json!({"name": args["name"], "arguments": arguments});
                prompt(&connection.ask("prompts/get", wanted, patience).await?["messages"])
            }
        };
        Ok(json!({"content": content}))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A line for each resource, template or prompt.
fn index(entries: &[Value]) -> Vec<Value> {
    let line = |entry: &Value| {
        let arguments = items(&entry["arguments"]).filter_map(|argument| {
            let name = argument["name"].as_str()?;
            Some(if argument["required"] == true { format!("{name}=…") } else { format!("[{name}=…]") })
        });
        let words = ["uri", "uriTemplate", "name", "mimeType"].into_iter().filter_map(|field| entry[field].as_str());
        let heading = words.map(String::from).chain(arguments).collect::<Vec<_>>().join(" ");
        match entry["description"].as_str().filter(|about| !about.trim().is_empty()) {
            Some(about) => format!("- {heading}: {}", about.split_whitespace().collect::<Vec<_>>().join(" ")),
            None => format!("- {heading}"),
        }
    };
    if entries.is_empty() {
        return vec!["There are none.".into()];
    }
    entries.iter().map(|entry| line(entry).into()).collect()
}

/// The blocks of a prompt's messages. They become one text, so those of a dialogue are each headed by their role.
fn prompt(messages: &Value) -> Vec<Value> {
    let is_dialogue = items(messages).any(|message| message["role"] != "user");
    let blocks = items(messages).flat_map(|message| {
        let heading = message["role"].as_str().filter(|_| is_dialogue).map(|role| format!("[{role}]").into());
        heading.into_iter().chain([message["content"].clone()])
    });
    blocks.collect()
}
