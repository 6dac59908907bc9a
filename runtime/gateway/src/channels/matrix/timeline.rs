//! A Matrix room's events, and which of them are messages for the agent.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::message::{FileSource, Inbound, InboundFile, Route, conversation_key, entries};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Events {
    pub events: Vec<Event>,
    pub limited: bool,
    pub prev_batch: Option<String>,
}

/// Its content is whatever its sender wrote, so no shape is assumed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    #[serde(rename = "type")]
    kind: String,
    event_id: String,
    pub sender: String,
    state_key: Option<String>,
    content: Value,
    unsigned: Value,
}

/// The events since `me` was invited or walked in. A newly joined room's timeline also holds older ones.
pub fn since_arrival<'a>(events: &'a [Event], me: &str) -> &'a [Event] {
    let is_inside = |membership: &Value| membership == "join" || membership == "invite";
    let is_arrival = |event: &Event| {
        event.is_about(me)
            && is_inside(&event.content["membership"])
            && !is_inside(&event.unsigned["prev_content"]["membership"])
    };
    &events[events.iter().rposition(is_arrival).unwrap_or(0)..]
}

impl Event {
    pub fn is_about(&self, user: &str) -> bool {
        self.kind == "m.room.member" && self.state_key.as_deref() == Some(user)
    }

    pub fn is_encrypted(&self) -> bool {
        self.kind == "m.room.encrypted"
    }

    /// An edit is not a new message, and a notice is a bot's, which is never to be answered.
    pub fn message(&self, room: &str) -> Option<Inbound> {
        let (content, relation) = (&self.content, &self.content["m.relates_to"]);
        if self.kind != "m.room.message" || relation["rel_type"] == "m.replace" {
            return None;
        }
        let body = content["body"].as_str()?;
        let (text, files) = match content["msgtype"].as_str()? {
            "m.text" | "m.emote" if relation["m.in_reply_to"].is_object() && body.starts_with("> <") => {
                (body.split_once("\n\n").map_or(body, |(_quote, own)| own), Vec::new())
            }
            "m.text" | "m.emote" => (body, Vec::new()),
            "m.image" | "m.audio" | "m.video" | "m.file" => {
                // The body is a caption only where the file has a name of its own.
                let name = content["filename"].as_str().unwrap_or(body);
                let source = FileSource::Remote(content["url"].as_str()?.to_owned());
                let file = InboundFile::new(Some(name), content["info"]["mimetype"].as_str(), source);
                (if name == body { "" } else { body }, vec![file])
            }
            _ => return None,
        };
        let thread = relation["event_id"].as_str().filter(|_| relation["rel_type"] == "m.thread");
        (!text.trim().is_empty() || !files.is_empty()).then(|| Inbound {
            service_id: Some(self.event_id.clone()),
            conversation: conversation_key("matrix:room", &[room], thread),
            sender: self.sender.clone(),
            sender_name: None,
            text: text.trim().to_owned(),
            files,
            metadata: entries(
                json!({"matrix_room_id": room, "matrix_event_id": self.event_id, "matrix_sender": self.sender}),
            ),
            route: Route { thread: thread.map(str::to_owned), ..Route::to(room) },
        })
    }
}
