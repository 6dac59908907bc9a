//! Calls through function pointers, without a table.
//!
//! The merged module's table would never change, yet wasmtime would fill each entry again in every instance that uses it.
//! So each type of function has a dispatcher, which takes the pointer as a last argument and jumps to the function there.
//! A pointer to nothing, or to a function of another type, traps as it would with a table.

use wasm_encoder::{BlockType, Function, InstructionSink};
use wasmparser::{FuncType, ValType};

/// A jump table may have this many places for each function in it. Pointers that lie further apart are searched for.
const SPARSEST: usize = 16;
/// The compiler's time grows faster than the size of one jump table.
const MOST_TARGETS: usize = 4096;

/// A pointer, and the index in the merged module of the function that it stands for.
pub type Target = (i32, u32);

/// The type of the dispatcher for functions of the type `called`.
pub fn type_for(called: &FuncType) -> FuncType {
    FuncType::new(called.params().iter().copied().chain([ValType::I32]), called.results().iter().copied())
}

/// The body of that dispatcher. `targets` are in the order of their pointers.
pub fn dispatcher(called: &FuncType, targets: &[Target]) -> Function {
    let mut function = Function::new([]);
    search(&mut function.instructions(), called.params().len() as u32, targets);
    function.instructions().end();
    function
}

/// `pointer` is the local that holds it, and those before it are the arguments. No path runs past this code.
fn search(code: &mut InstructionSink, pointer: u32, targets: &[Target]) {
    let (Some((first, _)), Some((last, _))) = (targets.first(), targets.last()) else {
        code.unreachable();
        return;
    };
    let places = last.abs_diff(*first) as usize + 1;
    if places > targets.len() * SPARSEST || targets.len() > MOST_TARGETS {
        let (low, high) = targets.split_at(targets.len() / 2);
        code.local_get(pointer).i32_const(high[0].0).i32_lt_s().if_(BlockType::Empty);
        search(code, pointer, low);
        code.end();
        return search(code, pointer, high);
    }

    // The end of the innermost block leads to the first target, and that of the outermost to the trap.
    let trap = targets.len() as u32;
    let mut jumps = vec![trap; places];
    for (depth, (place, _)) in (0..).zip(targets) {
        jumps[place.abs_diff(*first) as usize] = depth;
    }
    (0..=trap).for_each(|_| _ = code.block(BlockType::Empty));
    code.local_get(pointer).i32_const(*first).i32_sub().br_table(jumps, trap);
    for (_, function) in targets {
        code.end();
        (0..pointer).for_each(|argument| _ = code.local_get(argument));
        code.return_call(*function);
    }
    code.end().unreachable();
}
