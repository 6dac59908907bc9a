//! Merges the libraries' code into one module, without the functions that nothing reaches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wasm_encoder::reencode::{Error, Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, EntityType, ExportKind, ExportSection, FunctionSection, GlobalSection, ImportSection, Instruction,
    NameMap, NameSection, TypeSection,
};
use wasmparser::{ElementItems, ElementKind, FuncType, FunctionBody, Operator};

use crate::Result;
use crate::graph::{Graph, Item, Kind, Module};
use crate::{dispatch, memory, unwinding};

pub struct Merged {
    pub bytes: Vec<u8>,
    /// Each is imported from [`IMPORTS`], under its place in this list.
    pub imports: Vec<Item>,
    /// Each is exported under its place in this list.
    pub exports: Vec<Item>,
}

/// The function at each place of the table.
pub type Table = BTreeMap<i32, Item>;

pub const IMPORTS: &str = "component";

/// Where everything goes in the merged module.
#[derive(Default)]
struct Layout<'a> {
    types: Vec<&'a FuncType>,
    type_places: HashMap<&'a FuncType, u32>,
    /// The imported ones come first.
    functions: Vec<Item>,
    /// Only those that are written, or are not plain numbers. The rest are addresses, and become constants in the code.
    globals: Vec<Item>,
    places: HashMap<Item, u32>,
    /// The types of function that are called through pointers, by their places in `types`. Their dispatchers follow
    /// `functions`, and the types of those follow `types`.
    dispatched: Vec<u32>,
}

/// Every function of the host that a library imports stays an import, reached or not. The module then has the same type
/// with native modules as without, so one component serves both.
pub fn merge(graph: &Graph, table: Table) -> Result<Merged> {
    let is_ours = |item: &Item| item.kind() == Kind::Function && graph.definition(*item).is_some();
    let exports: Vec<Item> = graph.roots.iter().copied().filter(is_ours).collect();
    let wanted = graph.libraries().flat_map(|library| &library.imports).map(|(_, item)| item);
    let hosts = wanted.filter(|item| item.kind() == Kind::Function && !is_ours(item));
    let layout = Layout::of(graph, exports.iter().chain(table.values()).chain(hosts).copied().collect())?;
    let mut module = wasm_encoder::Module::new();

    let mut types = TypeSection::new();
    let of_dispatchers = layout.dispatched.iter().map(|called| dispatch::type_for(layout.types[*called as usize]));
    for function in layout.types.iter().copied().cloned().chain(of_dispatchers) {
        types.ty().func_type(&RoundtripReencoder.func_type(function)?);
    }
    module.section(&types);

    let (mut imports, mut imported) = (ImportSection::new(), Vec::new());
    let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
    let mut labels = NameMap::new();
    for &function in &layout.functions {
        let type_index = layout.type_of(graph, function)?;
        if let Some((library, nth)) = graph.definition(function) {
            functions.function(type_index);
            Renumbering { graph, layout: &layout, library }
                .parse_function_body(&mut code, library.bodies[nth].clone())?;
            if let Some(label) = library.label {
                labels.append(layout.places[&function], label);
            }
        } else {
            imports.import(IMPORTS, &imported.len().to_string(), EntityType::Function(type_index));
            imported.push(function);
        }
    }
    let mut targets = vec![Vec::new(); layout.types.len()];
    for (pointer, function) in table.into_iter().filter(|(_, function)| *function != Item::Absent) {
        targets[layout.type_of(graph, function)? as usize].push((pointer, layout.places[&function]));
    }
    for (type_index, &called) in (layout.types.len() as u32..).zip(&layout.dispatched) {
        functions.function(type_index);
        code.function(&dispatch::dispatcher(layout.types[called as usize], &targets[called as usize]));
    }
    let (memory, mut memory_type) = memory::only(graph)?;
    // The snapshot's size would tie this module to it.
    memory_type.minimum = 0;
    imports.import(IMPORTS, &imported.len().to_string(), memory_type);
    imported.push(memory);
    module.section(&imports).section(&functions);

    let mut globals = GlobalSection::new();
    for (library, nth) in layout.globals.iter().filter_map(|global| graph.definition(*global)) {
        Renumbering { graph, layout: &layout, library }.parse_global(&mut globals, library.globals[nth].clone())?;
    }
    module.section(&globals);

    let mut exported = ExportSection::new();
    for (place, function) in exports.iter().enumerate() {
        exported.export(&place.to_string(), ExportKind::Func, layout.places[function]);
    }
    module.section(&exported).section(&code);
    if !labels.is_empty() {
        let mut names = NameSection::new();
        names.functions(&labels);
        module.section(&names);
    }
    Ok(Merged { bytes: module.finish(), imports: imported, exports })
}

/// The table as it is once every library has been instantiated.
pub fn table(graph: &Graph) -> Result<Table> {
    if graph.libraries().flat_map(|library| &library.tables).count() != 1 {
        return Err("the libraries do not share one table".into());
    }
    let mut table = BTreeMap::new();
    for library in graph.libraries() {
        for element in &library.elements {
            let (ElementKind::Active { offset_expr, .. }, ElementItems::Functions(functions)) =
                (&element.kind, element.items.clone())
            else {
                return Err("an element segment is not an active list of functions".into());
            };
            let start = graph.evaluate(library, offset_expr).ok_or("an element segment has no fixed place")?;
            for (place, function) in (start..).zip(functions) {
                table.insert(place, library.indices.get(Kind::Function, function?));
            }
        }
    }
    Ok(table)
}

impl<'a> Layout<'a> {
    fn of(graph: &'a Graph, mut pending: Vec<Item>) -> Result<Layout<'a>> {
        let mut layout = Layout::default();
        for function in graph.libraries().flat_map(|library| &library.types) {
            layout.type_places.entry(function).or_insert_with(|| {
                layout.types.push(function);
                layout.types.len() as u32 - 1
            });
        }
        let (mut reached, mut globals, mut dispatched) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        while let Some(function) = pending.pop() {
            let is_new = function != Item::Absent && reached.insert(function);
            let Some((library, nth)) = graph.definition(function).filter(|_| is_new) else { continue };
            let global = |index| library.indices.get(Kind::Global, index);
            for operator in unwinding::left_out(&library.bodies[nth])? {
                match operator? {
                    Operator::Call { function_index } | Operator::ReturnCall { function_index } => {
                        pending.push(library.indices.get(Kind::Function, function_index));
                    }
                    Operator::CallIndirect { type_index, .. } | Operator::ReturnCallIndirect { type_index, .. } => {
                        match library.detour(type_index) {
                            Some(detour) => pending.push(detour),
                            None => dispatched.extend([layout.type_places[&library.types[type_index as usize]]]),
                        }
                    }
                    Operator::GlobalSet { global_index } => match global(global_index) {
                        Item::Constant(_) => return Err("a library calls its own start function".into()),
                        written => globals.extend([written]),
                    },
                    Operator::GlobalGet { global_index } if graph.initial_value(global(global_index)).is_none() => {
                        globals.insert(global(global_index));
                    }
                    _ => {}
                }
            }
        }
        layout.functions.extend(reached);
        layout.functions.sort_by_key(|function| graph.definition(*function).is_some());
        layout.globals.extend(globals);
        layout.dispatched.extend(dispatched);
        layout.places.extend(layout.functions.iter().copied().zip(0..).chain(layout.globals.iter().copied().zip(0..)));
        Ok(layout)
    }

    fn type_of(&self, graph: &Graph, function: Item) -> Result<u32> {
        let defined = graph.definition(function).map(|(library, nth)| library.function_type(nth));
        let found = defined.or_else(|| graph.libraries().find_map(|library| library.type_of_import(function)));
        Ok(self.type_places[found.ok_or("no library imports a function that is used")?])
    }
}

/// Renumbers one library's code.
struct Renumbering<'a> {
    graph: &'a Graph<'a>,
    layout: &'a Layout<'a>,
    library: &'a Module<'a>,
}

impl Renumbering<'_> {
    fn place(&self, kind: Kind, index: u32) -> Option<u32> {
        self.layout.places.get(&self.library.indices.get(kind, index)).copied()
    }

    /// The function that is called, with the pointer as its last argument, in place of a pointer of this type.
    fn stand_in(&self, type_index: u32) -> Option<u32> {
        if let Some(detour) = self.library.detour(type_index) {
            return self.layout.places.get(&detour).copied();
        }
        let called = self.layout.type_places[&self.library.types[type_index as usize]];
        let nth = self.layout.dispatched.binary_search(&called).ok()?;
        Some((self.layout.functions.len() + nth) as u32)
    }
}

impl Reencode for Renumbering<'_> {
    type Error = std::io::Error;

    fn type_index(&mut self, index: u32) -> std::result::Result<u32, Error<Self::Error>> {
        Ok(self.layout.type_places[&self.library.types[index as usize]])
    }

    fn function_index(&mut self, index: u32) -> std::result::Result<u32, Error<Self::Error>> {
        self.place(Kind::Function, index).ok_or_else(|| left_out("function"))
    }

    fn global_index(&mut self, index: u32) -> std::result::Result<u32, Error<Self::Error>> {
        self.place(Kind::Global, index).ok_or_else(|| left_out("global"))
    }

    fn parse_function_body(
        &mut self,
        code: &mut CodeSection,
        body: FunctionBody<'_>,
    ) -> std::result::Result<(), Error<Self::Error>> {
        let mut function = self.new_function_with_parsed_locals(&body)?;
        for operator in unwinding::left_out(&body)? {
            function.instruction(&self.instruction(operator?)?);
        }
        code.function(&function);
        Ok(())
    }

    fn instruction<'a>(&mut self, operator: Operator<'a>) -> std::result::Result<Instruction<'a>, Error<Self::Error>> {
        let indices = &self.library.indices;
        let replaced = match operator {
            Operator::GlobalGet { global_index } if self.place(Kind::Global, global_index).is_none() => {
                self.graph.initial_value(indices.get(Kind::Global, global_index)).map(Instruction::I32Const)
            }
            Operator::Call { function_index } | Operator::ReturnCall { function_index } => {
                (indices.get(Kind::Function, function_index) == Item::Absent).then_some(Instruction::Unreachable)
            }
            Operator::CallIndirect { type_index, .. } => self.stand_in(type_index).map(Instruction::Call),
            Operator::ReturnCallIndirect { type_index, .. } => self.stand_in(type_index).map(Instruction::ReturnCall),
            _ => None,
        };
        replaced.map_or_else(|| wasm_encoder::reencode::utils::instruction(self, operator), Ok)
    }
}

fn left_out(what: &str) -> Error<std::io::Error> {
    Error::UserError(std::io::Error::other(format!("the code refers to a {what} that was left out")))
}
