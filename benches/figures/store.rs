//! What the store costs a turn, and how fast commands read a large one.

use std::time::Instant;

use demiurge_harness::Home;
use demiurge_store::{
    Activity, Fragment, Message, Role, Scope, Session, StateOp, Store, Table, Tokens, Turn, TurnStatus, new_id,
};

use crate::measure::{cpu_time, figure, median_of, millis};

const INBOX: Table<String> = Table::new("inbox");
const OUTBOX: Table<String> = Table::new("outbox");

const TURNS: usize = 100_000;
const SESSION_TURNS: usize = 20;
const AT_ONCE: usize = 500;

pub fn run() {
    let home = Home::new();
    let store = Store::open(home.path.join("runtime/store.redb")).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(costs(&store, "a new store"));
    runtime.block_on(fill(&store));
    figure("100,000 turns on disk", store.path().metadata().unwrap().len() as f64 / f64::from(1 << 20), "MiB");
    runtime.block_on(costs(&store, "100,000 turns"));
    let middle = store.read(|view| view.last_messages("s2500", 1)).unwrap().remove(0).turn;
    drop(store);
    for (name, args) in
        [("sessions list", &["sessions", "list"][..]), ("trace", &["trace"]), ("trace TURN", &["trace", &middle])]
    {
        millis(&format!("`demiurge {name}`, 100,000 turns"), median_of(15, || home.ok(args)));
    }
}

async fn costs(store: &Store, size: &str) {
    const RUNS: u32 = 500;
    let (scope, cpu) = (|| Scope::Core("assistant".into()), || cpu_time(std::process::id()));
    let before = cpu();
    for number in 0..RUNS {
        store
            .write(move |tx| tx.change_state(&scope(), StateOp::Set, "count", number.into(), Default::default()))
            .await
            .unwrap();
    }
    millis(&format!("one commit, CPU, {size}"), (cpu() - before) / RUNS);
    let read = median_of(2000, || store.read(|view| view.state(&scope(), "count")).unwrap());
    figure(&format!("one read of state, {size}"), read.as_secs_f64() * 1e6, "µs");
    let before = cpu();
    for number in 0..RUNS as usize {
        turn(store, &format!("{size} {}", number / SESSION_TURNS)).await;
    }
    millis(&format!("the store's share of a gateway's turn, CPU, {size}"), (cpu() - before) / RUNS);
}

async fn fill(store: &Store) {
    for first in (0..TURNS / SESSION_TURNS).step_by(AT_ONCE) {
        let mut sessions = tokio::task::JoinSet::new();
        for number in first..first + AT_ONCE {
            let store = store.clone();
            sessions.spawn(async move {
                for _ in 0..SESSION_TURNS {
                    turn(&store, &format!("s{number}")).await;
                }
            });
        }
        sessions.join_all().await;
    }
}

/// What a gateway reads and writes for one message: it is accepted, answered through two slots, and sent.
async fn turn(store: &Store, id: &str) {
    let (text, message) = ("word ".repeat(20), new_id("in"));
    let (key, body) = (message.clone(), text.clone());
    store.write(move |tx| tx.put(INBOX, key, &body)).await.unwrap();

    let locked = store.lock_session(id).await.unwrap();
    let session = locked.session().cloned().unwrap_or_else(|| Session::new(id, "assistant", format!("webhook:{id}")));
    let turn = locked.begin(session, Turn::new("webhook:person"));
    turn.earlier(0, usize::MAX, |message| message.text.len()).unwrap();
    let tokens = Tokens { input: 4000, output: 20, ..Tokens::default() };
    let slot = |phase: &str| Activity::Slot {
        component: format!("agent/{phase}/base_{phase}"),
        phase: phase.into(),
        parallel: false,
        status: "ok".into(),
        error: None,
        prompt: vec![Fragment { role: "user".into(), text: text.clone() }],
        printed: String::new(),
    };
    let model =
        Activity::Model { step: 1, caller: None, provider: "mock".into(), model: "m".into(), tokens, error: None };
    [slot("input"), model, slot("output")].into_iter().for_each(|event| turn.event(Instant::now(), event));
    turn.spend("2026-01-01".parse().unwrap(), "m", tokens);
    turn.push(Message::new(Role::User, &text));
    turn.push(Message::new(Role::Assistant, &text));
    let key = message.clone();
    turn.finish(TurnStatus::Completed, None, move |tx| tx.delete(INBOX, &key).and_then(|_| tx.put(OUTBOX, key, &text)))
        .await
        .unwrap();
    store.defer(|tx| tx.delete(OUTBOX, message).map(drop));
}
