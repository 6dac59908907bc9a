//! Traces a component's instantiation without running it, to learn what each import of each core module is.

use std::collections::{BTreeSet, HashMap};

use wasmparser::{
    CanonicalFunction, CanonicalOption, Chunk, ComponentAlias, ConstExpr, CustomSectionReader, Data, Element,
    ExternalKind, FuncType, FunctionBody, Global, Import, Instance, MemoryType, Operator, Parser, Payload, TableType,
    TypeRef,
};

use crate::Result;

/// The table through which the libraries reach the host's functions. Those need the libraries' allocator, so the two
/// modules that make and fill it cannot be merged with them.
const HOST_TABLE: &str = "$imports";

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Function,
    Table,
    Memory,
    Global,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// The `nth` of its kind that a module defines.
    Defined { module: usize, kind: Kind, nth: usize },
    /// The `nth` core function that the component itself makes, of a host function or a resource.
    Canonical { nth: usize },
    /// A global that holds an address which the linker chose.
    Constant(i32),
    /// A function that nothing defines. A call of it traps.
    Absent,
}

/// What the indices of a module, or of the component, stand for.
#[derive(Default)]
pub struct Indices([Vec<Item>; 4]);

#[derive(Default)]
pub struct Module<'a> {
    pub bytes: &'a [u8],
    pub types: Vec<FuncType>,
    pub imports: Vec<(Import<'a>, Item)>,
    pub function_types: Vec<u32>,
    pub bodies: Vec<FunctionBody<'a>>,
    pub tables: Vec<TableType>,
    pub memories: Vec<MemoryType>,
    pub globals: Vec<Global<'a>>,
    pub elements: Vec<Element<'a>>,
    pub data: Vec<Data<'a>>,
    pub exports: HashMap<&'a str, Item>,
    pub indices: Indices,
    pub start: Option<u32>,
    /// The section `dylink.0`, which says what a shared library needs.
    pub linking: Option<CustomSectionReader<'a>>,
    pub names: Option<CustomSectionReader<'a>>,
    /// Whether it is merged with the others.
    pub is_library: bool,
    /// The name that its functions have in a backtrace.
    pub label: Option<&'a str>,
    /// It calls these functions in place of a pointer of each type, and gives them the pointer as a last argument.
    pub detours: Vec<(FuncType, Item)>,
}

#[derive(Default)]
pub struct Graph<'a> {
    /// In the order of their instantiation.
    pub modules: Vec<Module<'a>>,
    pub indices: Indices,
    /// What is referred to from outside the libraries, such as exports and allocators.
    pub roots: BTreeSet<Item>,
}

impl Kind {
    fn of(kind: ExternalKind) -> Option<Kind> {
        Some(match kind {
            ExternalKind::Func => Kind::Function,
            ExternalKind::Table => Kind::Table,
            ExternalKind::Memory => Kind::Memory,
            ExternalKind::Global => Kind::Global,
            _ => return None,
        })
    }
}

impl Item {
    pub fn kind(self) -> Kind {
        match self {
            Item::Defined { kind, .. } => kind,
            Item::Canonical { .. } | Item::Absent => Kind::Function,
            Item::Constant(_) => Kind::Global,
        }
    }
}

impl Indices {
    pub fn get(&self, kind: Kind, index: u32) -> Item {
        self.0[kind as usize][index as usize]
    }

    pub fn all_mut(&mut self, kind: Kind) -> &mut [Item] {
        &mut self.0[kind as usize]
    }

    fn push(&mut self, item: Item) {
        self.0[item.kind() as usize].push(item);
    }

    /// What a lifted or lowered function refers to in core modules.
    pub fn used_by(&self, function: &CanonicalFunction) -> Vec<Item> {
        let (lifted, options) = match function {
            CanonicalFunction::Lift { core_func_index, options, .. } => (Some(*core_func_index), &**options),
            CanonicalFunction::Lower { options, .. } => (None, &**options),
            _ => (None, &[][..]),
        };
        let options = options.iter().filter_map(|option| match *option {
            CanonicalOption::Memory(index) => Some(self.get(Kind::Memory, index)),
            CanonicalOption::Realloc(index) | CanonicalOption::PostReturn(index) => {
                Some(self.get(Kind::Function, index))
            }
            _ => None,
        });
        options.chain(lifted.map(|index| self.get(Kind::Function, index))).collect()
    }
}

/// A component's own sections, without those of the modules and components inside it.
pub fn sections(component: &[u8]) -> Result<Vec<Payload<'_>>> {
    let (mut parser, mut rest, mut sections) = (Parser::new(0), component, Vec::new());
    while !rest.is_empty() {
        let Chunk::Parsed { consumed, payload } = parser.parse(rest, true)? else {
            return Err("the component is cut short".into());
        };
        let nested = match &payload {
            Payload::ModuleSection { unchecked_range, .. } | Payload::ComponentSection { unchecked_range, .. } => {
                unchecked_range.len()
            }
            _ => 0,
        };
        rest = &rest[consumed + nested..];
        sections.push(payload);
    }
    Ok(sections)
}

impl<'a> Graph<'a> {
    pub fn read(component: &'a [u8]) -> Result<Graph<'a>> {
        let (mut graph, mut sources, mut canonical) = (Graph::default(), Vec::new(), 0);
        let mut instances: Vec<HashMap<&str, Item>> = Vec::new();
        for section in sections(component)? {
            match section {
                Payload::ModuleSection { unchecked_range, .. } => sources.push(&component[unchecked_range]),
                Payload::InstanceSection(section) => {
                    for instance in section {
                        instances.push(graph.instantiate(instance?, &sources, &instances)?);
                    }
                }
                Payload::ComponentAliasSection(section) => {
                    for alias in section {
                        if let ComponentAlias::CoreInstanceExport { instance_index, name, .. } = alias? {
                            graph.indices.push(instances[instance_index as usize][name]);
                        }
                    }
                }
                Payload::ComponentCanonicalSection(section) => {
                    for function in section {
                        let function = function?;
                        graph.roots.extend(graph.indices.used_by(&function));
                        if !matches!(function, CanonicalFunction::Lift { .. }) {
                            graph.indices.push(Item::Canonical { nth: canonical });
                            canonical += 1;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(graph)
    }

    /// Gives the new instance's exports.
    fn instantiate(
        &mut self,
        instance: Instance<'a>,
        sources: &[&'a [u8]],
        earlier: &[HashMap<&'a str, Item>],
    ) -> Result<HashMap<&'a str, Item>> {
        match instance {
            Instance::FromExports(exports) => {
                let kind = |kind| Kind::of(kind).ok_or("an instance exports a tag");
                exports.iter().map(|one| Ok((one.name, self.indices.get(kind(one.kind)?, one.index)))).collect()
            }
            Instance::Instantiate { module_index, args } => {
                let args: HashMap<_, _> = args.iter().map(|arg| (arg.name, &earlier[arg.index as usize])).collect();
                let resolve = |import: &Import| args[import.module][import.name];
                let mut module = Module::read(sources[module_index as usize], self.modules.len(), resolve)?;
                if module.start.is_some() {
                    return Err("a module has a start function".into());
                }
                // The one that fills the host's table imports from a module with no name.
                let fills_table = module.imports.first().is_some_and(|(import, _)| import.module.is_empty());
                module.is_library = !fills_table && !module.exports.contains_key(HOST_TABLE);
                if !module.is_library {
                    self.roots.extend(module.imports.iter().map(|(_, item)| *item));
                }
                let exports = module.exports.clone();
                self.modules.push(module);
                Ok(exports)
            }
        }
    }

    pub fn libraries(&self) -> impl Iterator<Item = &Module<'a>> {
        self.modules.iter().filter(|module| module.is_library)
    }

    /// The library that defines `item`, and its place there. None means that it comes from the component.
    pub fn definition(&self, item: Item) -> Option<(&Module<'a>, usize)> {
        let Item::Defined { module, nth, .. } = item else { return None };
        Some((&self.modules[module], nth)).filter(|(module, _)| module.is_library)
    }

    /// The value of an expression of `module`, if it is a plain 32-bit number.
    pub fn evaluate(&self, module: &Module, expression: &ConstExpr) -> Option<i32> {
        let operators: Vec<_> = expression.get_operators_reader().into_iter().flatten().collect();
        match operators[..] {
            [Operator::I32Const { value }, Operator::End] => Some(value),
            [Operator::GlobalGet { global_index }, Operator::End] => {
                self.initial_value(module.indices.get(Kind::Global, global_index))
            }
            _ => None,
        }
    }

    pub fn initial_value(&self, global: Item) -> Option<i32> {
        if let Item::Constant(value) = global {
            return Some(value);
        }
        let (module, nth) = self.definition(global)?;
        self.evaluate(module, &module.globals[nth].init_expr)
    }
}

impl<'a> Module<'a> {
    /// Reads a valid module that will be the graph's `number`th. Its tags are passed over, since nothing unwinds.
    pub fn read(bytes: &'a [u8], number: usize, resolve: impl Fn(&Import) -> Item) -> wasmparser::Result<Module<'a>> {
        let mut module = Module { bytes, is_library: true, ..Module::default() };
        for payload in Parser::new(0).parse_all(bytes) {
            let mut define = |kind, count: u32| {
                (0..count as usize).for_each(|nth| module.indices.push(Item::Defined { module: number, kind, nth }));
            };
            match payload? {
                Payload::TypeSection(section) => module.types = all(section.into_iter_err_on_gc_types())?,
                Payload::ImportSection(section) => {
                    for import in all(section.into_imports())? {
                        if !matches!(import.ty, TypeRef::Tag(_)) {
                            module.indices.push(resolve(&import));
                            module.imports.push((import, resolve(&import)));
                        }
                    }
                }
                Payload::FunctionSection(section) => {
                    define(Kind::Function, section.count());
                    module.function_types = all(section)?;
                }
                Payload::TableSection(section) => {
                    define(Kind::Table, section.count());
                    module.tables = all(section)?.iter().map(|table| table.ty).collect();
                }
                Payload::MemorySection(section) => {
                    define(Kind::Memory, section.count());
                    module.memories = all(section)?;
                }
                Payload::GlobalSection(section) => {
                    define(Kind::Global, section.count());
                    module.globals = all(section)?;
                }
                Payload::ExportSection(section) => {
                    for export in all(section)? {
                        if let Some(kind) = Kind::of(export.kind) {
                            module.exports.insert(export.name, module.indices.get(kind, export.index));
                        }
                    }
                }
                Payload::ElementSection(section) => module.elements = all(section)?,
                Payload::DataSection(section) => module.data = all(section)?,
                Payload::CodeSectionEntry(body) => module.bodies.push(body),
                Payload::StartSection { func, .. } => module.start = Some(func),
                Payload::CustomSection(section) if section.name() == "dylink.0" => module.linking = Some(section),
                Payload::CustomSection(section) if section.name() == "name" => module.names = Some(section),
                _ => {}
            }
        }
        Ok(module)
    }

    /// Reads a module whose imports stand for nothing yet. There is only one memory and one table, so those never need to.
    pub fn read_unbound(bytes: &'a [u8], number: usize) -> wasmparser::Result<Module<'a>> {
        Module::read(bytes, number, |import| match import.ty {
            TypeRef::Global(_) => Item::Constant(0),
            TypeRef::Memory(_) => Item::Defined { module: 0, kind: Kind::Memory, nth: 0 },
            TypeRef::Table(_) => Item::Defined { module: 0, kind: Kind::Table, nth: 0 },
            _ => Item::Absent,
        })
    }

    /// Says what each imported function and global stands for. `resolve` is given a function's type too.
    pub fn bind<E>(
        &mut self,
        mut resolve: impl FnMut(&Import<'a>, Option<&FuncType>) -> std::result::Result<Item, E>,
    ) -> std::result::Result<(), E> {
        let mut counts = [0; 4];
        for (import, item) in &mut self.imports {
            let (kind, wanted) = match import.ty {
                TypeRef::Func(index) => (Kind::Function, Some(&self.types[index as usize])),
                TypeRef::Global(_) => (Kind::Global, None),
                _ => continue,
            };
            *item = resolve(import, wanted)?;
            self.indices.all_mut(kind)[counts[kind as usize]] = *item;
            counts[kind as usize] += 1;
        }
        Ok(())
    }

    /// The type of the `nth` function that it defines.
    pub fn function_type(&self, nth: usize) -> &FuncType {
        &self.types[self.function_types[nth] as usize]
    }

    pub fn detour(&self, type_index: u32) -> Option<Item> {
        self.detours.iter().find(|(from, _)| *from == self.types[type_index as usize]).map(|(_, to)| *to)
    }

    pub fn type_of_import(&self, item: Item) -> Option<&FuncType> {
        self.imports.iter().find_map(|(import, resolved)| match import.ty {
            TypeRef::Func(index) if *resolved == item => Some(&self.types[index as usize]),
            _ => None,
        })
    }
}

fn all<T>(section: impl IntoIterator<Item = wasmparser::Result<T>>) -> wasmparser::Result<Vec<T>> {
    section.into_iter().collect()
}
