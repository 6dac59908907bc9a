//! Gives each native module a place above the snapshot's memory and after its table, and merges it with the interpreter.

use std::collections::{BTreeMap, HashMap};

use wasmparser::{FuncType, Import, ValType, Validator};

use super::Refusal;
use super::cost::{self, Cost, MOST_TABLE_ENTRIES};
use super::kit::Kit;
use super::shared::{DATA_ADDRESSES, FUNCTION_ADDRESSES, Place, STACK_POINTER, Shared};
use super::symbols::{self, Symbol, Symbols};
use crate::code::{self, Table};
use crate::graph::{Graph, Item};
use crate::{Error, Result, glue, memory};

static SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.wasm"));
/// The path of each library that is ours. They are compiled for WASI.
const OUR_PATH: &str = "support-wasi.so";
const LONGEST_LABEL: usize = 64;
/// A function that only the interpreter defines.
const OF_INTERPRETER: &str = "PyObject_GetAttr";

#[derive(Clone, Copy)]
pub struct Library<'a> {
    /// What its functions are called in a backtrace, such as `numpy`.
    pub name: &'a str,
    /// Where the guest sees the file. `dlopen` knows it by exactly this.
    pub path: &'a str,
    pub bytes: &'a [u8],
}

/// Two core modules with the imports and exports of those in the linked guest, so that they can stand in for them.
pub struct Extended {
    pub code: Vec<u8>,
    /// The libraries' data in it is not relocated until the guest's `link-native` is called.
    pub memory: Vec<u8>,
}

/// The guest's memory and table, as they grow.
struct Space {
    image: Vec<u8>,
    table: Table,
    table_end: i32,
    /// The pointer to each function that has one. C code compares them, so a function must keep its own.
    pointers: HashMap<Item, i32>,
}

/// A library with a place, whose imports are not bound yet.
struct Placed<'a> {
    shared: Shared<'a>,
    place: Place,
}

/// `kit` is what [`super::kit()`] made, and `memory` is the linked guest's memory module. Only the libraries may be a
/// stranger's. The result does not depend on their order.
pub fn extend(kit: &[u8], memory: &[u8], libraries: &[Library]) -> Result<Extended> {
    let kit = Kit::read(kit)?;
    let mut graph = Graph::read(kit.guest)?;
    let mut system = symbols::of_guest(&graph)?;
    let mut space = Space::of(&graph, &system, memory)?;
    let stack_pointer = graph.libraries().find_map(|library| library.exports.get(STACK_POINTER).copied());
    let stack_pointer = stack_pointer.ok_or("it has no stack pointer")?;
    let first = graph.modules.len();

    let mut shared = read_all(libraries, first)?;
    let theirs = shared.len();
    for group in [&[SHIM][..], &kit.cpp[..]] {
        let ours = support(group, first + shared.len(), &shared[..theirs], &system)?;
        shared.extend(ours);
    }
    let placed: Vec<Placed> = shared.into_iter().map(|shared| space.place(shared)).collect();
    let mut own: Vec<(&str, Symbols)> = Vec::new();
    for (Placed { shared, place }, number) in placed.iter().zip(first..) {
        own.push((shared.path, symbols::defined_by(&shared.module, number, place.memory)));
    }
    for (name, symbol) in own[theirs..].iter().flat_map(|(_, symbols)| symbols) {
        system.entry(*name).or_insert_with(|| symbol.clone());
    }

    for (mut library, (path, symbols)) in placed.into_iter().zip(&own) {
        let siblings = own[..theirs].iter().filter(|(path, _)| library.shared.needed.contains(&file_name(path)));
        let scope = Scope { own: symbols, system: &system, siblings: siblings.map(|(_, symbols)| symbols).collect() };
        space.settle(&mut library, &scope, stack_pointer).map_err(refused(path))?;
        graph.modules.push(library.shared.module);
    }

    let libraries = space.list_for_dlopen(&own[..theirs]);
    let initializers = space.list_initializers(&own, theirs);
    let last = own[..theirs].last().map_or("", |(path, _)| *path);
    cost::within(space.table_end as u64, MOST_TABLE_ENTRIES as u64, "function pointers").map_err(refused(last))?;
    let arities = space.list_arities(&graph, first);
    let detours = glue::add(&mut graph, glue::Addresses { libraries, initializers, arities })?;
    if let Some(Symbol::Function(Item::Defined { module, .. }, _)) = system.get(OF_INTERPRETER) {
        graph.modules[*module].detours = detours;
    }

    let code = code::merge(&graph, space.table)?.bytes;
    Validator::new().validate_all(&code).map_err(Error::Output)?;
    Ok(Extended { code, memory: memory::module(space.image, &[])? })
}

fn refused(path: &str) -> impl Fn(Refusal) -> Error {
    move |refusal| Error::Refused { path: path.to_owned(), refusal }
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// In the order of their paths, which is the order that `dlopen` needs.
fn read_all<'a>(libraries: &[Library<'a>], first: usize) -> Result<Vec<Shared<'a>>> {
    let by_path: BTreeMap<&str, &Library<'a>> = libraries.iter().map(|library| (library.path, library)).collect();
    let (mut all, mut total) = (Vec::new(), Cost::default());
    for (library, number) in by_path.into_values().zip(first..) {
        let mut shared = Shared::read(library.path, library.bytes, number).map_err(refused(library.path))?;
        total = total.plus(shared.cost).map_err(refused(library.path))?;
        shared.module.label = Some(&library.name[..library.name.floor_char_boundary(LONGEST_LABEL)]);
        all.push(shared);
    }
    Ok(all)
}

/// All of a group of our libraries if one of `theirs` needs something of it, and otherwise none.
fn support<'a>(group: &[&'a [u8]], first: usize, theirs: &[Shared], guest: &Symbols) -> Result<Vec<Shared<'a>>> {
    let read = |(bytes, number): (&&'a [u8], usize)| Shared::read(OUR_PATH, bytes, number).map_err(refused(OUR_PATH));
    let ours = group.iter().zip(first..).map(read).collect::<Result<Vec<_>>>()?;
    let mut wanted =
        theirs.iter().flat_map(|library| library.wanted().filter_map(move |name| library.abi.symbol(name)));
    let is_ours = |name: &str| ours.iter().any(|library| library.module.exports.contains_key(name));
    Ok(if wanted.any(|name| !guest.contains_key(name.as_str()) && is_ours(&name)) { ours } else { Vec::new() })
}

/// Where a library's imports are looked for, in this order. It sees nothing of a library that it was not linked against.
struct Scope<'s, 'a> {
    own: &'s Symbols<'a>,
    system: &'s Symbols<'a>,
    siblings: Vec<&'s Symbols<'a>>,
}

impl Space {
    fn of(graph: &Graph, symbols: &Symbols, memory: &[u8]) -> Result<Space> {
        let table = code::table(graph)?;
        let size = graph.libraries().flat_map(|library| &library.tables).next().ok_or("it has no table")?.initial;
        let mut pointers: HashMap<Item, i32> = table.iter().map(|(place, function)| (*function, *place)).collect();
        for (import, item) in graph.libraries().flat_map(|library| &library.imports) {
            if import.module == FUNCTION_ADDRESSES
                && let Some(Symbol::Function(function, _)) = symbols.get(import.name)
                && let Some(pointer) = graph.initial_value(*item).filter(|pointer| *pointer != 0)
            {
                pointers.insert(*function, pointer);
            }
        }
        Ok(Space { image: memory::image_in(memory)?, table, table_end: size as i32, pointers })
    }

    /// The limits on the libraries keep every address far below 2 GiB.
    fn reserve(&mut self, size: usize, alignment: usize) -> usize {
        let start = self.image.len().next_multiple_of(alignment);
        self.image.resize(start + size, 0);
        start
    }

    fn put(&mut self, bytes: &[u8]) -> i32 {
        let start = self.reserve(bytes.len(), 4);
        self.image[start..].copy_from_slice(bytes);
        start as i32
    }

    fn put_words(&mut self, words: &[i32]) -> i32 {
        self.put(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    fn pointer(&mut self, function: Item) -> i32 {
        *self.pointers.entry(function).or_insert_with(|| {
            self.table.insert(self.table_end, function);
            self.table_end += 1;
            self.table_end - 1
        })
    }

    fn place<'a>(&mut self, shared: Shared<'a>) -> Placed<'a> {
        let memory = self.reserve(shared.needs.memory_size as usize, 1 << shared.needs.memory_alignment) as i32;
        let place = Place { memory, table: self.table_end };
        self.table_end += shared.needs.table_size as i32;
        Placed { shared, place }
    }

    fn settle(&mut self, library: &mut Placed, scope: &Scope, stack_pointer: Item) -> std::result::Result<(), Refusal> {
        let (abi, weak) = (library.shared.abi, std::mem::take(&mut library.shared.weak));
        let contents =
            library.shared.settle(library.place, stack_pointer, |import: &Import, wanted: Option<&FuncType>| {
                let (name, known) = (import.name, abi.symbol(import.name));
                let found = scope.own.get(name).or_else(|| scope.system.get(known.as_deref()?));
                let found = found.or_else(|| scope.siblings.iter().find_map(|symbols| symbols.get(name)));
                match (found, import.module) {
                    (Some(Symbol::Data(address)), DATA_ADDRESSES) => Ok(Item::Constant(*address)),
                    (Some(Symbol::Function(function, _)), FUNCTION_ADDRESSES) => {
                        Ok(Item::Constant(self.pointer(*function)))
                    }
                    (Some(Symbol::Function(function, given)), _) if wanted == Some(given) => Ok(*function),
                    (Some(_), _) => Err(Refusal::WrongType(name.to_owned())),
                    (None, _) if weak.contains(name) => {
                        Ok(if wanted.is_some() { Item::Absent } else { Item::Constant(0) })
                    }
                    (None, _) if known.is_some() => Err(Refusal::MissingImport(name.to_owned())),
                    (None, _) => Err(Refusal::UnknownImport(name.to_owned())),
                }
            })?;
        for (start, bytes) in contents.data {
            self.image[start..][..bytes.len()].copy_from_slice(bytes);
        }
        self.table.extend(contents.entries);
        Ok(())
    }

    /// The list has each library's path and its symbols, and both are sorted. Python asks only for a module's entry point.
    fn list_for_dlopen(&mut self, libraries: &[(&str, Symbols)]) -> i32 {
        let mut rows = Vec::new();
        for (path, symbols) in libraries {
            let entries: BTreeMap<_, _> = symbols.iter().filter(|(name, _)| is_entry_point(name)).collect();
            let mut listed = Vec::new();
            for (name, symbol) in entries {
                if let Symbol::Function(function, _) = symbol {
                    listed.extend([name.len() as i32, self.put(name.as_bytes()), self.pointer(*function)]);
                }
            }
            rows.extend([
                path.len() as i32,
                self.put(path.as_bytes()),
                listed.len() as i32 / 3,
                self.put_words(&listed),
            ]);
        }
        let rows = self.put_words(&rows);
        self.put_words(&[libraries.len() as i32, rows])
    }

    /// All relocations come before any constructor. Our libraries are constructed first, and Python's modules last.
    fn list_initializers(&mut self, libraries: &[(&str, Symbols)], theirs: usize) -> i32 {
        let mut order: Vec<&Symbols> =
            libraries[theirs..].iter().chain(&libraries[..theirs]).map(|(_, symbols)| symbols).collect();
        order.sort_by_cached_key(|symbols| symbols.keys().any(|name| is_entry_point(name)));
        let mut list = Vec::new();
        // `_initialize` calls the constructors itself.
        for names in [&["__wasm_apply_data_relocs"][..], &["_initialize", "__wasm_call_ctors"][..]] {
            for symbols in &order {
                if let Some(Symbol::Function(function, _)) = names.iter().find_map(|name| symbols.get(*name)) {
                    list.push(self.pointer(*function));
                }
            }
        }
        list.push(0);
        self.put_words(&list)
    }

    /// `glue.wat` says what these are. The modules from the `first` on are the added ones.
    fn list_arities(&mut self, graph: &Graph, first: usize) -> i32 {
        let mut arities = vec![0; self.table_end as usize];
        for (place, function) in &self.table {
            if let Item::Defined { module, nth, .. } = *function
                && module >= first
            {
                let taken = graph.modules[module].function_type(nth);
                let is_all_words = taken.params().iter().all(|one| *one == ValType::I32);
                if is_all_words && taken.params().len() <= 3 && taken.results() == [ValType::I32] {
                    arities[*place as usize] = taken.params().len() as u8 + 1;
                }
            }
        }
        self.put(&arities)
    }
}

fn is_entry_point(name: &str) -> bool {
    name.starts_with("PyInit")
}
