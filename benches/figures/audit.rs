//! What the audit's chain adds to a turn, and how long a large audit takes to verify.

use std::time::{Duration, Instant};

use demiurge_harness::Home;
use demiurge_store::{AuditEntry, Store, Table, Tx, Verdict, new_id};

use crate::gateway::reading_turns;
use crate::measure::{added, figure, median, memory_mib, millis, timed};

/// Entries as they would be stored without a chain.
const PLAIN: Table<AuditEntry> = Table::new("plain_audit");
const A_COMMIT: usize = 10_000;

pub fn run() {
    let home = Home::new();
    let store = Store::open(home.path.join("runtime/store.redb")).unwrap();
    let mut entries = 0;
    for size in [100_000, 1_000_000] {
        while entries < size {
            store.write_blocking(|tx| (0..A_COMMIT).try_for_each(|_| tx.audit(entry()))).unwrap();
            entries += A_COMMIT;
        }
        verify(&home, size);
    }
    let chain = chaining(&store);
    figure("chaining one entry, after a million", chain.as_secs_f64() * 1e6, "µs");
    let [turn] = reading_turns([(Home::new(), &[])]);
    millis("a turn that reads a file, and so has one entry, CPU", turn);
    added("what the chain adds", turn.saturating_sub(chain), turn);
}

/// What an entry costs beyond what it would without the chain.
pub fn chaining(store: &Store) -> Duration {
    one_entry(store, |tx| tx.audit(entry())).saturating_sub(one_entry(store, |tx| tx.put(PLAIN, new_id("a"), &entry())))
}

fn entry() -> AuditEntry {
    let entry = AuditEntry::new("model", "tool.call:read_file", "notes/2026/page.txt", Verdict::Allowed);
    AuditEntry { session: Some(new_id("session")), turn: Some(new_id("turn")), ..entry.of_core("assistant") }
}

/// Each is alone in its commit, as a turn's is. The commit itself is not timed.
fn one_entry(store: &Store, add: fn(&mut Tx<'_>) -> demiurge_store::Result<()>) -> Duration {
    median((0..1000).map(|_| store.write_blocking(move |tx| Ok(timed(|| add(tx).unwrap()))).unwrap()))
}

fn verify(home: &Home, entries: usize) {
    let (started, mut peak) = (Instant::now(), 0.0_f64);
    let mut verifying = home.spawn(&["audit", "verify", "--json"]);
    while verifying.is_alive() {
        peak = peak.max(memory_mib(verifying.pid(), "VmHWM"));
        std::thread::sleep(Duration::from_millis(5));
    }
    millis(&format!("`demiurge audit verify`, {entries} entries"), started.elapsed());
    figure("its peak memory", peak, "MiB");
    assert_eq!(verifying.finish().json()["entries"], entries);
}
