;; What the linker adds to every guest.
(module
  (type $plain (func))
  (type $takes_0 (func (result i32)))
  (type $takes_1 (func (param i32) (result i32)))
  (type $takes_2 (func (param i32 i32) (result i32)))
  (type $takes_3 (func (param i32 i32 i32) (result i32)))

  (import "env" "memory" (memory 0))
  (import "env" "__indirect_function_table" (table 0 funcref))
  (import "env" "fflush" (func $fflush (param i32) (result i32)))
  (import "env" "__wasilibc_deinitialize_environ" (func $deinitialize_environ))
  (import "env" "__wasilibc_reset_preopens" (func $reset_preopens))
  (import "env" "__wasm_set_libraries" (func $set_libraries (param i32)))
  ;; The list that dlopen searches.
  (import "linker" "libraries" (global $libraries i32))
  ;; Pointers to the functions that relocate and construct the native modules, in order, and then a zero.
  (import "linker" "initializers" (global $initializers i32))
  ;; A byte for each place of the table. For a native module's function that takes up to three words and returns one,
  ;; it is one more than the number that it takes. For any other it is zero.
  (import "linker" "arities" (global $arities i32))

  (func (export "link-native") (local $next i32) (local $function i32)
    (if (i32.eqz (global.get $libraries)) (then (return)))
    (call $set_libraries (global.get $libraries))
    (local.set $next (global.get $initializers))
    (loop $each
      (if (local.tee $function (i32.load (local.get $next)))
        (then
          ;; Each pointer is cleared, so that a second call relocates nothing again.
          (i32.store (local.get $next) (i32.const 0))
          (call_indirect (type $plain) (local.get $function))
          (local.set $next (i32.add (local.get $next) (i32.const 4)))
          (br $each)))))

  ;; A handle of the host means nothing to the instances that start from this one's memory. Resetting the preopens
  ;; closes every descriptor, and libc opens the standard streams again when they are next used.
  (func (export "forget-host")
    (drop (call $fflush (i32.const 0)))
    (call $reset_preopens)
    (call $deinitialize_environ))

  (func (export "nothing"))

  ;; C code often gives Python a function that lacks a last, unused parameter, or has one too many. Other machines do
  ;; not mind, but here the call would trap. The interpreter's calls through pointers therefore come by way of these.
  (func (export "call-with-2") (param $a i32) (param $b i32) (param $function i32) (result i32) (local $arity i32)
    (local.set $arity (i32.load8_u (i32.add (global.get $arities) (local.get $function))))
    (if (result i32) (local.get $arity)
      (then (call $fitted (local.get $a) (local.get $b) (i32.const 0) (local.get $function) (local.get $arity)))
      (else (call_indirect (type $takes_2) (local.get $a) (local.get $b) (local.get $function)))))

  (func (export "call-with-3") (param $a i32) (param $b i32) (param $c i32) (param $function i32) (result i32)
    (local $arity i32)
    (local.set $arity (i32.load8_u (i32.add (global.get $arities) (local.get $function))))
    (if (result i32) (local.get $arity)
      (then (call $fitted (local.get $a) (local.get $b) (local.get $c) (local.get $function) (local.get $arity)))
      (else (call_indirect (type $takes_3) (local.get $a) (local.get $b) (local.get $c) (local.get $function)))))

  (func $fitted (param $a i32) (param $b i32) (param $c i32) (param $function i32) (param $arity i32) (result i32)
    (if (i32.eq (local.get $arity) (i32.const 3))
      (then (return (call_indirect (type $takes_2) (local.get $a) (local.get $b) (local.get $function)))))
    (if (i32.eq (local.get $arity) (i32.const 4))
      (then (return (call_indirect (type $takes_3) (local.get $a) (local.get $b) (local.get $c) (local.get $function)))))
    (if (i32.eq (local.get $arity) (i32.const 2))
      (then (return (call_indirect (type $takes_1) (local.get $a) (local.get $function)))))
    (call_indirect (type $takes_0) (local.get $function))))
