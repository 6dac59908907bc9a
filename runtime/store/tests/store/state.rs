use demiurge_store::StateOp::{Append, Merge, Set};
use demiurge_store::{Error, Result, Scope, StateOp, Store, change_in, find_in};
use serde_json::{Map, Value, json};

use crate::Scratch;

const STATE_VALUE_LIMIT: usize = 1 << 20;

fn core() -> Scope {
    Scope::Core("same".into())
}

fn change(store: &Store, op: StateOp, key: &str, value: Value) -> Result<Value> {
    let key = key.to_owned();
    store.write_blocking(move |tx| tx.change_state(&core(), op, &key, value, Default::default()))
}

fn get(store: &Store, key: &str) -> Option<Value> {
    store.read(|view| view.state(&core(), key)).unwrap()
}

#[test]
fn dotted_keys_set_merge_and_append_alike_on_disk_and_in_memory() {
    let scratch = Scratch::new();
    let (store, mut memory) = (scratch.open(), Map::new());
    let steps = [
        (Set, "a.b.c", json!(1), Some(json!(1))),
        (Merge, "a.b", json!({"d": {"x": 1}}), Some(json!({"c": 1, "d": {"x": 1}}))),
        (Merge, ".a..b.", json!({"d": {"y": 2}}), Some(json!({"c": 1, "d": {"y": 2}}))),
        (Append, "log", json!([1]), Some(json!([[1]]))),
        (Set, "none", json!(null), Some(json!(null))),
        (Set, "a.b.c.deeper", json!(1), None),
        (Append, "a", json!(1), None),
        (Append, "none", json!(1), None),
        (Merge, "log", json!({}), None),
        (Merge, "new.path", json!(1), None),
        (Set, "..", json!(1), None),
    ];
    for (op, key, value, expected) in steps {
        assert_eq!(change(&store, op, key, value.clone()).ok(), expected, "{key}");
        assert_eq!(change_in(&mut memory, op, key, value).ok(), expected, "{key}");
    }
    let whole = json!({"a": {"b": {"c": 1, "d": {"y": 2}}}, "log": [[1]], "none": null});
    let reads =
        [("", Some(whole)), ("a.b.c", Some(json!(1))), ("none", Some(json!(null))), ("log.0", None), ("new", None)];
    for (key, expected) in reads {
        assert_eq!((get(&store, key), find_in(&memory, key)), (expected.clone(), expected), "{key}");
    }
    assert_eq!(store.read(|view| view.state(&Scope::Session("same".into()), "a")).unwrap(), None);
}

#[test]
fn a_value_may_reach_its_limit_and_one_past_it_changes_nothing() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let full = json!(["x".repeat(STATE_VALUE_LIMIT - 4)]);
    change(&store, Set, "big", full.clone()).unwrap();
    for (op, value) in [(Append, json!(1)), (Set, json!("x".repeat(8 * STATE_VALUE_LIMIT)))] {
        let error = change(&store, op, "big", value).unwrap_err();
        assert!(matches!(&error, Error::Limit(text) if text.contains("1 MiB")), "{error}");
    }
    assert_eq!(get(&store, "big"), Some(full));
}

#[test]
fn a_scope_stops_at_its_limit_until_room_is_made() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let value = || json!("x".repeat(STATE_VALUE_LIMIT - 16));
    (0..64).for_each(|number| drop(change(&store, Set, &format!("k{number}"), value()).unwrap()));
    assert!(change(&store, Set, "more", value()).unwrap_err().to_string().contains("64 MiB"));
    change(&store, Set, "k0", json!(null)).unwrap();
    change(&store, Set, "more", value()).unwrap();
}

#[test]
fn keys_and_values_that_nest_too_deeply_are_refused() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    change(&store, Set, "deep", nested(100)).unwrap();
    for (key, value) in [("one.more".to_owned(), nested(100)), ("k.".repeat(100_000), json!(1))] {
        assert!(matches!(change(&store, Set, &key, value), Err(Error::Limit(_))));
    }
    assert_eq!(get(&store, ""), Some(json!({"deep": nested(100)})));
}

#[test]
fn a_float_comes_back_to_its_last_digit() {
    let scratch = Scratch::new();
    let store = scratch.open();
    let floats: Value = (1..2000).map(|n| f64::from(n).sqrt() / 7e5).collect();
    change(&store, Set, "floats", floats.clone()).unwrap();
    assert_eq!(get(&store, "floats"), Some(floats));
}
