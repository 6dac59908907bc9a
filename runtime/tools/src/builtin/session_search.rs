//! `session_search`: the sender's own earlier conversations.

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name};
use demiurge_store::{Hit, Session, SessionFilter, View};
use demiurge_surface::Risk;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::blocking;
use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments, text};

const MAX_RESULTS: usize = 50;
const MAX_MESSAGE_CHARS: usize = 800;

pub(super) struct SessionSearch(ToolSpec);

#[derive(Deserialize)]
struct Args {
    #[serde(default)]
    query: String,
    #[serde(default)]
    session_id: String,
    limit: Option<usize>,
}

pub(super) fn tool() -> SessionSearch {
    let parameters = json!({
        "query": {"type": "string", "maxLength": 500, "description": "Words that a message must all contain."},
        "session_id": {"type": "string", "description": "Look in this session alone; without a query, at its last messages."},
        "limit": {"type": "integer", "minimum": 1, "default": 10},
    });
    let description = "Look through your earlier conversations with this user. With no arguments it lists them.";
    let spec = ToolSpec::new("session_search", description, Schema::object(parameters, &[]))
        .labelled(Labels::private(Effect::Read));
    SessionSearch(spec.needing(Capability::bare(Name::SessionRead)).prompting(Risk::Medium).for_current_turn())
}

#[async_trait]
impl Tool for SessionSearch {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        let summary = match (args.query.trim(), args.session_id.as_str()) {
            ("", "") => "List your sessions".to_owned(),
            ("", session) => format!("Read session {session}"),
            (query, _) => format!("Search your sessions for: {query}"),
        };
        let (store, owner, current) = (cx.store.clone(), cx.owner.to_owned(), cx.session_id.to_owned());
        let search = blocking(move || {
            let found = store.read(|view| args.search(view, &owner, &current)).map_err(ToolError::failed)?;
            // Another's session gets the same answer as one that never was.
            found.map(ToolResult::json).ok_or_else(|| ToolError::invalid("This user has no session with that id."))
        });
        Ok(Prepared::new(Needs::new(summary), search))
    }
}

impl Args {
    fn search(&self, view: &View<'_>, owner: &str, current: &str) -> demiurge_store::Result<Option<Value>> {
        let limit = self.limit.unwrap_or(10).min(MAX_RESULTS);
        let own = SessionFilter { owner: Some(owner), core: None, top_level: true };
        let hits = match (self.query.trim(), self.session_id.trim()) {
            ("", "") => {
                let sessions: Vec<Value> = view.sessions(own, limit)?.iter().map(describe_session).collect();
                return Ok(Some(json!({"sessions": sessions})));
            }
            (query, "") => view.search(own, query, limit)?,
            (query, id) => {
                if id != current && view.session(id)?.is_none_or(|session| session.owner != owner) {
                    return Ok(None);
                }
                view.search_session(id, query, limit)?.into_iter().rev().collect()
            }
        };
        Ok(Some(json!({"results": hits.iter().map(describe_hit).collect::<Vec<_>>(), "count": hits.len()})))
    }
}

fn describe_session(session: &Session) -> Value {
    json!({"session_id": session.id, "title": session.title, "updated_at": session.updated, "message_count": session.messages})
}

fn describe_hit(Hit { session, message }: &Hit) -> Value {
    json!({
        "session_id": session,
        "message_id": message.id,
        "turn_id": message.turn,
        "role": message.role,
        "created_at": message.at,
        "content": text::excerpt(&message.text, MAX_MESSAGE_CHARS),
    })
}
