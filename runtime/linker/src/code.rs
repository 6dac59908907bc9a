//! Merges the libraries' code into one module, without the functions that nothing reaches.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wasm_encoder::reencode::{Error, Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, ConstExpr, ElementSection, Elements, EntityType, ExportKind, ExportSection, FunctionSection,
    GlobalSection, ImportSection, Instruction, NameMap, NameSection, TableSection, TypeSection,
};
use wasmparser::{ElementItems, ElementKind, FuncType, FunctionBody, Operator, TableType};

use crate::Result;
use crate::graph::{Graph, Item, Kind, Module};
use crate::{memory, unwinding};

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
    for &function in &layout.types {
        types.ty().func_type(&RoundtripReencoder.func_type(function.clone())?);
    }
    module.section(&types);

    let (mut imports, mut imported) = (ImportSection::new(), Vec::new());
    let (mut functions, mut code) = (FunctionSection::new(), CodeSection::new());
    let mut labels = NameMap::new();
    for &function in &layout.functions {
        if let Some((library, nth)) = graph.definition(function) {
            let mut renumbering = Renumbering { graph, layout: &layout, library };
            functions.function(renumbering.type_index(library.function_types[nth])?);
            renumbering.parse_function_body(&mut code, library.bodies[nth].clone())?;
            if let Some(label) = library.label {
                labels.append(layout.places[&function], label);
            }
        } else {
            let wanted = graph.libraries().find_map(|library| library.type_of_import(function));
            let index = layout.type_places[wanted.ok_or("no library imports a function that is used")?];
            imports.import(IMPORTS, &imported.len().to_string(), EntityType::Function(index));
            imported.push(function);
        }
    }
    let (memory, mut memory_type) = memory::only(graph)?;
    // The snapshot's size would tie this module to it.
    memory_type.minimum = 0;
    imports.import(IMPORTS, &imported.len().to_string(), memory_type);
    imported.push(memory);
    module.section(&imports).section(&functions);

    let [table_type] = graph.libraries().flat_map(|library| &library.tables).collect::<Vec<_>>()[..] else {
        return Err("the libraries do not share one table".into());
    };
    let initial = table.keys().next_back().map_or(0, |last| *last as u64 + 1).max(table_type.initial);
    module.section(TableSection::new().table(RoundtripReencoder.table_type(TableType { initial, ..*table_type })?));

    let mut globals = GlobalSection::new();
    for (library, nth) in layout.globals.iter().filter_map(|global| graph.definition(*global)) {
        Renumbering { graph, layout: &layout, library }.parse_global(&mut globals, library.globals[nth].clone())?;
    }
    module.section(&globals);

    let mut exported = ExportSection::new();
    for (place, function) in exports.iter().enumerate() {
        exported.export(&place.to_string(), ExportKind::Func, layout.places[function]);
    }
    module.section(&exported);

    let mut elements = ElementSection::new();
    let entries: Vec<_> = table.into_iter().filter(|(_, function)| *function != Item::Absent).collect();
    for run in entries.chunk_by(|one, next| one.0 + 1 == next.0) {
        let functions = run.iter().map(|(_, function)| layout.places[function]).collect();
        elements.active(None, &ConstExpr::i32_const(run[0].0), Elements::Functions(functions));
    }
    module.section(&elements).section(&code);
    if !labels.is_empty() {
        let mut names = NameSection::new();
        names.functions(&labels);
        module.section(&names);
    }
    Ok(Merged { bytes: module.finish(), imports: imported, exports })
}

/// The table as it is once every library has been instantiated.
pub fn table(graph: &Graph) -> Result<Table> {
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
        let (mut reached, mut globals) = (BTreeSet::new(), BTreeSet::new());
        while let Some(function) = pending.pop() {
            let is_new = function != Item::Absent && reached.insert(function);
            let Some((library, nth)) = graph.definition(function).filter(|_| is_new) else { continue };
            let global = |index| library.indices.get(Kind::Global, index);
            for operator in unwinding::left_out(&library.bodies[nth])? {
                match operator? {
                    Operator::Call { function_index } | Operator::ReturnCall { function_index } => {
                        pending.push(library.indices.get(Kind::Function, function_index));
                    }
                    Operator::CallIndirect { type_index, .. } => pending.extend(library.detour(type_index)),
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
        let mut layout = Layout { functions: Vec::from_iter(reached), ..Layout::default() };
        layout.functions.sort_by_key(|function| graph.definition(*function).is_some());
        layout.globals.extend(globals);
        layout.places.extend(layout.functions.iter().copied().zip(0..).chain(layout.globals.iter().copied().zip(0..)));
        for function in graph.libraries().flat_map(|library| &library.types) {
            layout.type_places.entry(function).or_insert_with(|| {
                layout.types.push(function);
                layout.types.len() as u32 - 1
            });
        }
        Ok(layout)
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
            Operator::CallIndirect { type_index, .. } => {
                self.library.detour(type_index).map(|detour| Instruction::Call(self.layout.places[&detour]))
            }
            _ => None,
        };
        replaced.map_or_else(|| wasm_encoder::reencode::utils::instruction(self, operator), Ok)
    }
}

fn left_out(what: &str) -> Error<std::io::Error> {
    Error::UserError(std::io::Error::other(format!("the code refers to a {what} that was left out")))
}
