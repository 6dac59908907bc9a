//! A wheel's native module in the real guest. The linker's own tests have the details.

use demiurge_harness::{Home, json};

use crate::index::wheel;

/// `answer` lacks the second parameter that Python passes. It works with C++'s `new`, the shim and a helper inside libc.
const EXTENSION: &str = r#"(module
    (@dylink.0 (mem-info (memory 160 4) (table 2 0)))
    (import "env" "memory" (memory 0))
    (import "env" "__indirect_function_table" (table 0 funcref))
    (import "env" "__memory_base" (global $base i32))
    (import "env" "__table_base" (global $table i32))
    (import "env" "PyModule_Create2" (func $create (param i32 i32) (result i32)))
    (import "env" "PyLong_FromLongLong" (func $int (param i64) (result i32)))
    (import "env" "_Znwm" (func $new (param i32) (result i32)))
    (import "env" "__floatditf" (func $to_long_double (param i32 i64)))
    (import "env" "__fixtfdi" (func $from_long_double (param i64 i64) (result i64)))
    (import "env" "__cxa_throw" (func $throw (param i32 i32 i32)))
    MORE
    (data (global.get $base) "quince\00\00answer\00\00fail\00")
    (elem (global.get $table) func $answer $fail)
    (func $at (param i32) (result i32) (i32.add (global.get $base) (local.get 0)))
    ;; The module's definition is at 32, and its methods, which take no arguments, are at 96.
    (func (export "__wasm_apply_data_relocs")
        (i32.store (call $at (i32.const 52)) (global.get $base))
        (i32.store (call $at (i32.const 64)) (call $at (i32.const 96)))
        (call $method (call $at (i32.const 96)) (i32.const 8) (i32.const 0))
        (call $method (call $at (i32.const 112)) (i32.const 16) (i32.const 1)))
    (func $method (param $row i32) (param $name i32) (param $nth i32)
        (i32.store (local.get $row) (call $at (local.get $name)))
        (i32.store offset=4 (local.get $row) (i32.add (global.get $table) (local.get $nth)))
        (i32.store offset=8 (local.get $row) (i32.const 4)))
    (func $answer (param i32) (result i32) (local $room i32)
        (call $to_long_double (local.tee $room (call $new (i32.const 16))) (i64.const -9007199254740993))
        (call $int (call $from_long_double (i64.load (local.get $room)) (i64.load offset=8 (local.get $room)))))
    (func $fail (param i32 i32) (result i32)
        try (call $throw (i32.const 0) (i32.const 0) (i32.const 0)) catch_all end
        (i32.const 0))
    (func (export "PyInit_quince") (result i32) (call $create (call $at (i32.const 32)) (i32.const 1013))))"#;

fn wheel_importing(home: &Home, more: &str) -> String {
    let module = wat::parse_str(EXTENSION.replace("MORE", more)).unwrap();
    let files = json!({"fruit/quince.cpython-314-wasm32-emscripten.so": module});
    wheel(home, "fruit-1.0-cp314-cp314-pyemscripten_2026_0_wasm32.whl", &[], files).0.display().to_string()
}

#[test]
#[ignore = "compiles the interpreter again, which takes a minute: run .ci/real-wheels"]
fn a_native_module_runs_and_its_trap_names_the_library() {
    let home = Home::new();
    home.ok(&["deps", "add", &wheel_importing(&home, "")]);
    let answer = home.probe("from fruit import quince; return str(quince.answer())", &[]);
    assert_eq!(answer.value(), "-9007199254740993");
    home.slot("input", "failing", "from fruit import quince\ndef process(ctx):\n    quince.fail()\n");
    let said = home.cli(&["slot", "run", "failing"]).printed();
    assert!(said.contains("the native code of the library fruit failed"), "{said}");
}

#[test]
fn an_import_that_is_unknown_or_absent_is_refused_by_name_and_nothing_is_installed() {
    let home = Home::new();
    for (name, cause) in [("fstat", "whose ABI is not known"), ("PyNo_Such", "which the sandbox does not have")] {
        let wheel = wheel_importing(&home, &format!(r#"(import "env" "{name}" (func))"#));
        let said = home.refused(&["deps", "add", &wheel]);
        assert!(said.contains(&format!("`{name}`, {cause}")) && said.contains("fruit"), "{said}");
    }
    assert_eq!(home.json(&["deps", "list"])["packages"], json!([]));
}
