//! Works out a library's globals without running it.
//!
//! A snapshot holds the memory and nothing else, so no global but the stack pointer may ever change. A library's start
//! function only adds its base to some of them, and zeroes memory that is still zero.

use wasmparser::{ConstExpr, Operator, OperatorsReader};

use super::Refusal;
use crate::graph::{Item, Kind, Module};

const NOT_PLAIN: Refusal = Refusal::Shape("a global, an offset or its start function does more than add addresses");
const MOST_START_FUNCTIONS: usize = 4;

/// Makes each global of a library whose imports are bound a constant, with the value that it has after the start function.
pub fn fold(module: &mut Module) -> Result<(), Refusal> {
    let imported = module.indices.all_mut(Kind::Global).len() - module.globals.len();
    for (nth, global) in std::mem::take(&mut module.globals).iter().enumerate() {
        let initial = value(module, &global.init_expr)?;
        module.indices.all_mut(Kind::Global)[imported + nth] = Item::Constant(initial);
    }
    let mut started = Vec::new();
    if let Some(start) = module.start {
        call(module, start, &mut started)?;
    }
    for (_, body) in module.bodies.iter().enumerate().filter(|(nth, _)| !started.contains(nth)) {
        for operator in body.get_operators_reader()? {
            if let Operator::GlobalSet { global_index } = operator?
                && matches!(module.indices.get(Kind::Global, global_index), Item::Constant(_))
            {
                return Err(Refusal::Shape("it keeps state in a global, which a snapshot cannot hold"));
            }
        }
    }
    Ok(())
}

pub fn value(module: &mut Module, expression: &ConstExpr) -> Result<i32, Refusal> {
    run(module, expression.get_operators_reader(), &mut Vec::new())?.ok_or(NOT_PLAIN)
}

/// `started` gathers the functions that were followed, by their places among the module's own.
fn call(module: &mut Module, function: u32, started: &mut Vec<usize>) -> Result<(), Refusal> {
    let imported = module.indices.all_mut(Kind::Function).len() - module.bodies.len();
    let nth = (function as usize).checked_sub(imported).ok_or(NOT_PLAIN)?;
    let taken = module.function_type(nth);
    if started.len() == MOST_START_FUNCTIONS || !taken.params().is_empty() || !taken.results().is_empty() {
        return Err(NOT_PLAIN);
    }
    started.push(nth);
    let operators = module.bodies[nth].get_operators_reader()?;
    run(module, operators, started).map(drop)
}

/// Gives what is left on top of the stack.
fn run(module: &mut Module, operators: OperatorsReader, started: &mut Vec<usize>) -> Result<Option<i32>, Refusal> {
    let mut stack: Vec<i32> = Vec::new();
    for operator in operators {
        match operator? {
            Operator::I32Const { value } => stack.push(value),
            Operator::I32Add => {
                let (Some(one), Some(other)) = (stack.pop(), stack.pop()) else { return Err(NOT_PLAIN) };
                stack.push(one.wrapping_add(other));
            }
            Operator::GlobalGet { global_index } => stack.push(*constant(module, global_index)?),
            Operator::GlobalSet { global_index } => *constant(module, global_index)? = stack.pop().ok_or(NOT_PLAIN)?,
            Operator::MemoryFill { .. } => {
                let (Some(_length), Some(0), Some(_start)) = (stack.pop(), stack.pop(), stack.pop()) else {
                    return Err(NOT_PLAIN);
                };
            }
            // An optimizer turns a short fill into a store.
            Operator::I64Const { value: 0 } if !started.is_empty() => stack.push(0),
            Operator::V128Const { value } if !started.is_empty() && value.i128() == 0 => stack.push(0),
            Operator::I32Store8 { .. }
            | Operator::I32Store16 { .. }
            | Operator::I32Store { .. }
            | Operator::I64Store { .. }
            | Operator::V128Store { .. } => {
                let (Some(0), Some(_address)) = (stack.pop(), stack.pop()) else { return Err(NOT_PLAIN) };
            }
            Operator::Call { function_index } => call(module, function_index, started)?,
            Operator::Nop | Operator::End => {}
            _ => return Err(NOT_PLAIN),
        }
    }
    Ok(stack.pop())
}

fn constant<'m>(module: &'m mut Module<'_>, global: u32) -> Result<&'m mut i32, Refusal> {
    match &mut module.indices.all_mut(Kind::Global)[global as usize] {
        Item::Constant(value) => Ok(value),
        _ => Err(NOT_PLAIN),
    }
}
