//! The store through its public API.

mod chain;
mod copies;
mod damage;
mod state;
mod turns;
mod writing;

use std::path::PathBuf;

use demiurge_store::{Message, OpenTurn, Role, Session, Store, Turn, TurnStatus};
use demiurge_surface::Home;

struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(scratch.home().runtime_dir()).unwrap();
        scratch
    }

    fn path(&self) -> PathBuf {
        self.home().store_path()
    }

    fn home(&self) -> Home {
        Home::at(self.0.path())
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
