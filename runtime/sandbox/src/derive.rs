//! Derives from the guest's skeleton a thin component that lacks the imports which were not granted.
//!
//! The import of such an interface is left out, and each of its functions that the interpreter could call becomes one that
//! traps. Empty instances and types hold the places of those that go, so that types need no renumbering.

use std::collections::HashSet;
use std::convert::Infallible;

use wasm_encoder::reencode::{Reencode, ReencodeComponent, RoundtripReencoder};
use wasm_encoder::{
    Alias, CanonicalFunctionSection, CodeSection, Component, ComponentAliasSection, ComponentImportSection,
    ComponentInstanceSection, ComponentTypeSection, ExportKind, ExportSection, Function, FunctionSection,
    InstanceSection, ModuleArg, ModuleSection, PrimitiveValType, RawSection, TypeSection,
};
use wasmparser::{
    CanonicalFunction, ComponentAlias, ComponentExternalKind, ComponentImport, ComponentTypeRef, FuncType, Payload,
    Validator, types::Types,
};
use wasmtime::{Result, bail};

/// The module of functions that trap, and its instance, come before all the others.
const TRAPS: u32 = 0;

/// The component as it is written, and what has been read of the skeleton so far.
#[derive(Default)]
struct Writer {
    component: Component,
    /// For each of the skeleton's instances and types, whether it belongs to an interface that is left out.
    absent_instances: Vec<bool>,
    absent_types: Vec<bool>,
    /// The new index of each of its functions, unless that is left out.
    functions: Vec<Option<u32>>,
    /// The type of each of its core functions, as a place in the module of traps.
    traps: std::vec::IntoIter<usize>,
}

/// `keeps` is asked about each imported interface, by its full name.
pub(crate) fn derive(skeleton: &[u8], keeps: impl Fn(&str) -> bool) -> Result<Vec<u8>> {
    let (signatures, traps) = core_signatures(&Validator::new().validate_all(skeleton)?);
    let sections = demiurge_linker::sections(skeleton)?;
    let is_absent =
        |import: &ComponentImport| matches!(import.ty, ComponentTypeRef::Instance(_)) && !keeps(import.name.name);

    // An interface's type comes before its import, and can refer to the types of another that is left out.
    let mut absent_types = HashSet::new();
    for section in &sections {
        let Payload::ComponentImportSection(imports) = section else { continue };
        for import in imports.clone().into_iter().flatten().filter(is_absent) {
            if let ComponentTypeRef::Instance(index) = import.ty {
                absent_types.insert(index as usize);
            }
        }
    }

    let mut writer = Writer { traps: traps.into_iter(), ..Writer::default() };
    writer.component.section(&ModuleSection(&module_of_traps(&signatures)?));
    writer.component.section(InstanceSection::new().instantiate(TRAPS, [] as [(&str, ModuleArg); 0]));
    for section in sections {
        match section {
            Payload::ComponentTypeSection(types) => {
                for defined in types {
                    if absent_types.contains(&writer.absent_types.len()) {
                        writer.leave_out_type();
                    } else {
                        let mut section = ComponentTypeSection::new();
                        RoundtripReencoder.parse_component_type(section.ty(), defined?)?;
                        writer.component.section(&section);
                        writer.absent_types.push(false);
                    }
                }
            }
            Payload::ComponentImportSection(imports) => {
                for import in imports {
                    let import = import?;
                    writer.import(&import, is_absent(&import))?;
                }
            }
            Payload::ComponentAliasSection(aliases) => aliases.into_iter().try_for_each(|one| writer.alias(one?))?,
            Payload::ComponentCanonicalSection(all) => all.into_iter().try_for_each(|one| writer.canonical(one?))?,
            Payload::InstanceSection(_) | Payload::ComponentInstanceSection(_) | Payload::ComponentExportSection(_) => {
                let mut component = std::mem::take(&mut writer.component);
                writer.parse_component_payload(&mut component, section, skeleton)?;
                writer.component = component;
            }
            Payload::ModuleSection { .. } | Payload::ComponentSection { .. } | Payload::CoreTypeSection(_) => {
                let Some((id, range)) = section.as_section() else { continue };
                writer.component.section(&RawSection { id, data: &skeleton[range] });
            }
            Payload::Version { .. } | Payload::End(_) => {}
            _ => bail!("the guest has a kind of section that is not expected"),
        }
    }
    Ok(writer.component.finish())
}

/// The distinct types of a component's core functions, and for each function the place of its type among them.
fn core_signatures(types: &Types) -> (Vec<FuncType>, Vec<usize>) {
    let (types, mut signatures) = (types.as_ref(), Vec::new());
    let place_of = |function| {
        let signature = types[types.core_function_at(function)].unwrap_func();
        signatures.iter().position(|known| known == signature).unwrap_or_else(|| {
            signatures.push(signature.clone());
            signatures.len() - 1
        })
    };
    let places = (0..types.function_count()).map(place_of).collect();
    (signatures, places)
}

/// It exports a function of each type, under its place in the list.
fn module_of_traps(signatures: &[FuncType]) -> Result<wasm_encoder::Module> {
    let (mut types, mut functions) = (TypeSection::new(), FunctionSection::new());
    let (mut exports, mut code, mut trap) = (ExportSection::new(), CodeSection::new(), Function::new([]));
    trap.instructions().unreachable().end();
    for (place, signature) in (0..).zip(signatures) {
        types.ty().func_type(&RoundtripReencoder.func_type(signature.clone())?);
        functions.function(place);
        exports.export(&place.to_string(), ExportKind::Func, place);
        code.function(&trap);
    }
    let mut module = wasm_encoder::Module::new();
    module.section(&types).section(&functions).section(&exports).section(&code);
    Ok(module)
}

impl Writer {
    fn leave_out_type(&mut self) {
        let mut section = ComponentTypeSection::new();
        section.defined_type().primitive(PrimitiveValType::Bool);
        self.component.section(&section);
        self.absent_types.push(true);
    }

    fn keep_function(&mut self) {
        let kept = self.functions.iter().rev().flatten().next().map_or(0, |last| last + 1);
        self.functions.push(Some(kept));
    }

    fn import(&mut self, import: &ComponentImport, is_absent: bool) -> Result<()> {
        match import.ty {
            ComponentTypeRef::Instance(_) => self.absent_instances.push(is_absent),
            ComponentTypeRef::Module(_) => {}
            _ => bail!("the guest imports `{}`, which is not an interface", import.name.name),
        }
        if is_absent {
            let nothing: [(&str, _, _); 0] = [];
            self.component.section(ComponentInstanceSection::new().export_items(nothing));
        } else {
            let kind = self.component_type_ref(import.ty)?;
            self.component.section(ComponentImportSection::new().import(import.name, kind));
        }
        Ok(())
    }

    fn alias(&mut self, alias: ComponentAlias) -> Result<()> {
        match alias {
            ComponentAlias::InstanceExport { kind, instance_index, .. } => {
                match (kind, self.absent_instances.get(instance_index as usize) == Some(&true)) {
                    (ComponentExternalKind::Type, false) => self.absent_types.push(false),
                    (ComponentExternalKind::Func, false) => self.keep_function(),
                    (ComponentExternalKind::Type, true) => {
                        self.leave_out_type();
                        return Ok(());
                    }
                    (ComponentExternalKind::Func, true) => {
                        self.functions.push(None);
                        return Ok(());
                    }
                    _ => bail!("an interface of the guest holds more than types and functions"),
                }
            }
            ComponentAlias::CoreInstanceExport { kind: wasmparser::ExternalKind::Func, .. } => _ = self.traps.next(),
            ComponentAlias::CoreInstanceExport { .. } | ComponentAlias::Outer { .. } => {}
        }
        let alias = self.component_alias(alias)?;
        self.component.section(ComponentAliasSection::new().alias(alias));
        Ok(())
    }

    fn canonical(&mut self, function: CanonicalFunction) -> Result<()> {
        let is_absent = match function {
            CanonicalFunction::Lower { func_index, .. } => self.functions[func_index as usize].is_none(),
            CanonicalFunction::ResourceDrop { resource } => self.absent_types[resource as usize],
            _ => false,
        };
        if matches!(function, CanonicalFunction::Lift { .. }) {
            self.keep_function();
        } else if let Some(trap) = self.traps.next().filter(|_| is_absent) {
            let alias = Alias::CoreInstanceExport { instance: TRAPS, kind: ExportKind::Func, name: &trap.to_string() };
            self.component.section(ComponentAliasSection::new().alias(alias));
            return Ok(());
        }
        let mut section = CanonicalFunctionSection::new();
        self.parse_component_canonical(&mut section, function)?;
        self.component.section(&section);
        Ok(())
    }
}

impl Reencode for Writer {
    type Error = Infallible;
}

impl ReencodeComponent for Writer {
    fn module_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn instance_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    /// A reference to one that is left out makes the component invalid.
    fn component_func_index(&mut self, index: u32) -> u32 {
        self.functions.get(index as usize).copied().flatten().unwrap_or(u32::MAX)
    }
}
