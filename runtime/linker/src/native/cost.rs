//! Bounds what native modules take to compile and to hold. Cranelift has no limits of its own, and cannot be interrupted.

use wasmparser::{MemInfo, Operator};

use super::Refusal;
use crate::graph::Module;

/// The size of the guest's table, with the interpreter's own entries.
pub(super) const MOST_TABLE_ENTRIES: usize = 65_536;
const MOST_BYTES: u64 = 32 << 20;
const MOST_DATA: u64 = 64 << 20;
const MOST_FUNCTIONS: u64 = 100_000;
const MOST_MODULES: u64 = 1000;
const MOST_TYPES: u64 = 50_000;
const LARGEST_BODY: usize = 1 << 20;
/// A function or a block with more would make a great many values out of a few bytes.
const MOST_PARAMETERS: usize = 128;
const MOST_RESULTS: usize = 8;

/// The compiler's work on a function grows with its values times its branches. A local can become a new value at every
/// branch, so it weighs as much as this many bytes of code. The hardest function of numpy comes to a third of the limit.
const LOCAL_WEIGHT: u64 = 2048;
const MOST_WORK_IN_A_FUNCTION: u64 = 4_000_000_000;
const MOST_WORK: u64 = 60_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    modules: u64,
    bytes: u64,
    data: u64,
    table: u64,
    functions: u64,
    types: u64,
    work: u64,
}

pub fn within(count: u64, most: u64, what: &'static str) -> Result<(), Refusal> {
    if count > most { Err(Refusal::TooLarge { what, most }) } else { Ok(()) }
}

/// Comes before the module is parsed.
pub fn check_size(bytes: &[u8]) -> Result<(), Refusal> {
    within(bytes.len() as u64, MOST_BYTES, "bytes")
}

impl Cost {
    pub fn of(module: &Module, needs: MemInfo) -> Result<Cost, Refusal> {
        if module.types.iter().any(|one| one.params().len() > MOST_PARAMETERS || one.results().len() > MOST_RESULTS) {
            return Err(Refusal::TooComplex);
        }
        let mut work = 0;
        for (nth, body) in module.bodies.iter().enumerate() {
            let (mut locals, mut branches) = (module.function_type(nth).params().len() as u64, 1);
            for declared in body.get_locals_reader()? {
                locals += u64::from(declared?.0);
            }
            for operator in body.get_operators_reader()? {
                branches += match operator? {
                    Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } | Operator::BrIf { .. } => 1,
                    Operator::Try { .. } | Operator::TryTable { .. } => 1,
                    Operator::BrTable { targets } => u64::from(targets.len()) + 1,
                    _ => 0,
                };
            }
            let needed = (body.as_bytes().len() as u64 + locals * LOCAL_WEIGHT) * branches;
            if body.as_bytes().len() > LARGEST_BODY || needed > MOST_WORK_IN_A_FUNCTION {
                return Err(Refusal::TooComplex);
            }
            work += needed;
        }
        Cost::default().plus(Cost {
            modules: 1,
            bytes: module.bytes.len() as u64,
            data: needs.memory_size.into(),
            table: needs.table_size.into(),
            functions: module.bodies.len() as u64,
            types: module.types.len() as u64,
            work,
        })
    }

    /// The sum, if it is within the limits.
    pub fn plus(self, other: Cost) -> Result<Cost, Refusal> {
        let add = |one: u64, another: u64, most, what| within(one + another, most, what).map(|()| one + another);
        Ok(Cost {
            modules: add(self.modules, other.modules, MOST_MODULES, "files")?,
            bytes: add(self.bytes, other.bytes, MOST_BYTES, "bytes")?,
            data: add(self.data, other.data, MOST_DATA, "bytes of static data")?,
            table: add(self.table, other.table, MOST_TABLE_ENTRIES as u64, "function pointers")?,
            functions: add(self.functions, other.functions, MOST_FUNCTIONS, "functions")?,
            types: add(self.types, other.types, MOST_TYPES, "types")?,
            work: add(self.work, other.work, MOST_WORK, "units of work for the compiler")?,
        })
    }
}
