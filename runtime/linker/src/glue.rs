//! Adds `glue.wat` to the guest, in place of the exports that must run without Python.

use wasmparser::{FuncType, ValType};

use crate::Result;
use crate::graph::{Graph, Item, Kind, Module};

static GLUE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/glue.wasm"));
/// The functions of the guest's `entry` interface that the glue has too.
const REPLACED: [&str; 2] = ["link-native", "forget-host"];

/// Where the lists that `glue.wat` describes are in the memory. A guest with no native modules has none.
#[derive(Clone, Copy, Default)]
pub struct Addresses {
    pub libraries: i32,
    pub initializers: i32,
    pub arities: i32,
}

/// Gives the detours that let the interpreter call a function with other parameters than it expects.
/// A guest with none of the replaced exports is left as it is.
pub fn add(graph: &mut Graph, addresses: Addresses) -> Result<Vec<(FuncType, Item)>> {
    let mut glue = Module::read_unbound(GLUE, graph.modules.len())?;
    let mut replaced = Vec::new();
    for (name, old) in
        graph.libraries().flat_map(|library| &library.exports).filter(|(_, item)| graph.roots.contains(*item))
    {
        if let Some((interface, function)) = name.rsplit_once('#').filter(|(_, function)| REPLACED.contains(function)) {
            replaced.push((*old, glue.exports[if interface.starts_with("cabi_post_") { "nothing" } else { function }]));
        }
    }
    if replaced.is_empty() {
        return Ok(Vec::new());
    }
    glue.bind(|import, _| match import.name {
        "libraries" => Ok(Item::Constant(addresses.libraries)),
        "initializers" => Ok(Item::Constant(addresses.initializers)),
        "arities" => Ok(Item::Constant(addresses.arities)),
        name => {
            let found = graph.libraries().find_map(|library| library.exports.get(name).copied());
            found.ok_or_else(|| crate::Error::Unsupported(format!("it lacks {name}")))
        }
    })?;
    for (old, new) in replaced {
        graph.indices.all_mut(Kind::Function).iter_mut().filter(|item| **item == old).for_each(|item| *item = new);
        graph.roots.remove(&old);
        graph.roots.insert(new);
    }
    let detour = |count, name: &str| (FuncType::new(vec![ValType::I32; count], [ValType::I32]), glue.exports[name]);
    let detours = vec![detour(2, "call-with-2"), detour(3, "call-with-3")];
    graph.modules.push(glue);
    Ok(detours)
}
