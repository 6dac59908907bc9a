//! Reads a shared library that a stranger made, and settles it at a place in the guest's memory and table.

use std::collections::HashSet;

use wasmparser::{
    DataKind, Dylink0Subsection, ElementItems, ElementKind, FuncType, Import, KnownCustom, MemInfo, SymbolFlags,
    TypeRef, ValType, Validator, WasmFeatures,
};

use super::abi::Abi;
use super::cost::{self, Cost};
use super::{Refusal, start};
use crate::graph::{Item, Kind, Module};

/// Without reference types and the rest of bulk memory, no instruction names a table or a segment, and none can be passive.
/// Without threads, more memories or components, there is nothing that the guest's one memory could not stand for.
const FEATURES: WasmFeatures = WasmFeatures::WASM1
    .union(WasmFeatures::BULK_MEMORY_OPT)
    .union(WasmFeatures::CALL_INDIRECT_OVERLONG)
    .union(WasmFeatures::EXCEPTIONS)
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::LEGACY_EXCEPTIONS)
    .union(WasmFeatures::MULTI_VALUE)
    .union(WasmFeatures::SATURATING_FLOAT_TO_INT)
    .union(WasmFeatures::SIGN_EXTENSION)
    .union(WasmFeatures::SIMD)
    .union(WasmFeatures::TAIL_CALL);
const LARGEST_LINKING_SECTION: usize = 1 << 20;
const MOST_NEEDED: usize = 64;
/// As a power of two.
const MOST_ALIGNMENT: u32 = 16;

pub const MEMORY_BASE: &str = "__memory_base";
pub const STACK_POINTER: &str = "__stack_pointer";
const TABLE_BASE: &str = "__table_base";
/// The modules from which a library imports the address of a function, and of data.
pub const FUNCTION_ADDRESSES: &str = "GOT.func";
pub const DATA_ADDRESSES: &str = "GOT.mem";

pub struct Shared<'a> {
    pub path: &'a str,
    pub abi: Abi,
    pub module: Module<'a>,
    pub needs: MemInfo,
    /// The file names of the libraries that it was linked against.
    pub needed: Vec<&'a str>,
    /// The imports that it can do without.
    pub weak: HashSet<&'a str>,
    pub cost: Cost,
}

#[derive(Clone, Copy)]
pub struct Place {
    pub memory: i32,
    pub table: i32,
}

/// What a library puts in the memory and the table, all of it inside its own place.
#[derive(Default)]
pub struct Contents<'a> {
    pub data: Vec<(usize, &'a [u8])>,
    pub entries: Vec<(i32, Item)>,
}

impl<'a> Shared<'a> {
    /// It will be the graph's `number`th module.
    pub fn read(path: &'a str, bytes: &'a [u8], number: usize) -> Result<Shared<'a>, Refusal> {
        cost::check_size(bytes)?;
        // What follows looks indices up without checking them.
        Validator::new_with_features(FEATURES).validate_all(bytes)?;
        let module = Module::read_unbound(bytes, number)?;
        let linking = module.linking.as_ref().filter(|section| section.data().len() <= LARGEST_LINKING_SECTION);
        let Some(KnownCustom::Dylink0(parts)) = linking.map(|section| section.as_known()) else {
            return Err(Refusal::Shape("it has no usable dylink.0 section"));
        };
        let mut needs = MemInfo { memory_size: 0, memory_alignment: 0, table_size: 0, table_alignment: 0 };
        let (mut needed, mut weak) = (Vec::new(), HashSet::new());
        for part in parts {
            match part? {
                Dylink0Subsection::MemInfo(given) => needs = given,
                Dylink0Subsection::Needed(names) => needed.extend(names),
                Dylink0Subsection::ImportInfo(imports) => weak.extend(
                    imports.iter().filter(|one| one.flags.contains(SymbolFlags::BINDING_WEAK)).map(|one| one.field),
                ),
                _ => {}
            }
        }
        if needs.memory_alignment > MOST_ALIGNMENT || needed.len() > MOST_NEEDED {
            return Err(Refusal::Shape("it asks for too large an alignment or too many other libraries"));
        }
        if !module.memories.is_empty() || !module.tables.is_empty() {
            return Err(Refusal::Shape("it has a memory or a table of its own"));
        }
        if let Some((import, _)) = module.imports.iter().find(|(import, _)| !is_conventional(import)) {
            return Err(Refusal::UnknownImport(format!("{}.{}", import.module, import.name)));
        }
        let cost = Cost::of(&module, needs)?;
        Ok(Shared { path, abi: Abi::of(path), module, needs, needed, weak, cost })
    }

    /// The names of the functions and data that it imports and does not define itself.
    pub fn wanted(&self) -> impl Iterator<Item = &'a str> {
        let imports = self.module.imports.iter().map(|(import, _)| import);
        let symbols = imports.filter(|import| import.module != "env" || matches!(import.ty, TypeRef::Func(_)));
        symbols.map(|import| import.name).filter(|name| !self.module.exports.contains_key(name))
    }

    /// Binds its imports and turns its globals into constants. `resolve` is asked for each function and address.
    pub fn settle(
        &mut self,
        place: Place,
        stack_pointer: Item,
        mut resolve: impl FnMut(&Import<'a>, Option<&FuncType>) -> Result<Item, Refusal>,
    ) -> Result<Contents<'a>, Refusal> {
        let module = &mut self.module;
        module.bind(|import, wanted| match (import.module, import.name, wanted) {
            ("env", MEMORY_BASE, None) => Ok(Item::Constant(place.memory)),
            ("env", TABLE_BASE, None) => Ok(Item::Constant(place.table)),
            ("env", STACK_POINTER, None) => Ok(stack_pointer),
            _ => resolve(import, wanted),
        })?;
        start::fold(module)?;

        // Where a segment starts, if all of it is inside the library's own place.
        let inside = |start: i32, length: usize, base: i32, size: u32| {
            let end = u64::from(start.wrapping_sub(base).cast_unsigned()) + length as u64;
            if end <= size.into() { Ok(start) } else { Err(Refusal::Shape("a segment lies outside its own space")) }
        };
        let mut contents = Contents::default();
        for segment in std::mem::take(&mut module.data) {
            let DataKind::Active { offset_expr, .. } = &segment.kind else {
                return Err(Refusal::Shape("a data segment is passive"));
            };
            let start =
                inside(start::value(module, offset_expr)?, segment.data.len(), place.memory, self.needs.memory_size)?;
            contents.data.push((start as usize, segment.data));
        }
        for segment in std::mem::take(&mut module.elements) {
            let (ElementKind::Active { offset_expr, .. }, ElementItems::Functions(functions)) =
                (segment.kind, segment.items)
            else {
                return Err(Refusal::Shape("an element segment is not an active list of functions"));
            };
            let length = functions.count() as usize;
            let start = inside(start::value(module, &offset_expr)?, length, place.table, self.needs.table_size)?;
            for (slot, function) in (start..).zip(functions) {
                contents.entries.push((slot, module.indices.get(Kind::Function, function?)));
            }
        }
        Ok(contents)
    }
}

/// Whether the convention for shared libraries has such an import. None of the host's interfaces is among them.
fn is_conventional(import: &Import) -> bool {
    match (import.module, import.ty) {
        ("env", TypeRef::Func(_) | TypeRef::Memory(_) | TypeRef::Table(_)) => true,
        ("env", TypeRef::Global(global)) => {
            global.content_type == ValType::I32 && [MEMORY_BASE, TABLE_BASE, STACK_POINTER].contains(&import.name)
        }
        (FUNCTION_ADDRESSES | DATA_ADDRESSES, TypeRef::Global(global)) => global.content_type == ValType::I32,
        _ => false,
    }
}
