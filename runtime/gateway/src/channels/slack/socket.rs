//! Socket Mode: one WebSocket, on which each envelope is acknowledged once it is stored.

use std::time::Duration;

use demiurge_surface::channels::Credential;
use futures::{SinkExt, StreamExt};
use reqwest::{Client, StatusCode, Upgraded};
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use super::{Slack, checked};
use crate::channel::ChannelError;
use crate::inbox::Inbox;

/// After this much silence the socket is pinged, and after as much again it is taken for dead.
const SILENCE: Duration = Duration::from_secs(30);

/// Listens until Slack asks for a fresh connection, which it does every few hours.
pub async fn listen(slack: &Slack, token: &Credential, client: &Client, inbox: &Inbox) -> Result<(), ChannelError> {
    let ticket = checked(slack.method("apps.connections.open", token)).await?;
    let mut socket = connect(client, ticket["url"].as_str().unwrap_or_default()).await?;
    let broke = |error: tungstenite::Error| ChannelError::Failed(format!("the socket broke: {error}"));
    let mut pinged = false;
    loop {
        let frame = match tokio::time::timeout(SILENCE, socket.next()).await {
            Ok(Some(frame)) => frame.map_err(broke)?,
            Ok(None) => return Err(ChannelError::Failed("Slack closed the socket".into())),
            Err(_) if pinged => return Err(ChannelError::Failed("the socket went silent".into())),
            Err(_) => {
                pinged = true;
                socket.send(Message::Ping(Default::default())).await.map_err(broke)?;
                continue;
            }
        };
        pinged = false;
        let Message::Text(text) = frame else { continue };
        let Ok(Value::Object(mut envelope)) = serde_json::from_str(&text) else { continue };
        let mut take = |field| envelope.remove(field).unwrap_or_default();
        match take("type").as_str() {
            Some("hello") => inbox.connected("connected by Socket Mode"),
            Some("disconnect") if take("reason") == "link_disabled" => {
                return Err(ChannelError::Failed("Socket Mode is turned off in the app's settings".into()));
            }
            Some("disconnect") => return Ok(()),
            Some("events_api" | "slash_commands") => match serde_json::from_value(take("payload")) {
                Ok(payload) => slack.take(payload, inbox).await?,
                Err(error) => inbox.log_ignored(&format!("a payload that is not what Slack documents: {error}")),
            },
            _ => {}
        }
        if let id @ Value::String(_) = take("envelope_id") {
            socket.send(Message::text(json!({"envelope_id": id}).to_string())).await.map_err(broke)?;
        }
    }
}

/// The handshake goes through the HTTP client, so that the operator's proxy and certificate authorities apply.
async fn connect(client: &Client, url: &str) -> Result<WebSocketStream<Upgraded>, ChannelError> {
    let address = url.strip_prefix("ws").ok_or_else(|| ChannelError::Failed("Slack gave no socket address".into()))?;
    let handshake = client
        .get(format!("http{address}"))
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", generate_key());
    let response = crate::api::send(handshake).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(ChannelError::Failed(format!("the socket's handshake was answered {}", response.status())));
    }
    let config = WebSocketConfig::default().max_message_size(Some(1 << 20)).max_frame_size(Some(1 << 20));
    Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, Some(config)).await)
}
