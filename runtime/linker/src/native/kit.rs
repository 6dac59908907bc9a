//! What the binary carries to link native modules with: the guest before its libraries were merged, since the merged
//! module has lost their symbols, and the C++ libraries. It is a module of custom sections.

use wasm_encoder::{Component, ComponentSectionId, CustomSection, RawSection, SectionId};
use wasmparser::{KnownCustom, Name, Parser, Payload};

use crate::Result;
use crate::graph::sections;

const GUEST: &str = "guest";
const CPP: &str = "c++";

pub(super) struct Kit<'a> {
    pub guest: &'a [u8],
    pub cpp: Vec<&'a [u8]>,
}

/// Packs what componentize-py made, without its snapshot: the linked guest has that already.
pub fn kit(guest: &[u8], cpp: &[&[u8]]) -> Result<Vec<u8>> {
    let mut lean = Component::new();
    for section in sections(guest)? {
        let Some((id, range)) = section.as_section() else { continue };
        if id == u8::from(ComponentSectionId::CoreModule) {
            lean.section(&RawSection { id, data: &without_data(&guest[range])? });
        } else {
            lean.section(&RawSection { id, data: &guest[range] });
        }
    }
    let mut kit = wasm_encoder::Module::new();
    kit.section(&CustomSection { name: GUEST.into(), data: lean.finish().into() });
    for library in cpp {
        kit.section(&CustomSection { name: CPP.into(), data: (*library).into() });
    }
    Ok(kit.finish())
}

fn without_data(module: &[u8]) -> Result<Vec<u8>> {
    let mut lean = wasm_encoder::Module::new();
    for section in Parser::new(0).parse_all(module) {
        let is_kept = |id: u8| id != u8::from(SectionId::Data) && id != u8::from(SectionId::DataCount);
        if let Some((id, range)) = section?.as_section().filter(|(id, _)| is_kept(*id)) {
            lean.section(&RawSection { id, data: &module[range] });
        }
    }
    Ok(lean.finish())
}

impl<'a> Kit<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Kit<'a>> {
        let mut kit = Kit { guest: &[], cpp: Vec::new() };
        for section in Parser::new(0).parse_all(bytes) {
            match section? {
                Payload::CustomSection(section) if section.name() == GUEST => kit.guest = section.data(),
                Payload::CustomSection(section) if section.name() == CPP => kit.cpp.push(section.data()),
                _ => {}
            }
        }
        Ok(kit)
    }
}

/// The name that a module gives itself, if the bytes are a module that does.
pub fn module_name(bytes: &[u8]) -> Option<&str> {
    Parser::new(0).parse_all(bytes).map_while(|section| section.ok()).find_map(|section| {
        let Payload::CustomSection(section) = section else { return None };
        let KnownCustom::Name(mut parts) = section.as_known() else { return None };
        let Name::Module { name, .. } = parts.next()?.ok()? else { return None };
        Some(name)
    })
}
