//! Which session a request is in: a new one that gets the client's history, or the stored one that a header names.

use axum::http::HeaderMap;
use demiurge_agent::{Sender, new_session_id};
use demiurge_store::{Result, Tx, check_session_id};

use super::error::ApiError;
use crate::http::Refusal;
use crate::hub::Hub;
use crate::inbox::AcceptError;
use crate::records::{BINDINGS, Binding, Party};

/// In a request it names a stored session, and in a response it gives the id of the session that was used.
pub const SESSION_HEADER: &str = "x-demiurge-session";

/// Who is speaking, and in which session.
#[derive(Clone)]
pub struct Thread {
    pub sender: Sender,
    pub session: String,
    /// The sender's name for the session. Without one, the client keeps the history.
    pub name: Option<String>,
}

impl Thread {
    /// A name is the sender's own, so no name leads to another's session or shows that there is one.
    pub async fn open(hub: &Hub, sender: Sender, headers: &HeaderMap) -> Result<Self, ApiError> {
        let name = headers.get(SESSION_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()).trim().to_owned());
        let mut thread = Self { sender, session: new_session_id(), name: name.filter(|name| !name.is_empty()) };
        if let Some(party) = thread.party() {
            check_session_id(&party.conversation)
                .map_err(|error| Refusal::malformed(format!("the header X-Demiurge-Session: {error}")))?;
            let found = thread.find(hub, party).await;
            thread.session = found.map_err(|error| Refusal::from(AcceptError::Store(error)))?;
        }
        Ok(thread)
    }

    fn party(&self) -> Option<Party> {
        let Sender { channel, id, .. } = self.sender.clone();
        Some(Party { channel, conversation: self.name.clone()?, sender: id })
    }

    /// The session that the name is bound to, or else the sender's session of that id, or else a new one.
    async fn find(&self, hub: &Hub, party: Party) -> Result<String> {
        let (binding, stored) = hub
            .store()
            .read(|view| Ok((view.get(BINDINGS, party.key(&hub.core))?, view.session(&party.conversation)?)))?;
        let own = stored.filter(|stored| stored.owner == self.sender.key() && stored.core == hub.core);
        if let Some(session) = binding.and_then(|binding| binding.session).or(own.map(|stored| stored.id)) {
            return Ok(session);
        }
        let (core, fresh) = (hub.core.clone(), self.session.clone());
        // Two first requests may come at once.
        let bind_once = move |tx: &mut Tx<'_>| match tx.get(BINDINGS, party.key(&core))?.and_then(|bound| bound.session)
        {
            Some(session) => Ok(session),
            None => bind(tx, &core, &party, &fresh).map(|()| fresh),
        };
        hub.store().write(bind_once).await
    }

    /// Has the name stand for `session` from now on. It says whether there is a name.
    pub async fn switch_to(&self, hub: &Hub, session: String) -> Result<bool> {
        let (Some(party), core) = (self.party(), hub.core.clone()) else { return Ok(false) };
        hub.store().write(move |tx| bind(tx, &core, &party, &session)).await.map(|()| true)
    }
}

fn bind(tx: &mut Tx<'_>, core: &str, party: &Party, session: &str) -> Result<()> {
    tx.put(BINDINGS, party.key(core), &Binding { session: Some(session.to_owned()), ..Binding::default() })
}
