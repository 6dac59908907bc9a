//! What libraries define for each other.

use std::collections::HashMap;

use wasmparser::{FuncType, KnownCustom, Name, Operator};

use super::shared::MEMORY_BASE;
use crate::Result;
use crate::graph::{Graph, Item, Kind, Module};

/// libc holds the compiler's helpers for `long double` and 128-bit integers without exporting them. Their names have the
/// machine mode of one or the other.
const HELPER_MODES: [&str; 2] = ["tf", "ti"];

#[derive(Clone)]
pub enum Symbol {
    Data(i32),
    Function(Item, FuncType),
}

pub type Symbols<'a> = HashMap<&'a str, Symbol>;

/// What the graph's `number`th module exports of its own, when its data starts at `base`.
pub fn defined_by<'a>(module: &Module<'a>, number: usize, base: i32) -> Symbols<'a> {
    module.exports.iter().filter_map(|(name, item)| Some((*name, symbol(module, number, base, *item)?))).collect()
}

fn symbol(module: &Module, number: usize, base: i32, item: Item) -> Option<Symbol> {
    let Item::Defined { module: owner, kind, nth } = item else { return None };
    match kind {
        Kind::Function if owner == number => Some(Symbol::Function(item, module.function_type(nth).clone())),
        // An exported global holds an offset into the library's data.
        Kind::Global if owner == number => match module.globals[nth].init_expr.get_operators_reader().read() {
            Ok(Operator::I32Const { value }) => Some(Symbol::Data(base.wrapping_add(value))),
            _ => None,
        },
        _ => None,
    }
}

/// What the guest's own libraries define. Where two have a name, the first one's counts.
pub fn of_guest<'a>(graph: &Graph<'a>) -> Result<Symbols<'a>> {
    let mut symbols = Symbols::new();
    // Backwards, so that an earlier library overwrites a later one.
    for (number, library) in graph.modules.iter().enumerate().rev() {
        let base = library.imports.iter().find(|(import, _)| import.name == MEMORY_BASE);
        let Some(base) = base.and_then(|(_, item)| graph.initial_value(*item)) else { continue };
        for (name, item) in helpers(library)? {
            symbols.extend(symbol(library, number, base, item).map(|helper| (name, helper)));
        }
        symbols.extend(defined_by(library, number, base));
    }
    Ok(symbols)
}

fn helpers<'a>(library: &Module<'a>) -> Result<Vec<(&'a str, Item)>> {
    let mut helpers = Vec::new();
    let Some(KnownCustom::Name(parts)) = library.names.as_ref().map(|names| names.as_known()) else {
        return Ok(helpers);
    };
    for part in parts {
        let Name::Function(functions) = part? else { continue };
        for function in functions {
            let function = function?;
            let stem = function.name.strip_prefix("__").filter(|stem| !stem.contains('_'));
            if stem.is_some_and(|stem| HELPER_MODES.iter().any(|mode| stem.contains(mode))) {
                helpers.push((function.name, library.indices.get(Kind::Function, function.index)));
            }
        }
    }
    Ok(helpers)
}
