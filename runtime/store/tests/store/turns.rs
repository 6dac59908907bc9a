use std::time::Instant;

use demiurge_store::*;
use jiff::Timestamp;
use jiff::civil::date;

use crate::{Scratch, begin, exchange, finish, texts};

fn calling(ids: &[&str]) -> Message {
    let call = |id: &&str| ToolCall { id: id.to_string(), name: "terminal".into(), arguments: "{".into() };
    Message { tool_calls: ids.iter().map(call).collect(), ..Message::new(Role::Assistant, "") }
}

fn status(store: &Store, turn: &str) -> TurnStatus {
    store.read(|view| view.turn(turn)).unwrap().unwrap().status
}

#[tokio::test]
async fn a_session_resumes_from_another_handle() {
    let scratch = Scratch::new();
    exchange(&scratch.open(), "s", "  你好,\n world ").await;
    let store = scratch.open();
    let turn = begin(&store, "s").await;
    turn.push(Message::new(Role::User, "again"));
    let recent = turn.recent(2, |_| true).unwrap();
    assert_eq!(recent.iter().map(|message| message.seq).collect::<Vec<_>>(), [2, 3]);
    finish(&turn).await;
    let session = store.read(|view| view.existing_session("s")).unwrap();
    assert_eq!((session.turns, session.messages, session.title.as_str()), (2, 3, "你好, world"));
}

#[tokio::test]
async fn turns_of_one_session_never_interleave() {
    let scratch = Scratch::new();
    let stores = [scratch.open(), scratch.open()];
    let turns = (0..12).map(|number| {
        let store = stores[number % 2].clone();
        tokio::spawn(async move {
            let turn = begin(&store, "s").await;
            turn.push(Message::new(Role::User, turn.turn().number.to_string()));
            turn.save().await.unwrap();
            turn.push(Message::new(Role::Assistant, turn.turn().number.to_string()));
            finish(&turn).await;
        })
    });
    for turn in turns.collect::<Vec<_>>() {
        turn.await.unwrap();
    }
    assert_eq!(texts(&stores[0], "s"), (2..26).map(|half| (half / 2).to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_crash_inside_a_tool_leaves_an_interrupted_turn_whose_calls_are_closed() {
    let (scratch, crashed) = (Scratch::new(), Scratch::new());
    let store = scratch.open();
    let turn = begin(&store, "s").await;
    let caller = turn.push(calling(&["a", "b"]));
    turn.push(Message::tool_result(&caller.tool_calls[0], "done", false));
    turn.save().await.unwrap();
    let task = store.new_task("s", turn.id(), "terminal", "sleep 9");
    store.write(move |tx| tx.put_task(&task)).await.unwrap();
    assert_eq!(status(&scratch.open(), turn.id()), TurnStatus::Running);
    // The file as it is now is what a kill would leave.
    std::fs::copy(scratch.path(), crashed.path()).unwrap();

    let after = crashed.open();
    assert_eq!(status(&after, turn.id()), TurnStatus::Interrupted);
    assert_eq!(after.read(|view| view.tasks("s")).unwrap()[0].status, TaskStatus::Lost);
    let history = begin(&after, "s").await.earlier(0, usize::MAX, |_| 1).unwrap().messages;
    let answers: Vec<_> = history.iter().map(|message| (message.tool_call_id.as_deref(), message.is_error)).collect();
    assert_eq!(answers, [(None, false), (Some("a"), false), (Some("b"), true)]);
}

#[tokio::test]
async fn a_dropped_turn_is_interrupted_and_frees_its_session() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let turn = begin(&store, "s").await;
    turn.push(calling(&["a"]));
    let id = turn.id().to_owned();
    drop(turn);
    assert_eq!(begin(&store, "s").await.session().messages, 2);
    assert_eq!(status(&store, &id), TurnStatus::Interrupted);
}

#[tokio::test]
async fn a_reply_is_stored_together_with_the_rest_of_its_commit_or_not_at_all() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let turn = begin(&store, "s").await;
    turn.push(Message::new(Role::Assistant, "reply"));
    turn.audit(AuditEntry::new("model", "tool.call:todo", "", Verdict::Allowed));
    store.flush().await.unwrap();
    let failed = turn.finish(TurnStatus::Completed, None, |_| Err::<(), _>(Error::Invalid("no outbox".into()))).await;
    assert!(failed.is_err() && texts(&store, "s").is_empty());
    drop(store.lock_session("s").await.unwrap());
    assert_eq!(status(&store, turn.id()), TurnStatus::Interrupted);
}

#[tokio::test]
async fn the_tail_is_whole_turns_and_nothing_older_is_read() {
    let scratch = Scratch::new();
    let store = scratch.open();
    for number in 0..10 {
        exchange(&store, "s", &number.to_string()).await;
    }
    let turn = begin(&store, "s").await;
    turn.push(Message { model_visible: false, ..Message::new(Role::Assistant, "hidden") });
    finish(&turn).await;
    let turn = begin(&store, "s").await;
    let mut read = 0;
    let tail = turn.earlier(0, 5, |_| (read += 1, 1).1).unwrap();
    assert_eq!(tail.messages.iter().map(|message| &message.text).collect::<Vec<_>>(), ["8", "re: 8", "9", "re: 9"]);
    assert_eq!((tail.truncated, read), (true, 6));
    let exact = turn.earlier(16, 4, |_| 1).unwrap();
    assert_eq!((exact.messages.len(), exact.truncated), (4, false));
}

#[tokio::test]
async fn an_owner_lists_and_searches_only_their_own_sessions() {
    let scratch = Scratch::new();
    let store = scratch.open();
    for (id, owner) in [("a", "slack:1"), ("b", "slack:12"), ("c", "slack:1")] {
        store.write(move |tx| tx.put_session(&Session::new(id, "assistant", owner))).await.unwrap();
        exchange(&store, id, "Große ÄPFEL").await;
    }
    exchange(&store, "a", "pears").await;
    let own = SessionFilter { owner: Some("slack:1"), ..SessionFilter::default() };
    let listed = store.read(|view| view.sessions(own, 9)).unwrap();
    assert_eq!(listed.iter().map(|session| &session.id).collect::<Vec<_>>(), ["a", "c"]);
    let hits = store.read(|view| view.search(own, "äpfel  RE:", 9)).unwrap();
    assert_eq!(hits.iter().map(|hit| &hit.session).collect::<Vec<_>>(), ["a", "c"]);
}

#[tokio::test]
async fn a_slot_that_loops_cannot_flood_the_trace_or_hide_what_it_does_next() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let turn = begin(&store, "s").await;
    turn.event(Instant::now(), Activity::Note { text: "世".repeat(100_000) });
    for _ in 0..6000 {
        turn.audit(AuditEntry::new("agent/input/x", "fs.read", "/etc", Verdict::Denied));
        turn.event(Instant::now(), Activity::Note { text: "again".into() });
    }
    finish(&turn).await;
    turn.audit(AuditEntry::new("agent/input/x", "network.fetch", "late", Verdict::Allowed));
    store.flush().await.unwrap();

    let events = store.read(|view| view.events(turn.id())).unwrap();
    assert_eq!(events.len(), 5000);
    assert!(matches!(&events[0].what, Activity::Note { text } if text.len() < 17_000 && text.ends_with("more bytes)")));
    let mut audit = Vec::new();
    store.read(|view| view.scan_audit(Timestamp::MIN, |entry| Ok((audit.push(entry), true).1))).unwrap();
    assert_eq!((audit.len(), audit[0].target.as_str(), audit[0].turn.as_deref()), (501, "late", Some(turn.id())));
}

#[tokio::test]
async fn deleting_a_session_leaves_its_usage_and_its_neighbours() {
    let scratch = Scratch::new();
    let store = scratch.open();
    exchange(&store, "s2", "stay").await;
    let turn = begin(&store, "s").await;
    turn.push(Message::new(Role::User, "go"));
    turn.set_bootstrap("boot".into());
    turn.event(Instant::now(), Activity::Note { text: "note".into() });
    let tokens = Tokens { input: 3, output: 4, ..Tokens::default() };
    (0..2).for_each(|_| turn.spend(date(2026, 1, 2), "m", tokens));
    turn.save().await.unwrap();
    assert!(!store.delete_session(&scratch.home(), "s").unwrap());
    let scope = || Scope::Session("s".into());
    turn.finish(TurnStatus::Completed, None, move |tx| {
        tx.change_state(&scope(), StateOp::Set, "k", 1.into(), Default::default())
    })
    .await
    .unwrap();

    assert!(store.delete_session(&scratch.home(), "s").unwrap());
    store
        .read(|view| {
            assert!(view.turn(turn.id())?.is_none() && view.events(turn.id())?.is_empty());
            assert!(view.bootstrap("s")?.is_none() && view.state_snapshot(&scope())?.is_empty());
            assert_eq!(view.sessions(SessionFilter::default(), 9)?.len(), 1);
            assert_eq!(view.tokens_on(date(2026, 1, 2))?.total(), 14);
            Ok(())
        })
        .unwrap();
    assert_eq!((texts(&store, "s").len(), texts(&store, "s2").len()), (0, 2));
}

#[tokio::test]
async fn a_session_id_cannot_be_a_path() {
    let scratch = Scratch::new();
    let store = scratch.open();
    for id in ["", "..", "a/b", "a\\b", "a\nb", &"x".repeat(201)] {
        assert!(store.lock_session(id).await.is_err(), "{id:?}");
    }
    assert!(store.lock_session("周报 2").await.is_ok());
}
