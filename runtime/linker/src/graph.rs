//! Traces a component's instantiation without running it, to learn what each import of each core module is.

use std::collections::{BTreeSet, HashMap};

use wasmparser::{
    CanonicalFunction, CanonicalOption, Chunk, ComponentAlias, ConstExpr, Data, Element, ExternalKind, FuncType,
    FunctionBody, Global, Import, Instance, MemoryType, Operator, Parser, Payload, TableType, TypeRef,
};

use crate::{Error, Result};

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
    fn of(kind: ExternalKind) -> Result<Kind> {
        Ok(match kind {
            ExternalKind::Func => Kind::Function,
            ExternalKind::Table => Kind::Table,
            ExternalKind::Memory => Kind::Memory,
            ExternalKind::Global => Kind::Global,
            other => return Err(Error::Unsupported(format!("a module exports a {other:?}"))),
        })
    }
}

impl Item {
    pub fn kind(self) -> Kind {
        match self {
            Item::Defined { kind, .. } => kind,
            Item::Canonical { .. } => Kind::Function,
        }
    }
}

impl Indices {
    pub fn get(&self, kind: Kind, index: u32) -> Item {
        self.0[kind as usize][index as usize]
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
                exports.iter().map(|one| Ok((one.name, self.indices.get(Kind::of(one.kind)?, one.index)))).collect()
            }
            Instance::Instantiate { module_index, args } => {
                let args: HashMap<_, _> = args.iter().map(|arg| (arg.name, &earlier[arg.index as usize])).collect();
                let resolve = |import: &Import| args[import.module][import.name];
                let module = Module::read(sources[module_index as usize], self.modules.len(), resolve)?;
                if !module.is_library() {
                    self.roots.extend(module.imports.iter().map(|(_, item)| *item));
                }
                let exports = module.exports.clone();
                self.modules.push(module);
                Ok(exports)
            }
        }
    }

    pub fn libraries(&self) -> impl Iterator<Item = &Module<'a>> {
        self.modules.iter().filter(|module| module.is_library())
    }

    /// The library that defines `item`, and its place there. None means that it comes from the component.
    pub fn definition(&self, item: Item) -> Option<(&Module<'a>, usize)> {
        let Item::Defined { module, nth, .. } = item else { return None };
        Some((&self.modules[module], nth)).filter(|(module, _)| module.is_library())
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
        let (module, nth) = self.definition(global)?;
        self.evaluate(module, &module.globals[nth].init_expr)
    }
}

impl<'a> Module<'a> {
    fn read(bytes: &'a [u8], number: usize, resolve: impl Fn(&Import) -> Item) -> Result<Module<'a>> {
        let mut module = Module { bytes, ..Module::default() };
        for payload in Parser::new(0).parse_all(bytes) {
            let mut define = |kind, count: u32| {
                (0..count as usize).for_each(|nth| module.indices.push(Item::Defined { module: number, kind, nth }));
            };
            match payload? {
                Payload::TypeSection(section) => module.types = all(section.into_iter_err_on_gc_types())?,
                Payload::ImportSection(section) => {
                    for import in all(section.into_imports())? {
                        module.indices.push(resolve(&import));
                        module.imports.push((import, resolve(&import)));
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
                        module.exports.insert(export.name, module.indices.get(Kind::of(export.kind)?, export.index));
                    }
                }
                Payload::ElementSection(section) => module.elements = all(section)?,
                Payload::DataSection(section) => module.data = all(section)?,
                Payload::CodeSectionEntry(body) => module.bodies.push(body),
                Payload::StartSection { .. } | Payload::TagSection(_) => {
                    return Err("a module has a start function or tags".into());
                }
                _ => {}
            }
        }
        Ok(module)
    }

    pub fn is_library(&self) -> bool {
        // The one that fills the host's table imports from a module with no name.
        let fills_table = self.imports.first().is_some_and(|(import, _)| import.module.is_empty());
        !fills_table && !self.exports.contains_key(HOST_TABLE)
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
