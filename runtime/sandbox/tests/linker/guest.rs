//! A guest in the shape that componentize-py leaves, with a few functions in place of libc and Python.

use wasm_encoder::{ComponentBuilder, ComponentExportKind, ComponentValType, ExportKind, ModuleArg};
use wasmparser::{Parser, Payload};

const ENV: &str = r#"(module
    (memory (export "memory") 1)
    (table (export "__indirect_function_table") 2 funcref)
    (global (export "__stack_pointer") (mut i32) (i32.const 1024))
    (global (export "__memory_base") i32 (i32.const 2048))
    (global (export "free") (mut i32) (i32.const 1))
    (data (i32.const 2048) "snapshot"))"#;

/// `dlopen`'s list is kept at address 0. `PyObject_GetAttr` calls the pointer that it is given with 10 and 20.
const INTERPRETER: &str = r#"(module
    (import "env" "memory" (memory 1))
    (import "env" "__indirect_function_table" (table 2 funcref))
    (import "env" "__memory_base" (global i32))
    (import "GOT.func" "free" (global (mut i32)))
    (elem (i32.const 1) func $free)
    (global (export "_Py_NoneStruct") i32 (i32.const 4))
    (func $free (export "free") (param i32))
    (func (export "abs") (export "fflush") (export "fileno") (export "fstat") (param i32) (result i32) (local.get 0))
    (func (export "__wasilibc_reset_preopens") (export "__wasilibc_deinitialize_environ"))
    (func (export "__wasm_set_libraries") (param i32) (i32.store (i32.const 0) (local.get 0)))
    (func (export "PyObject_GetAttr") (param i32) (result i32)
        (call_indirect (param i32 i32) (result i32) (i32.const 10) (i32.const 20) (local.get 0)))
    (func (export "entry#link-native") (unreachable)))"#;

/// The kit, and the linked guest's memory and code modules.
pub fn parts() -> (Vec<u8>, Vec<u8>, Vec<u8>) {
    let mut component = ComponentBuilder::default();
    let [env, interpreter] =
        [ENV, INTERPRETER].map(|text| component.core_module_raw(None, &wat::parse_str(text).unwrap()));
    let env = ModuleArg::Instance(component.core_instantiate(None, env, []));
    let interpreter = component.core_instantiate(None, interpreter, [("env", env), ("GOT.func", env)]);
    let word = ComponentValType::Primitive(wasm_encoder::PrimitiveValType::U32);
    for (name, core, takes) in [("call", "PyObject_GetAttr", Some(word)), ("link", "entry#link-native", None)] {
        let function = component.core_alias_export(None, interpreter, core, ExportKind::Func);
        let (signature, mut encoder) = component.type_function(None);
        encoder.params(takes.map(|word| ("pointer", word)).into_iter().collect::<Vec<_>>()).result(takes);
        let function = component.lift_func(None, function, signature, []);
        component.export(name, ComponentExportKind::Func, function, None);
    }
    let guest = component.finish();
    let linked = demiurge_linker::link(&guest, &[]).unwrap();
    let mut modules = Parser::new(0).parse_all(&linked).filter_map(|payload| match payload.unwrap() {
        Payload::ModuleSection { unchecked_range, .. } => Some(linked[unchecked_range].to_vec()),
        _ => None,
    });
    (demiurge_linker::native::kit(&guest, &[]).unwrap(), modules.next().unwrap(), modules.next().unwrap())
}
