//! Links a component of two small shared libraries. The other tests of the sandbox run the real guest.

use demiurge_linker::{Error, link};
use wasm_encoder::{ComponentBuilder, ComponentExportKind, ComponentValType, ExportKind, ModuleArg, PrimitiveValType};
use wasmparser::{DataKind, Operator, Parser, Payload};
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Store, Trap};

/// Its memory holds `type` at 16, an object of that type at 32, one with no type at 48, and a freed one at 64.
const BASE: &str = r#"
    (memory (export "memory") 1)
    (table (export "table") 4 funcref)
    (global (export "slot") i32 (i32.const 2))
    (global $calls (mut i32) (i32.const 0))
    (data (i32.const 16) "\02\00\00\00\10\00\00\00")
    (data (i32.const 32) "\03\00\00\00\10\00\00\00")
    (data (i32.const 48) "\01\00\00\00\00\00\00\00")
    (data (i32.const 64) "\00\00\00\00\10\00\00\00")
    (func (export "unused") (result i32) (i32.const 7))
    (func (export "count") (result i32) (global.set $calls (i32.add (global.get $calls) (i32.const 1))) (global.get $calls))
"#;

/// `run` gives the word at an address, plus the number of calls so far. It reaches the one through the table.
const APP: &str = r#"
    (type $load (func (param i32) (result i32)))
    (import "base" "memory" (memory 1))
    (import "base" "table" (table 4 funcref))
    (import "base" "slot" (global $slot i32))
    (import "base" "count" (func $count (result i32)))
    (elem (global.get $slot) func $load)
    (func $load (type $load) (i32.load (local.get 0)))
    (func (export "run") (type $load) (i32.add (call_indirect (type $load) (local.get 0) (global.get $slot)) (call $count)))
"#;

fn guest(more_of_base: &str) -> Vec<u8> {
    component_of(&format!("{BASE} {more_of_base}"), APP)
}

fn component_of(base: &str, app: &str) -> Vec<u8> {
    let mut component = ComponentBuilder::default();
    let [base, app] =
        [base, app].map(|text| component.core_module_raw(None, &wat::parse_str(format!("(module {text})")).unwrap()));
    let base = component.core_instantiate(None, base, []);
    let app = component.core_instantiate(None, app, [("base", ModuleArg::Instance(base))]);
    let run = component.core_alias_export(None, app, "run", ExportKind::Func);
    let number = ComponentValType::Primitive(PrimitiveValType::U32);
    let (signature, mut encoder) = component.type_function(None);
    encoder.params([("address", number)]).result(Some(number));
    let run = component.lift_func(None, run, signature, []);
    component.export("run", ComponentExportKind::Func, run, None);
    component.finish()
}

fn payloads(component: &[u8]) -> impl Iterator<Item = Payload<'_>> {
    Parser::new(0).parse_all(component).map(Result::unwrap)
}

#[test]
fn the_code_that_is_reached_becomes_one_module_with_direct_calls_and_constant_addresses() {
    let linked = link(&guest(""), &[]).unwrap();
    let mut bodies = Vec::<Vec<_>>::new();
    for payload in payloads(&linked) {
        match payload {
            Payload::CodeSectionEntry(body) => {
                bodies.push(body.get_operators_reader().unwrap().into_iter().flatten().collect())
            }
            Payload::TableSection(_) | Payload::ElementSection(_) => panic!("it has a table"),
            _ => {}
        }
    }
    let [count, _load, run, dispatcher] = &bodies[..] else { panic!("{bodies:?}") };
    assert!(count.contains(&Operator::GlobalSet { global_index: 0 }), "{count:?}");
    let calls = [Operator::Call { function_index: 3 }, Operator::Call { function_index: 0 }];
    assert!(run.contains(&Operator::I32Const { value: 2 }) && calls.iter().all(|call| run.contains(call)), "{run:?}");
    assert!(dispatcher.contains(&Operator::ReturnCall { function_index: 1 }), "{dispatcher:?}");
}

/// The pointers lie close together, far apart, and in a run that is too long for one jump table.
#[test]
fn a_pointer_reaches_its_own_function_and_any_other_number_traps() {
    let pointers: Vec<u32> = [1, 2, 4, 900, 30_000].into_iter().chain(40_000..44_200).collect();
    let functions: String = pointers
        .iter()
        .map(|at| format!("(elem (i32.const {at}) func $f{at}) (func $f{at} (param i32) (result i32) (i32.add (local.get 0) (i32.const {at})))"))
        .collect();
    let base = format!(
        r#"(memory (export "memory") 1) (table (export "table") 50000 funcref) (data (i32.const 16) "a")
           (elem (i32.const 3) func $other_type) (func $other_type) {functions}"#
    );
    let app = r#"
        (type $add (func (param i32) (result i32)))
        (import "base" "memory" (memory 1))
        (import "base" "table" (table 50000 funcref))
        (func (export "run") (type $add) (call_indirect (type $add) (i32.const 1000000) (local.get 0)))
    "#;
    let engine = Engine::default();
    let linked = Component::new(&engine, link(&component_of(&base, app), &[]).unwrap()).unwrap();
    let call = |pointer: u32| {
        let mut store = Store::new(&engine, ());
        let instance = Linker::new(&engine).instantiate(&mut store, &linked).unwrap();
        instance.get_typed_func::<(u32,), (u32,)>(&mut store, "run").unwrap().call(&mut store, (pointer,))
    };
    for pointer in [1, 2, 4, 900, 30_000, 40_000, 42_096, 42_097, 42_098, 44_199] {
        assert_eq!(call(pointer).unwrap().0, 1_000_000 + pointer);
    }
    for pointer in [0, 3, 5, 899, 901, 39_999, 44_200, 50_000, 1 << 31, u32::MAX] {
        assert!(call(pointer).unwrap_err().is::<Trap>(), "{pointer}");
    }
}

#[test]
fn only_the_listed_objects_become_immortal() {
    let linked = link(&guest(""), &32u32.to_le_bytes()).unwrap();
    let data = payloads(&linked).find_map(|payload| match payload {
        Payload::DataSection(section) => section.into_iter().next()?.ok(),
        _ => None,
    });
    let data = data.unwrap();
    let DataKind::Active { offset_expr, .. } = &data.kind else { panic!("not active") };
    assert_eq!(offset_expr.get_operators_reader().read().unwrap(), Operator::I32Const { value: 16 });
    let word = |address: usize| u32::from_le_bytes(data.data[address - 16..][..4].try_into().unwrap());
    assert_eq!([16, 32, 36, 48].map(word), [2, 5 << 28, 16, 1]);
}

#[test]
fn an_address_that_holds_no_live_object_is_refused() {
    let guest = guest(r#"(data (i32.const 80) "\00\00\00\01\10\00\00\00")"#);
    for wrong in [0, 33, 48, 64, 80, 65532, u32::MAX - 3] {
        let error = link(&guest, &wrong.to_le_bytes()).unwrap_err();
        assert!(matches!(error, Error::NotAnObject { address, .. } if address == wrong), "{wrong}: {error}");
    }
    assert!(matches!(link(&guest, &[32, 0, 0]), Err(Error::Unsupported(_))));
}

#[test]
fn what_cannot_be_linked_is_an_error() {
    for more in
        [r#"(data (i32.const 65535) "ab")"#, r#"(data "passive")"#, "(func $begin) (start $begin)", "(table 1 funcref)"]
    {
        assert!(matches!(link(&guest(more), &[]), Err(Error::Unsupported(_))), "{more}");
    }
    let whole = guest("");
    assert!(matches!(link(&whole[..whole.len() - 1], &[]), Err(Error::Input(_))));
}

/// The linker does not renumber element segments, so code that names one would be wrong.
#[test]
fn output_that_is_invalid_is_not_returned() {
    let guest =
        guest("(elem (i32.const 0) func $drop) (elem $last (i32.const 1) func $drop) (func $drop (elem.drop $last))");
    assert!(matches!(link(&guest, &[]), Err(Error::Output(_))));
}
