//! Links small shared libraries into a small guest, and runs the result. `.ci/library-tests` runs real ones in the real guest.

use demiurge_linker::Error;
use demiurge_linker::native::{Extended, Library, Refusal, check, extend, is_library};
use wasmtime::{Engine, Instance, Memory, Module, Store, WasmBacktrace};

use crate::guest;

const EMSCRIPTEN: &str = "/site-packages/a/a.cpython-314-wasm32-emscripten.so";
const WASI: &str = "/site-packages/b.cpython-314-wasm32-wasi.so";

/// A library with 64 bytes of data and four places in the table. `linking` goes in its `dylink.0` section.
fn linked_with(linking: &str, body: &str) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(module (@dylink.0 (mem-info (memory 64 4) (table 4 0)) {linking})
            (import "env" "memory" (memory 0))
            (import "env" "__indirect_function_table" (table 0 funcref))
            (import "env" "__memory_base" (global $memory i32))
            (import "env" "__table_base" (global $table i32))
            {body})"#
    ))
    .unwrap()
}

fn library(body: &str) -> Vec<u8> {
    linked_with("", body)
}

/// A library whose entry point gives the value of `expression`.
fn giving(before: &str, expression: &str) -> Vec<u8> {
    library(&format!(r#"{before} (func (export "PyInit_a") (result i32) {expression})"#))
}

fn extended(libraries: &[(&str, &[u8])]) -> Result<Extended, Error> {
    let (kit, memory, _) = guest::parts();
    let libraries: Vec<_> = libraries.iter().map(|(path, bytes)| Library { name: "quince", path, bytes }).collect();
    extend(&kit, &memory, &libraries)
}

fn refusal(libraries: &[(&str, &[u8])]) -> Refusal {
    match extended(libraries).err() {
        Some(Error::Refused { refusal, .. }) => refusal,
        other => panic!("{other:?}"),
    }
}

struct Running {
    store: Store<()>,
    memory: Memory,
    code: Instance,
}

impl Running {
    fn with(libraries: &[(&str, &[u8])]) -> Running {
        let (engine, extended) = (Engine::default(), extended(libraries).unwrap());
        let mut store = Store::new(&engine, ());
        let memory = Instance::new(&mut store, &Module::new(&engine, extended.memory).unwrap(), &[]).unwrap();
        let memory = memory.get_memory(&mut store, "memory").unwrap();
        let code = Instance::new(&mut store, &Module::new(&engine, extended.code).unwrap(), &[memory.into()]).unwrap();
        code.get_typed_func::<(), ()>(&mut store, "1").unwrap().call(&mut store, ()).unwrap();
        Running { store, memory, code }
    }

    fn word(&self, address: u32) -> u32 {
        u32::from_le_bytes(self.memory.data(&self.store)[address as usize..][..4].try_into().unwrap())
    }

    /// Calls a pointer as the interpreter does, with the arguments 10 and 20.
    fn call(&mut self, pointer: u32) -> wasmtime::Result<u32> {
        self.code.get_typed_func::<u32, u32>(&mut self.store, "0")?.call(&mut self.store, pointer)
    }

    /// Finds a library as `dlopen` does, and calls its first entry point.
    fn enter(&mut self, path: &str) -> wasmtime::Result<u32> {
        let list = self.word(0);
        let mut rows = (0..self.word(list)).map(|nth| self.word(list + 4) + 16 * nth);
        let name = |row: u32| &self.memory.data(&self.store)[self.word(row + 4) as usize..][..self.word(row) as usize];
        let row = rows.find(|row| name(*row) == path.as_bytes()).unwrap();
        self.call(self.word(self.word(row + 12) + 8))
    }
}

fn value(library: &[u8]) -> u32 {
    check(EMSCRIPTEN, library).unwrap();
    Running::with(&[(EMSCRIPTEN, library)]).enter(EMSCRIPTEN).unwrap()
}

#[test]
fn data_is_placed_then_relocated_then_constructed() {
    let before = r#"
        (import "GOT.mem" "_Py_NoneStruct" (global $none (mut i32)))
        (global $inner (mut i32) (i32.const 0))
        (data (global.get $memory) "\07")
        (func $start (global.set $inner (i32.add (global.get $memory) (i32.const 8)))
            (memory.fill (global.get $inner) (i32.const 0) (i32.const 8))
            (i64.store (global.get $inner) (i64.const 0)) (i32.store8 (global.get $inner) (i32.const 0)))
        (start $start)
        (func (export "__wasm_call_ctors") (i32.store (global.get $inner) (i32.load8_u (i32.load (global.get $inner)))))
        (func (export "__wasm_apply_data_relocs") (i32.store (global.get $inner) (global.get $none)))"#;
    // `_Py_NoneStruct` is the fifth byte of "snapshot".
    let sum = "(i32.add (i32.load (global.get $memory)) (i32.load (global.get $inner)))";
    assert_eq!(value(&giving(before, sum)), 7 + u32::from(b's'));
}

#[test]
fn a_function_keeps_the_pointer_that_the_interpreter_has_for_it() {
    assert_eq!(value(&giving(r#"(import "GOT.func" "free" (global $free (mut i32)))"#, "(global.get $free)")), 1);
}

#[test]
fn the_interpreter_can_call_a_function_with_fewer_or_more_parameters() {
    let functions = "(elem (global.get $table) func $one $two $three $wide)
        (func $one (param i32) (result i32) (local.get 0))
        (func $two (param i32 i32) (result i32) (local.get 1))
        (func $three (param i32 i32 i32) (result i32) (i32.add (local.get 1) (i32.eqz (local.get 2))))
        (func $wide (param i64) (result i32) (i32.const 0))";
    let mut running = Running::with(&[(EMSCRIPTEN, &giving(functions, "(global.get $table)"))]);
    let first = running.enter(EMSCRIPTEN).unwrap();
    assert_eq!([0, 1, 2, 3].map(|nth| running.call(first + nth).ok()), [Some(10), Some(20), Some(21), None]);
}

#[test]
fn handlers_are_left_out_and_a_throw_traps_in_the_librarys_name() {
    let tag = r#"(import "env" "__cpp_exception" (tag $tag (param i32)))"#;
    let handled = "try (result i32) try (result i32) i32.const 5 delegate 0
        catch $tag try i32.const 1 if rethrow 2 end catch_all end catch_all i32.const 6 end";
    assert_eq!(value(&giving(tag, handled)), 5);

    let thrown = giving(tag, "try (result i32) i32.const 1 throw $tag catch $tag end");
    let trap = Running::with(&[(EMSCRIPTEN, &thrown)]).enter(EMSCRIPTEN).unwrap_err();
    let names: Vec<_> =
        trap.downcast_ref::<WasmBacktrace>().unwrap().frames().iter().map(|one| one.func_name()).collect();
    assert_eq!((names.first(), names.last()), (Some(&Some("quince")), Some(&None)));
}

#[test]
fn an_import_whose_abi_was_not_compared_is_refused_by_name_unless_the_module_is_for_wasi() {
    let statting = giving(r#"(import "env" "fstat" (func $f (param i32) (result i32)))"#, "(call $f (i32.const 3))");
    for path in [EMSCRIPTEN, "/site-packages/a.abi3.so"] {
        assert_eq!(check(path, &statting).unwrap_err().to_string(), "it imports `fstat`, whose ABI is not known");
        assert!(matches!(refusal(&[(path, &statting)]), Refusal::UnknownImport(name) if name == "fstat"));
    }
    assert_eq!(Running::with(&[(WASI, &statting)]).enter(WASI).unwrap(), 3);
    assert!(check(EMSCRIPTEN, &library(r#"(import "env" "_Py_fstat" (func))"#)).is_err());
}

#[test]
fn an_import_that_is_absent_or_of_another_type_is_refused_by_name() {
    let refused = |import| refusal(&[(WASI, &library(import))]).to_string();
    assert_eq!(
        refused(r#"(import "env" "fork\1b" (func))"#),
        "it imports `fork\u{fffd}`, which the sandbox does not have"
    );
    for import in [r#"(import "env" "abs" (func (param i64)))"#, r#"(import "GOT.mem" "abs" (global (mut i32)))"#] {
        assert_eq!(refused(import), "it imports `abs` with another type than the sandbox has");
    }
}

#[test]
fn a_weak_import_that_is_absent_is_null_and_traps_when_called() {
    let imports = r#"(import "env" "rare" (func $rare)) (import "GOT.func" "rare" (global $rare (mut i32)))"#;
    let weak = |body: &str| {
        let entry = format!(r#"{imports} (func (export "PyInit_a") (result i32) {body} (global.get $rare))"#);
        linked_with(r#"(import-info "env" "rare" binding-weak)"#, &entry)
    };
    assert_eq!(value(&weak("")), 0);
    assert!(Running::with(&[(WASI, &weak("(call $rare)"))]).enter(WASI).is_err());
}

#[test]
fn a_library_sees_only_the_siblings_that_it_was_linked_against() {
    let helper = library(r#"(func (export "help") (result i32) (i32.const 9))"#);
    let body =
        r#"(import "env" "help" (func $help (result i32))) (func (export "PyInit_a") (result i32) (call $help))"#;
    let (helper, user) =
        (("/site-packages/a.libs/libhelp.so", &*helper), linked_with(r#"(needed "libhelp.so")"#, body));
    check(EMSCRIPTEN, &user).unwrap();
    assert_eq!(Running::with(&[(EMSCRIPTEN, &user), helper]).enter(EMSCRIPTEN).unwrap(), 9);
    assert!(matches!(refusal(&[(EMSCRIPTEN, &library(body)), helper]), Refusal::UnknownImport(_)));
}

#[test]
fn no_library_reaches_the_host_or_changes_the_type_of_the_code() {
    for import in [r#""wasi_snapshot_preview1" "fd_write""#, r#""demiurge:ctx/http@1.0.0" "start""#, r#""" "0""#] {
        let importing = library(&format!("(import {import} (func))"));
        assert!(matches!(refusal(&[(WASI, &importing)]), Refusal::UnknownImport(_)), "{import}");
    }
    let described = |code: &[u8]| {
        let module = Module::new(&Engine::default(), code).unwrap();
        let imports = module.imports().map(|one| one.name().to_owned()).collect::<Vec<_>>();
        (imports, module.exports().map(|one| one.name().to_owned()).collect::<Vec<_>>())
    };
    let sly = library(r#"(func (export "$imports") (export "entry#link-native") (export "fflush"))"#);
    assert_eq!(described(&extended(&[(WASI, &sly)]).unwrap().code), described(&guest::parts().2));
}

#[test]
fn the_result_does_not_depend_on_the_order_of_the_libraries() {
    let (one, two) = (giving("", "(i32.const 1)"), giving("", "(i32.const 2)"));
    let (one, two) = ((EMSCRIPTEN, &*one), (WASI, &*two));
    let (first, second) = (extended(&[one, two]).unwrap(), extended(&[two, one]).unwrap());
    assert!(first.code == second.code && first.memory == second.memory);
    assert_eq!(Running::with(&[two, one]).enter(WASI).unwrap(), 2);
}

#[test]
fn what_is_not_a_plain_shared_library_is_refused() {
    for body in [
        r#"(data (i32.const 2048) "over the snapshot")"#,
        r#"(data (i32.add (global.get $memory) (i32.const 63)) "ab")"#,
        "(func $f) (elem (i32.const 1) func $f)",
        "(func $f) (elem (global.get $table) func $f $f $f $f $f)",
        "(global $g (mut i32) (i32.const 0)) (func (global.set $g (i32.const 1)))",
        "(global i64 (i64.const 0))",
        "(func $f (i32.store (global.get $memory) (i32.const 1))) (start $f)",
        "(func $f (call $f)) (start $f)",
        "(func $f (loop (br 0))) (start $f)",
        r#"(import "env" "__wasilibc_reset_preopens" (func $f)) (start $f)"#,
    ] {
        assert!(matches!(check(WASI, &library(body)), Err(Refusal::Shape(_))), "{body}");
        assert!(matches!(refusal(&[(WASI, &library(body))]), Refusal::Shape(_)), "{body}");
    }
    for body in [r#"(data "passive")"#, "(memory 1)", "(func (drop (table.size 0)))", "(func (result i32))"] {
        assert!(matches!(check(WASI, &library(body)), Err(Refusal::Invalid(_))), "{body}");
    }
    assert!(matches!(check(WASI, b"\x7fELF"), Err(Refusal::Invalid(_))));
    assert!(matches!(check(WASI, b"\0asm\x01\0\0\0"), Err(Refusal::Shape(_))));
}

#[test]
fn what_would_be_too_much_to_compile_or_hold_is_refused_alone_and_together() {
    let needing = |needs: &str| wat::parse_str(format!("(module (@dylink.0 (mem-info {needs})))")).unwrap();
    let too_large = |refusal| matches!(refusal, Refusal::TooLarge { .. });
    for bytes in [needing("(memory 4294967295 0)"), needing("(table 65537 0)"), vec![0; (32 << 20) + 1]] {
        assert!(too_large(check(WASI, &bytes).unwrap_err()));
    }
    assert!(matches!(check(WASI, &needing("(memory 1 31)")), Err(Refusal::Shape(_))));
    for half in [needing("(memory 40000000 0)"), needing("(table 32768 0)")] {
        assert!(extended(&[(WASI, &half)]).is_ok());
        assert!(too_large(refusal(&[(WASI, &half), (EMSCRIPTEN, &half)])));
    }
    let tangled = |count| library(&format!("(func (local {}) {})", "i32 ".repeat(count), "(block) ".repeat(count)));
    check(WASI, &tangled(1000)).unwrap();
    assert!(matches!(check(WASI, &tangled(2000)), Err(Refusal::TooComplex)));
}

#[test]
fn a_library_is_known_by_its_name() {
    let names = ["a/b.cpython-314-wasm32-wasi.so", "libz.so.1.3", "a.py", "also"];
    assert_eq!(names.map(is_library), [true, true, false, false]);
}
