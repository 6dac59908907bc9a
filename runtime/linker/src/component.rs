//! Writes the component again around the merged module. Its imports, exports and types stay as they are.

use std::collections::HashMap;
use std::convert::Infallible;

use wasm_encoder::reencode::{Error, Reencode, ReencodeComponent, RoundtripReencoder};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, Component, ComponentAliasSection, ComponentSectionId, ExportKind, InstanceSection,
    ModuleArg, RawSection,
};
use wasmparser::{CanonicalFunction, ComponentAlias, Payload};

use crate::Result;
use crate::code::{IMPORTS, Merged};
use crate::graph::{Graph, Item, Kind, sections};
use crate::memory;

#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum Part {
    Memory,
    Code,
    /// A module that is not a library.
    Kept(usize),
}

/// Instantiates a part, and takes an item from it, only when something first needs that.
struct Writer<'a> {
    graph: &'a Graph<'a>,
    memory: &'a [u8],
    code: &'a Merged,
    component: Component,
    instances: HashMap<Part, u32>,
    places: HashMap<Item, u32>,
    counts: [u32; 4],
}

pub fn rewrite(guest: &[u8], graph: &Graph, memory: &[u8], code: &Merged) -> Result<Vec<u8>> {
    let (instances, places) = Default::default();
    let component = Component::new();
    let mut writer = Writer { graph, memory, code, component, instances, places, counts: [0; 4] };
    let mut canonical = 0;
    for section in sections(guest)? {
        match section {
            Payload::ModuleSection { .. } | Payload::InstanceSection(_) | Payload::CustomSection(_) => {}
            Payload::ComponentAliasSection(section) => {
                for alias in section {
                    let alias = alias?;
                    if !matches!(alias, ComponentAlias::CoreInstanceExport { .. }) {
                        let alias = RoundtripReencoder.component_alias(alias)?;
                        writer.component.section(ComponentAliasSection::new().alias(alias));
                    }
                }
            }
            Payload::ComponentCanonicalSection(section) => {
                for function in section {
                    let function = function?;
                    let is_core = !matches!(function, CanonicalFunction::Lift { .. });
                    writer.canonical(function)?;
                    if is_core {
                        writer.number(Item::Canonical { nth: canonical });
                        canonical += 1;
                    }
                }
            }
            other => {
                if let Some((id, range)) = other.as_section() {
                    writer.component.section(&RawSection { id, data: &guest[range] });
                }
            }
        }
    }
    // Nothing takes an item from the module that fills the host's table.
    for (number, _) in graph.modules.iter().enumerate().filter(|(_, module)| !module.is_library) {
        writer.instance(Part::Kept(number))?;
    }
    Ok(writer.component.finish())
}

impl Writer<'_> {
    fn canonical(&mut self, function: CanonicalFunction) -> Result<()> {
        for item in self.graph.indices.used_by(&function) {
            self.place(item)?;
        }
        let mut section = CanonicalFunctionSection::new();
        self.parse_component_canonical(&mut section, function)?;
        self.component.section(&section);
        Ok(())
    }

    fn number(&mut self, item: Item) -> u32 {
        let count = &mut self.counts[item.kind() as usize];
        self.places.insert(item, *count);
        *count += 1;
        *count - 1
    }

    fn place(&mut self, item: Item) -> Result<u32> {
        if let Some(place) = self.places.get(&item) {
            return Ok(*place);
        }
        let (part, name) = self
            .source(item)
            .ok_or_else(|| crate::Error::Unsupported(format!("{item:?} is needed before it is made")))?;
        let alias = Alias::CoreInstanceExport { instance: self.instance(part)?, kind: export_kind(item), name: &name };
        self.component.section(ComponentAliasSection::new().alias(alias));
        Ok(self.number(item))
    }

    /// The part that exports an item, and the name under which it does.
    fn source(&self, item: Item) -> Option<(Part, String)> {
        let Item::Defined { module, kind, .. } = item else { return None };
        let owner = &self.graph.modules[module];
        Some(match kind {
            _ if !owner.is_library => {
                (Part::Kept(module), owner.exports.iter().find(|export| *export.1 == item)?.0.to_string())
            }
            Kind::Memory => (Part::Memory, memory::EXPORT.to_owned()),
            _ => (Part::Code, self.code.exports.iter().position(|export| *export == item)?.to_string()),
        })
    }

    fn instance(&mut self, part: Part) -> Result<u32> {
        if let Some(instance) = self.instances.get(&part) {
            return Ok(*instance);
        }
        let (data, from, imports): (_, _, Vec<(String, Item)>) = match part {
            Part::Memory => (self.memory, IMPORTS, Vec::new()),
            Part::Code => {
                let imports = self.code.imports.iter().enumerate().map(|(place, item)| (place.to_string(), *item));
                (&*self.code.bytes, IMPORTS, imports.collect())
            }
            Part::Kept(number) => {
                let module = &self.graph.modules[number];
                (module.bytes, "", module.imports.iter().map(|(import, item)| (import.name.into(), *item)).collect())
            }
        };
        let mut arguments = Vec::new();
        for (name, item) in imports {
            arguments.push((name, export_kind(item), self.place(item)?));
        }
        // Each part adds one module and two instances: the bundle of its imports, and itself.
        let module = self.instances.len() as u32;
        let bundle = 2 * module;
        let mut section = InstanceSection::new();
        section.export_items(arguments).instantiate(module, [(from, ModuleArg::Instance(bundle))]);
        self.component.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data }).section(&section);
        self.instances.insert(part, bundle + 1);
        Ok(bundle + 1)
    }
}

fn export_kind(item: Item) -> ExportKind {
    match item.kind() {
        Kind::Function => ExportKind::Func,
        Kind::Table => ExportKind::Table,
        Kind::Memory => ExportKind::Memory,
        Kind::Global => ExportKind::Global,
    }
}

impl Reencode for Writer<'_> {
    type Error = Infallible;

    fn function_index(&mut self, index: u32) -> std::result::Result<u32, Error> {
        Ok(self.places[&self.graph.indices.get(Kind::Function, index)])
    }

    fn memory_index(&mut self, index: u32) -> std::result::Result<u32, Error> {
        Ok(self.places[&self.graph.indices.get(Kind::Memory, index)])
    }
}

impl ReencodeComponent for Writer<'_> {}
