use std::fs;

use demiurge_store::{Error, Result, SessionFilter, Store};

use crate::{Scratch, exchange};

fn everything(scratch: &Scratch) -> Result<String> {
    Store::open(scratch.path())?.read(|view| {
        let sessions = view.sessions(SessionFilter::default(), usize::MAX)?;
        let messages: Result<Vec<_>> = sessions.iter().map(|session| view.last_messages(&session.id, 99)).collect();
        Ok(format!("{sessions:?}{:?}", messages?))
    })
}

async fn filled() -> Scratch {
    let scratch = Scratch::new();
    let store = scratch.open();
    for number in 0..12 {
        exchange(&store, &format!("s{}", number % 3), &format!("needle {number} {}", "word ".repeat(100))).await;
    }
    scratch
}

#[tokio::test]
async fn damage_anywhere_is_either_harmless_or_reported() {
    let scratch = filled().await;
    let expected = everything(&scratch).unwrap();
    let whole = fs::read(scratch.path()).unwrap();
    let header = (0..320).step_by(9).map(|at| at..at + 1);
    let pages =
        (0..whole.len()).step_by(4096).flat_map(|page| [page..page + 4096, page + 2..page + 3, page + 70..page + 71]);
    let mut reported = 0;
    for range in header.chain(pages).filter(|range| whole[range.clone()].iter().any(|&byte| byte != 0)) {
        let mut bytes = whole.clone();
        bytes[range.clone()].iter_mut().for_each(|byte| *byte ^= 0x55);
        let copy = Scratch::new();
        fs::write(copy.path(), bytes).unwrap();
        match everything(&copy) {
            Ok(found) => assert!(found == expected, "damage at {range:?} went unnoticed"),
            Err(Error::Damaged { .. }) => reported += 1,
            Err(other) => panic!("damage at {range:?}: {other}"),
        }
    }
    assert!(reported > 20, "{reported}");
}

#[tokio::test]
async fn a_file_that_was_cut_short_is_not_taken_for_a_new_store() {
    let scratch = filled().await;
    let whole = fs::read(scratch.path()).unwrap();
    for length in [0, 100, 4096, whole.len() / 2] {
        fs::write(scratch.path(), &whole[..length]).unwrap();
        let error = everything(&scratch).unwrap_err();
        assert!(error.to_string().contains("demiurge restore"), "{length}: {error}");
    }
}

#[tokio::test]
async fn a_record_that_rots_while_the_store_is_open_is_never_served_or_backed_up() {
    let scratch = filled().await;
    let store = scratch.open();
    let mut bytes = fs::read(scratch.path()).unwrap();
    for at in 0..bytes.len() - 6 {
        if bytes[at..].starts_with(b"re: needle") {
            bytes[at] = b'R';
        }
    }
    fs::write(scratch.path(), bytes).unwrap();
    assert!(matches!(store.read(|view| view.last_messages("s0", 99)), Err(Error::Damaged { .. })));
    assert!(matches!(store.copy_to(&Scratch::new().path()), Err(Error::Damaged { .. })));
}
