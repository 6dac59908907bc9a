//! The store through its public API.

mod copies;
mod damage;
mod state;
mod turns;
mod writing;

use std::path::PathBuf;

use demiurge_store::{Message, OpenTurn, Role, Session, Store, Turn, TurnStatus};

struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("store.redb")
    }

    /// Each handle has its own descriptors and locks, so two of them meet as two processes would.
    fn open(&self) -> Store {
        Store::open(self.path()).unwrap()
    }
}

async fn begin(store: &Store, session: &str) -> OpenTurn {
    let locked = store.lock_session(session).await.unwrap();
    let session = locked.session().cloned().unwrap_or_else(|| Session::new(session, "assistant", "operator"));
    locked.begin(session, Turn::new("operator"))
}

async fn finish(turn: &OpenTurn) {
    turn.finish(TurnStatus::Completed, None, |_| Ok(())).await.unwrap();
}

/// A whole turn in which `text` is answered with `re: text`. Returns its id.
async fn exchange(store: &Store, session: &str, text: &str) -> String {
    let turn = begin(store, session).await;
    turn.push(Message::new(Role::User, text));
    turn.push(Message::new(Role::Assistant, format!("re: {text}")));
    finish(&turn).await;
    turn.id().into()
}

fn texts(store: &Store, session: &str) -> Vec<String> {
    let messages = store.read(|view| view.last_messages(session, usize::MAX)).unwrap();
    messages.into_iter().map(|message| message.text).collect()
}
