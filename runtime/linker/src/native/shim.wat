;; What native modules import and the guest's libraries lack, or have with another ABI.
;;
;; A `long double` or a 128-bit integer is passed as its low and high halves, and returned through a pointer.
(module
  (@dylink.0 (mem-info (memory 128 4)))
  (import "env" "memory" (memory 0))
  (import "env" "__memory_base" (global $base i32))
  (import "GOT.mem" "_CLOCK_MONOTONIC" (global $monotonic (mut i32)))
  (import "GOT.mem" "_CLOCK_REALTIME" (global $realtime (mut i32)))
  (import "env" "__addtf3" (func $add (param i32 i64 i64 i64 i64)))
  (import "env" "__extenddftf2" (func $extend (param i32 f64)))
  (import "env" "__getf2" (func $compare_nan_less (param i64 i64 i64 i64) (result i32)))
  (import "env" "__letf2" (func $compare_nan_greater (param i64 i64 i64 i64) (result i32)))
  (import "env" "__udivmodti4" (func $divide (param i32 i64 i64 i64 i64 i32)))
  (import "env" "clock_gettime" (func $clock_gettime (param i32 i32) (result i32)))
  (import "env" "fprintf" (func $fprintf (param i32 i32 i32) (result i32)))
  (import "env" "free" (func $free (param i32)))
  (import "env" "localtime_r" (func $localtime_r (param i32 i32) (result i32)))
  (import "env" "malloc" (func $malloc (param i32) (result i32)))
  (import "env" "sprintf" (func $sprintf (param i32 i32 i32) (result i32)))
  (import "env" "write" (func $write (param i32 i32 i32) (result i32)))

  ;; The data is a message of 46 bytes, room at 48 for a value that is passed by pointer, and the unwinder's context at 112.
  (data (global.get $base) "a native module panicked, threw or jumped out\n")
  (global (export "__wasm_lpad_context") i32 (i32.const 112))
  (func $scratch (result i32) (i32.add (global.get $base) (i32.const 48)))

  ;; Nothing unwinds, so whatever would begin to ends the call.
  (func $thrown (drop (call $write (i32.const 2) (global.get $base) (i32.const 46))) (unreachable))
  (func (export "_Unwind_RaiseException") (export "_Unwind_CallPersonality") (export "__cxa_begin_catch")
    (export "__cxa_get_exception_ptr") (param i32) (result i32)
    (call $thrown) (unreachable))
  (func (export "__cxa_throw") (param i32 i32 i32) (call $thrown))
  (func (export "__cxa_rethrow") (export "__cxa_end_catch") (call $thrown))
  (func (export "__wasm_longjmp") (param i32 i32) (call $thrown))
  (func (export "__wasm_setjmp") (param i32 i32 i32))
  (func (export "__wasm_setjmp_test") (param i32 i32) (result i32) (i32.const 0))
  (func (export "_Unwind_DeleteException") (param i32))
  (func (export "__cxa_allocate_exception") (param i32) (result i32) (call $malloc (local.get 0)))
  (func (export "__cxa_free_exception") (param i32) (call $free (local.get 0)))

  ;; Emscripten's lighter forms of printf. The variable arguments are one pointer.
  (func (export "fiprintf") (export "__small_fprintf") (param i32 i32 i32) (result i32)
    (call $fprintf (local.get 0) (local.get 1) (local.get 2)))
  (func (export "siprintf") (export "__small_sprintf") (param i32 i32 i32) (result i32)
    (call $sprintf (local.get 0) (local.get 1) (local.get 2)))

  ;; Emscripten names a clock by a number, with 0 and 5 for the time of day, where WASI has a pointer.
  (func (export "adapted_clock_gettime") (param $clock i32) (param $time i32) (result i32)
    (call $clock_gettime
      (select (global.get $realtime) (global.get $monotonic)
        (i32.or (i32.eqz (local.get $clock)) (i32.eq (local.get $clock) (i32.const 5))))
      (local.get $time)))
  ;; With one thread, nothing waits on a condition, so its clock does not matter.
  (func (export "adapted_pthread_condattr_setclock") (param i32 i32) (result i32) (i32.const 0))
  ;; WASI's `struct tm` has one more field after Emscripten's 44 bytes.
  (func (export "adapted_localtime_r") (param $time i32) (param $out i32) (result i32)
    (if (i32.eqz (call $localtime_r (local.get $time) (call $scratch))) (then (return (i32.const 0))))
    (memory.copy (local.get $out) (call $scratch) (i32.const 44))
    (local.get $out))

  ;; The compiler's helpers that libc has no use for, and so does not hold.
  (func (export "__eqtf2") (export "__netf2") (export "__lttf2") (param i64 i64 i64 i64) (result i32)
    (call $compare_nan_greater (local.get 0) (local.get 1) (local.get 2) (local.get 3)))
  (func (export "__gttf2") (param i64 i64 i64 i64) (result i32)
    (call $compare_nan_less (local.get 0) (local.get 1) (local.get 2) (local.get 3)))
  (func (export "__umodti3") (param $out i32) (param i64 i64 i64 i64)
    (call $divide (call $scratch) (local.get 1) (local.get 2) (local.get 3) (local.get 4) (local.get $out)))

  ;; Each half of a 64-bit integer is exact as a double, and their sum is exact as a long double.
  (func $from_halves (param $out i32) (param $high f64) (param $whole i64)
    (call $extend (call $scratch) (f64.mul (local.get $high) (f64.const 0x1p32)))
    (call $extend (local.get $out) (f64.convert_i32_u (i32.wrap_i64 (local.get $whole))))
    (call $add (local.get $out)
      (i64.load (call $scratch)) (i64.load offset=8 (call $scratch))
      (i64.load (local.get $out)) (i64.load offset=8 (local.get $out))))
  (func (export "__floatditf") (param $out i32) (param $n i64)
    (call $from_halves (local.get $out) (f64.convert_i64_s (i64.shr_s (local.get $n) (i64.const 32))) (local.get $n)))
  (func (export "__floatunditf") (param $out i32) (param $n i64)
    (call $from_halves (local.get $out) (f64.convert_i64_u (i64.shr_u (local.get $n) (i64.const 32))) (local.get $n)))

  ;; A long double has a sign, 15 bits of exponent with a bias of 16383, and 112 bits of fraction.
  (func $exponent (param $high i64) (result i64) (i64.and (i64.shr_u (local.get $high) (i64.const 48)) (i64.const 0x7fff)))
  (func $is_negative (export "__signbitl") (param $low i64) (param $high i64) (result i32)
    (i64.lt_s (local.get $high) (i64.const 0)))
  (func (export "__fixunstfdi") (param $low i64) (param $high i64) (result i64) (local $power i64)
    (local.set $power (i64.sub (call $exponent (local.get $high)) (i64.const 16383)))
    (if (i32.or (call $is_negative (local.get $low) (local.get $high)) (i64.lt_s (local.get $power) (i64.const 0)))
      (then (return (i64.const 0))))
    (if (i64.gt_s (local.get $power) (i64.const 63)) (then (return (i64.const -1))))
    (i64.shr_u
      (i64.or (i64.const 0x8000000000000000)
        (i64.or (i64.shl (local.get $high) (i64.const 15)) (i64.shr_u (local.get $low) (i64.const 49))))
      (i64.sub (i64.const 63) (local.get $power))))
  ;; The classes are NaN, infinite, zero, subnormal and normal, from 0 to 4.
  (func (export "__fpclassifyl") (param $low i64) (param $high i64) (result i32) (local $is_whole i32)
    (local.set $is_whole (i64.eqz (i64.or (local.get $low) (i64.shl (local.get $high) (i64.const 16)))))
    (if (i64.eq (call $exponent (local.get $high)) (i64.const 0x7fff)) (then (return (local.get $is_whole))))
    (if (i64.eqz (call $exponent (local.get $high))) (then (return (i32.sub (i32.const 3) (local.get $is_whole)))))
    (i32.const 4)))
