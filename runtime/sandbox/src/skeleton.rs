//! Takes the two large modules out of the guest, so that they are compiled once for all the components derived from it.

use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{ComponentImportSection, ComponentTypeRef, CoreTypeSection, EntityType, ModuleType, RawSection};
use wasmparser::{BinaryReader, ExternalKind, Parser, Payload};
use wasmtime::{Result, bail, format_err};

/// Core modules of this size are compiled once and shared by all derived components.
const SHARED_BYTES: usize = 100_000;
const PREAMBLE_BYTES: usize = 8;
const CORE_MODULE_SECTION: u8 = 1;

/// The names under which the skeleton imports the large modules, in the guest's order.
pub(crate) const MEMORY: &str = "interpreter-memory";
pub(crate) const CODE: &str = "interpreter-code";

/// The guest, with an import in place of each large core module.
pub(crate) struct Split<'a> {
    pub skeleton: Vec<u8>,
    pub memory: &'a [u8],
    pub code: &'a [u8],
}

/// Sections are copied raw, and an imported module takes the index of the one that it replaces, so nothing is renumbered.
pub(crate) fn split(guest: &[u8]) -> Result<Split<'_>> {
    let mut reader = BinaryReader::new(guest, 0);
    reader.read_bytes(PREAMBLE_BYTES)?;
    let (mut skeleton, mut modules) = (wasm_encoder::Component::new(), Vec::new());
    while !reader.eof() {
        let id = reader.read_u8()?;
        let length = reader.read_var_u32()?;
        let data = reader.read_bytes(length as usize)?;
        if id == CORE_MODULE_SECTION && data.len() > SHARED_BYTES {
            let (mut types, mut imports) = (CoreTypeSection::new(), ComponentImportSection::new());
            types.ty().module(&module_type(data)?);
            imports
                .import(if modules.is_empty() { MEMORY } else { CODE }, ComponentTypeRef::Module(modules.len() as u32));
            skeleton.section(&types).section(&imports);
            modules.push(data);
        } else {
            skeleton.section(&RawSection { id, data });
        }
    }
    let [memory, code] = modules[..] else { bail!("the guest's interpreter is not linked into one module") };
    Ok(Split { skeleton: skeleton.finish(), memory, code })
}

fn module_type(module: &[u8]) -> Result<ModuleType> {
    let (mut described, mut same) = (ModuleType::new(), RoundtripReencoder);
    // Functions, tables, memories and globals, each in the order of its own index space.
    let mut items: Vec<EntityType> = Vec::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::TypeSection(section) => {
                for function in section.into_iter_err_on_gc_types() {
                    described.ty().func_type(&same.func_type(function?)?);
                }
            }
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    let import = import?;
                    let item = same.entity_type(import.ty)?;
                    described.import(import.module, import.name, item);
                    items.push(item);
                }
            }
            Payload::FunctionSection(section) => {
                for index in section {
                    items.push(EntityType::Function(index?));
                }
            }
            Payload::TableSection(section) => {
                for table in section {
                    items.push(same.table_type(table?.ty)?.into());
                }
            }
            Payload::MemorySection(section) => {
                for memory in section {
                    items.push(same.memory_type(memory?)?.into());
                }
            }
            Payload::GlobalSection(section) => {
                for global in section {
                    items.push(same.global_type(global?.ty)?.into());
                }
            }
            Payload::ExportSection(section) => {
                for export in section {
                    let export = export?;
                    let item = items.iter().filter(|item| is_kind(item, export.kind)).nth(export.index as usize);
                    described.export(export.name, *item.ok_or_else(|| format_err!("no type for {}", export.name))?);
                }
            }
            _ => {}
        }
    }
    Ok(described)
}

fn is_kind(item: &EntityType, kind: ExternalKind) -> bool {
    matches!(
        (item, kind),
        (EntityType::Function(_), ExternalKind::Func)
            | (EntityType::Table(_), ExternalKind::Table)
            | (EntityType::Memory(_), ExternalKind::Memory)
            | (EntityType::Global(_), ExternalKind::Global)
    )
}
