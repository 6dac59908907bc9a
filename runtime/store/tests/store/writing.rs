use demiurge_store::{Error, FORMAT, Order, Store, Table, new_id};
use serde::{Deserialize, Serialize};

use crate::Scratch;

const NUMBERS: Table<u64> = Table::new("numbers");

fn numbers(store: &Store) -> Vec<u64> {
    store.read(|view| view.all(NUMBERS, ())).unwrap()
}

#[tokio::test]
async fn a_failed_change_leaves_nothing_and_spares_those_that_share_its_commit() {
    let scratch = Scratch::new();
    let store = scratch.open();
    store.defer(|tx| tx.put(NUMBERS, "a", &1).and_then(|()| tx.put(NUMBERS, "b", &2)));
    store.defer(|tx| {
        tx.put(NUMBERS, "a", &10)?;
        tx.delete(NUMBERS, "b")?;
        tx.put(NUMBERS, "c", &30)?;
        Err(Error::Invalid("second thoughts".into()))
    });
    store.write(|tx| tx.put(NUMBERS, "d", &4)).await.unwrap();
    assert_eq!(numbers(&store), [1, 2, 4]);
}

#[test]
fn closing_commits_what_was_deferred() {
    let scratch = Scratch::new();
    scratch.open().defer(|tx| tx.put(NUMBERS, "a", &1));
    assert_eq!(numbers(&scratch.open()), [1]);
}

#[test]
fn writers_that_open_a_new_store_at_once_lose_no_increment() {
    let scratch = Scratch::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let store = scratch.open();
                for _ in 0..10 {
                    store.write_blocking(|tx| tx.put(NUMBERS, "n", &(tx.get(NUMBERS, "n")?.unwrap_or(0) + 1))).unwrap();
                }
            });
        }
    });
    assert_eq!(numbers(&scratch.open()), [40]);
}

#[test]
fn a_prefix_covers_whole_parts_of_a_key_only() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let keys = [("a", 255, 1), ("a", 256, 2), ("a", u64::MAX, 3), ("a\0", 0, 4), ("ab", 0, 5), ("", 0, 6)];
    store.write_blocking(move |tx| keys.iter().try_for_each(|(a, b, n)| tx.put(NUMBERS, (a, b), n))).unwrap();
    assert_eq!(store.read(|view| view.take(NUMBERS, "a", Order::Descending, 9)).unwrap(), [3, 2, 1]);
    assert_eq!(store.read(|view| view.all(NUMBERS, ("a", u64::MAX))).unwrap(), [3]);
    assert_eq!(numbers(&store), [6, 1, 2, 3, 4, 5]);
}

#[test]
fn a_record_can_gain_a_field() {
    #[derive(Serialize)]
    struct Old {
        name: &'static str,
    }
    #[derive(Deserialize)]
    struct New {
        name: String,
        #[serde(default)]
        count: u32,
    }
    let scratch = Scratch::new();
    let store = scratch.open();
    store.write_blocking(|tx| tx.put(Table::new("things"), "k", &Old { name: "x" })).unwrap();
    let new: New = store.read(|view| view.get(Table::new("things"), "k")).unwrap().unwrap();
    assert_eq!((new.name.as_str(), new.count), ("x", 0));
}

#[test]
fn what_is_too_deep_to_read_back_is_not_written() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let table = Table::new("values");
    let nested = |levels| (0..levels).fold(serde_json::json!("[{\"\\"), |inner, _| serde_json::json!([inner]));
    store.write_blocking(move |tx| tx.put(table, "k", &nested(127))).unwrap();
    assert!(matches!(store.write_blocking(move |tx| tx.put(table, "k", &nested(128))), Err(Error::Limit(_))));
    assert_eq!(store.read(|view| view.get(table, "k")).unwrap(), Some(nested(127)));
}

#[test]
fn a_newer_format_is_refused() {
    let scratch = Scratch::new();
    scratch.open().write_blocking(|tx| tx.put(Table::new("meta"), "format", &(FORMAT + 1))).unwrap();
    let error = Store::open(scratch.path()).unwrap_err();
    assert!(matches!(error, Error::Newer { .. }) && error.to_string().contains("upgrade"), "{error}");
}

#[test]
fn ids_sort_in_the_order_they_were_made() {
    let ids: Vec<_> = (0..5000).map(|_| new_id("x")).collect();
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
}

#[tokio::test]
async fn a_lock_has_one_holder_and_is_freed_by_dropping_it() {
    let scratch = Scratch::new();
    let (one, other) = (scratch.open(), scratch.open());
    let held = one.lock("x").await.unwrap();
    assert!(one.try_lock("x").unwrap().is_none() && other.try_lock("x").unwrap().is_none());
    assert!(other.try_lock("y").unwrap().is_some());
    assert!(other.read(|view| view.is_locked("x")).unwrap());
    drop(held);
    assert!(!other.read(|view| view.is_locked("x")).unwrap());
    assert!(other.try_lock("x").unwrap().is_some());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn two_thousand_locked_sessions_share_one_descriptor() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let mut held = Vec::new();
    for number in 0..2000 {
        held.push(store.lock_session(&format!("s{number}")).await.unwrap());
    }
    let open = std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    assert_eq!(open.filter(|path| path.starts_with(scratch.0.path().canonicalize().unwrap())).count(), 2);
}

#[tokio::test]
async fn a_panic_in_a_closure_is_a_bug_that_fails_only_its_own_change() {
    let scratch = Scratch::new();
    let store = scratch.open();
    store.defer(|tx| tx.put(NUMBERS, "a", &1));
    store.defer(|tx| {
        tx.put(NUMBERS, "a", &10).and_then(|()| tx.scan(NUMBERS, (), Order::Ascending, |_| panic!("in a scan")))
    });
    let failed =
        store.write(|tx| tx.put(NUMBERS, "b", &20).map(|()| assert_eq!(tx.all(NUMBERS, ()).unwrap().len(), 9)));
    store.write(|tx| tx.put(NUMBERS, "c", &3)).await.unwrap();
    assert!(matches!(failed.await, Err(Error::Bug(_))));
    let error = store.read(|view| view.scan(NUMBERS, (), Order::Ascending, |_| panic!("in a read"))).unwrap_err();
    assert!(matches!(&error, Error::Bug(text) if text == "in a read"), "{error}");
    assert_eq!(numbers(&store), [1, 3]);
}
