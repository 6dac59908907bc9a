//! The audit's chain, against someone who can write the store's records with their checksums.

use std::num::NonZeroU32;

use demiurge_store::{AuditCursor, AuditEntry, AuditHash, Break, Error, Result, Store, Table, Verified};
use demiurge_surface::config::Retention;
use jiff::Timestamp;
use serde_json::Value;

use crate::Scratch;

const CHAINS: Table<Value> = Table::new("audit_chains");
const LONG_AGO_SECONDS: i64 = 1_000_000_000;

fn add_at(store: &Store, at: Timestamp, targets: &[&str]) {
    let entries: Vec<_> =
        targets.iter().map(|target| AuditEntry { at, ..AuditEntry::by_operator("secret.set", *target) }).collect();
    store.write_blocking(|tx| entries.into_iter().try_for_each(|entry| tx.audit(entry))).unwrap();
}

fn add(store: &Store, targets: &[&str]) {
    add_at(store, Timestamp::from_second(LONG_AGO_SECONDS).unwrap(), targets);
}

/// The key of an entry that [`add`] made.
fn key(seq: u64) -> (u64, u64, u64) {
    (0, seq, LONG_AGO_SECONDS as u64 * 1_000_000)
}

fn verify(store: &Store, head: Option<AuditHash>) -> Result<Verified> {
    store.read(|view| view.verify_audit(head))
}

fn head(store: &Store) -> AuditHash {
    verify(store, None).unwrap().own.head
}

fn stored(store: &Store, seq: u64) -> Value {
    store.read(|view| view.get(CHAINS, key(seq))).unwrap().unwrap()
}

fn replace(store: &Store, seq: u64, entry: Option<Value>) {
    let change = move |tx: &mut demiurge_store::Tx<'_>| match entry {
        Some(entry) => tx.put(CHAINS, key(seq), &entry),
        None => tx.delete(CHAINS, key(seq)).map(drop),
    };
    store.write_blocking(change).unwrap();
}

fn read_on(store: &Store, cursor: &mut AuditCursor) -> Result<Vec<String>> {
    Ok(store.read(|view| view.audit_after(cursor))?.into_iter().map(|next| next.entry.target).collect())
}

#[test]
fn an_entry_that_is_changed_removed_or_moved_is_named() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let (store, forger) = (scratch.open(), other.open());
    add(&store, &["a", "b", "c"]);
    add(&forger, &["a", "forged"]);
    let mut edited = stored(&store, 2);
    edited["target"] = "x".into();
    for (seq, entry, expected) in [
        (2, Some(edited), (2, Break::Changed)),
        (2, Some(stored(&forger, 2)), (3, Break::Detached)),
        (2, Some(stored(&store, 3)), (2, Break::Moved)),
        (2, None, (3, Break::Detached)),
        (1, None, (2, Break::CutOff)),
    ] {
        let original = stored(&store, seq);
        replace(&store, seq, entry);
        let Err(Error::BrokenAudit { seq: found, how, .. }) = verify(&store, None) else { panic!("{expected:?}") };
        assert_eq!((found, how), expected);
        replace(&store, seq, Some(original));
        assert_eq!(verify(&store, None).unwrap().own.entries, 3);
    }
}

#[test]
fn a_kept_head_and_a_follower_both_notice_an_end_that_was_written_anew() {
    let scratch = Scratch::new();
    let (store, mut cursor) = (scratch.open(), AuditCursor::start());
    add(&store, &["a", "b"]);
    let kept = head(&store);
    assert_eq!(read_on(&store, &mut cursor).unwrap(), ["a", "b"]);
    assert!(read_on(&store, &mut cursor).unwrap().is_empty());
    assert_eq!(verify(&store, Some(kept)).unwrap().own.given_head, Some(2));
    replace(&store, 2, None);
    add(&store, &["harmless", "more"]);
    assert_eq!(verify(&store, Some(kept)).unwrap().own.given_head, None);
    assert!(read_on(&store, &mut cursor).is_err());
}

#[test]
fn several_processes_make_one_chain() {
    let scratch = Scratch::new();
    std::thread::scope(|scope| {
        for store in [scratch.open(), scratch.open(), scratch.open()] {
            scope.spawn(move || (0..20).for_each(|_| add_at(&store, Timestamp::now(), &["x"])));
        }
    });
    assert_eq!(verify(&scratch.open(), None).unwrap().own.entries, 60);
}

#[test]
fn retention_leaves_a_chain_that_verifies_even_if_it_takes_everything() {
    for newer in [&[][..], &["new"]] {
        let scratch = Scratch::new();
        let store = scratch.open();
        add(&store, &["a", "b"]);
        let kept = head(&store);
        add_at(&store, Timestamp::now(), newer);
        let retention = Retention { audit_days: NonZeroU32::new(1), ..Retention::default() };
        assert_eq!(store.prune(&scratch.home(), &retention, Timestamp::now()).unwrap().audit, 2);
        let chain = verify(&store, Some(kept)).unwrap().own;
        assert_eq!((chain.pruned, chain.given_head), (2, Some(2)));

        store.write_blocking(|tx| tx.delete_all(CHAINS, (0, 3))).unwrap();
        assert!(matches!(verify(&store, None), Err(Error::BrokenAudit { .. })), "only what it announced may be gone");
    }
}

#[test]
fn a_restore_keeps_the_heads_of_both_homes_and_repeats_no_entry() {
    let (ours, theirs, backup) = (Scratch::new(), Scratch::new(), Scratch::new());
    let (store, other) = (ours.open(), theirs.open());
    add(&store, &["ours"]);
    add(&other, &["theirs", "too"]);
    other.copy_to(&backup.path()).unwrap();
    let heads = [head(&store), head(&other)];
    for _ in 0..2 {
        store.restore_from(&backup.open()).unwrap();
        let Verified { own, restored, .. } = verify(&store, None).unwrap();
        assert_eq!(Vec::from_iter([&own].into_iter().chain(&restored).map(|chain| chain.head)), heads);
    }
}
