//! Takes exception handling out of a function. Emscripten emits an old form of it that wasmtime does not run.
//!
//! A throw traps, so no handler is ever entered, and the code that stays does what it did before.

use wasmparser::{FunctionBody, Operator, Result};

/// The operators of a valid function, with a plain block for each `try`, and no handlers.
pub fn left_out<'a>(body: &FunctionBody<'a>) -> Result<impl Iterator<Item = Result<Operator<'a>>> + use<'a>> {
    // How many blocks are open in the handler that is being passed over, counting its own.
    let mut depth = 0u32;
    let operators = body.get_operators_reader()?.into_iter();
    Ok(operators.filter_map(move |operator| operator.map(|operator| replace(operator, &mut depth)).transpose()))
}

fn replace<'a>(operator: Operator<'a>, depth: &mut u32) -> Option<Operator<'a>> {
    use Operator::{Block, Catch, CatchAll, Delegate, End, If, Loop, Rethrow, Throw, ThrowRef, Try, TryTable};
    if *depth > 0 {
        match operator {
            Block { .. } | Loop { .. } | If { .. } | Try { .. } | TryTable { .. } => *depth += 1,
            End | Delegate { .. } => *depth -= 1,
            _ => {}
        }
        return (*depth == 0).then_some(End);
    }
    match operator {
        Try { blockty } => Some(Block { blockty }),
        TryTable { try_table } => Some(Block { blockty: try_table.ty }),
        Catch { .. } | CatchAll => {
            *depth = 1;
            None
        }
        Delegate { .. } => Some(End),
        Throw { .. } | Rethrow { .. } | ThrowRef => Some(Operator::Unreachable),
        other => Some(other),
    }
}
