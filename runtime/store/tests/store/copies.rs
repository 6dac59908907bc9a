use std::num::NonZeroU32;

use demiurge_store::{AuditEntry, Message, Pruned, Role, Store, Table, TurnStatus, Verdict};
use demiurge_surface::config::Retention;
use jiff::Timestamp;

use crate::{Scratch, begin, exchange, texts};

const INBOX: Table<String> = Table::new("inbox");

async fn audit(store: &Store, target: &'static str) {
    store.write(move |tx| tx.audit(AuditEntry::new("model", "tool.call:x", target, Verdict::Allowed))).await.unwrap();
}

fn audited(store: &Store) -> Vec<String> {
    let mut targets = Vec::new();
    let note = |entry: AuditEntry| {
        targets.push(entry.target);
        Ok(true)
    };
    store.read(|view| view.scan_audit(Timestamp::MIN, note)).unwrap();
    targets
}

#[tokio::test]
async fn a_restore_takes_history_back_but_not_the_audit_or_the_queues() {
    let (live, backup, fresh) = (Scratch::new(), Scratch::new(), Scratch::new());
    let gateway = live.open();
    exchange(&gateway, "s", "before").await;
    audit(&gateway, "before").await;
    gateway.write(|tx| tx.put(INBOX, "old", &"old".into())).await.unwrap();
    live.open().copy_to(&backup.path()).unwrap();
    exchange(&gateway, "s", "after").await;
    audit(&gateway, "after").await;
    gateway.write(|tx| tx.delete(INBOX, "old").and_then(|_| tx.put(INBOX, "new", &"new".into()))).await.unwrap();

    live.open().restore_from(&backup.open()).unwrap();
    exchange(&gateway, "s", "on").await;
    assert_eq!(texts(&gateway, "s"), ["before", "re: before", "on", "re: on"]);
    assert_eq!(audited(&gateway), ["after", "before"]);
    assert_eq!(gateway.read(|view| view.all(INBOX, ())).unwrap(), ["new"]);

    fresh.open().restore_from(&backup.open()).unwrap();
    assert_eq!(fresh.open().read(|view| view.all(INBOX, ())).unwrap(), ["old"]);
}

#[tokio::test]
async fn pruning_takes_only_what_is_older_than_its_cutoff() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let old = exchange(&store, "old", "x").await;
    let entry = || AuditEntry::new("model", "tool.call:x", "old", Verdict::Allowed);
    store.write(move |tx| (0..1200).try_for_each(|_| tx.audit(entry()))).await.unwrap();
    let folder = scratch.home().session_dir("old");
    std::fs::create_dir_all(&folder).unwrap();
    // Cutoffs are whole seconds.
    let cutoff = Timestamp::now().as_second() + 1;
    while Timestamp::now().as_second() < cutoff {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let new = exchange(&store, "new", "y").await;
    audit(&store, "new").await;
    let tomorrow = Timestamp::from_second(cutoff + 24 * 60 * 60).unwrap();
    let prune = |retention| store.prune(&scratch.home(), &retention, tomorrow).unwrap();
    let (day, for_ever) = (NonZeroU32::new(1), Retention::default);

    assert_eq!(prune(Retention { sessions_days: Some(NonZeroU32::MAX), ..for_ever() }), Pruned::default());
    let pruned = prune(Retention { audit_days: day, traces_days: day, ..for_ever() });
    assert_eq!((pruned.audit, pruned.traces), (1200, 1));
    assert_eq!(audited(&store)[2..], ["new"], "retention adds two entries of its own");
    assert_eq!([old, new].map(|id| store.read(|view| view.turn(&id)).unwrap().is_some()), [false, true]);
    assert_eq!(texts(&store, "old").len(), 2);

    assert_eq!(prune(Retention { sessions_days: day, ..for_ever() }).sessions, 1);
    assert_eq!((texts(&store, "old").len(), texts(&store, "new").len(), folder.exists()), (0, 2, false));
}

#[test]
fn pruning_keeps_the_last_run_of_each_schedule() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let runs = Table::new("schedule_runs");
    let run = |name, number| serde_json::json!({"number": number, "started": "2020-01-01T00:00:00Z", "status": "succeeded", "session_id": name});
    for (name, number) in [("a", 1), ("a", 2), ("b", 1)] {
        store.write_blocking(move |tx| tx.put(runs, ("core", name, number), &run(name, number))).unwrap();
    }
    let retention = Retention { schedule_runs_days: NonZeroU32::new(1), ..Retention::default() };
    assert_eq!(store.prune(&scratch.home(), &retention, Timestamp::now()).unwrap().schedule_runs, 1);
    assert_eq!(store.read(|view| view.all(runs, ())).unwrap(), [run("a", 2), run("b", 1)]);
}

#[tokio::test]
async fn a_turn_whose_history_is_restored_under_it_fails_and_adds_nothing() {
    let (live, backup) = (Scratch::new(), Scratch::new());
    let store = live.open();
    exchange(&store, "s", "before").await;
    store.copy_to(&backup.path()).unwrap();
    let turn = begin(&store, "s").await;
    turn.push(Message::new(Role::Assistant, "call"));
    turn.save().await.unwrap();
    store.restore_from(&backup.open()).unwrap();
    turn.push(Message::new(Role::Tool, "result"));
    let error = turn.finish(TurnStatus::Completed, None, |_| Ok(())).await.unwrap_err();
    assert!(error.to_string().contains("restore"), "{error}");
    exchange(&store, "s", "on").await;
    assert_eq!(texts(&store, "s"), ["before", "re: before", "on", "re: on"]);
}

#[tokio::test]
async fn nothing_is_written_to_a_file_that_was_set_aside() {
    let scratch = Scratch::new();
    let gateway = scratch.open();
    exchange(&gateway, "s", "old").await;
    std::fs::rename(scratch.path(), scratch.path().with_extension("aside")).unwrap();
    assert!(gateway.flush().await.is_err());
    let new = scratch.open();
    exchange(&gateway, "s", "new").await;
    assert_eq!(texts(&new, "s"), ["new", "re: new"]);
}
