//! The snapshot of the interpreter's memory, as a module.

use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{ConstExpr, DataSection, ExportKind, ExportSection, MemorySection, MemoryType};
use wasmparser::DataKind;

use crate::graph::{Graph, Item, Kind, Module};
use crate::{Error, Result};

pub const EXPORT: &str = "memory";
const PAGE_BYTES: usize = 1 << 16;
/// CPython's `_Py_IMMORTAL_INITIAL_REFCNT` on a 32-bit machine. An object's count is its first field.
const IMMORTAL: u32 = 5 << 28;
/// CPython takes any count from here up for immortal.
const LEAST_IMMORTAL: u32 = 1 << 30;
/// How many steps may lead from an object through its type and the metaclasses to `type`.
const MOST_METACLASSES: usize = 8;

pub fn only(graph: &Graph) -> Result<(Item, MemoryType)> {
    let mut owners = graph.libraries().filter(|library| !library.memories.is_empty());
    match (owners.next(), owners.next()) {
        (Some(owner), None) => {
            Ok((owner.indices.get(Kind::Memory, 0), RoundtripReencoder.memory_type(owner.memories[0])?))
        }
        _ => Err("the libraries do not share one memory".into()),
    }
}

/// The memory as it is once every library has been instantiated.
pub fn image(graph: &Graph) -> Result<Vec<u8>> {
    fill(graph, only(graph)?.1.minimum, graph.libraries())
}

/// The memory of a module that [`module`] made.
pub fn image_in(module: &[u8]) -> Result<Vec<u8>> {
    let module = Module::read_unbound(module, 0)?;
    let pages = module.memories.first().ok_or("the snapshot has no memory")?.initial;
    fill(&Graph::default(), pages, [&module].into_iter())
}

fn fill<'a, 'b: 'a>(graph: &Graph, pages: u64, libraries: impl Iterator<Item = &'a Module<'b>>) -> Result<Vec<u8>> {
    let mut image = vec![0; pages as usize * PAGE_BYTES];
    for library in libraries {
        for segment in &library.data {
            let DataKind::Active { offset_expr, .. } = &segment.kind else {
                return Err("a data segment is passive".into());
            };
            let start =
                graph.evaluate(library, offset_expr).ok_or("a data segment has no fixed place")? as u32 as usize;
            let place = image.get_mut(start..start + segment.data.len());
            place.ok_or("a data segment lies outside the memory")?.copy_from_slice(segment.data);
        }
    }
    Ok(image)
}

/// The module whose memory starts as `image`, with zeros up to the end of its last page. Both arguments may be a guest's.
///
/// `immortal` holds the addresses of Python objects, of four bytes each. Taking a reference to such an object does not
/// write to it, so a call does not have to copy its page.
pub fn module(mut image: Vec<u8>, immortal: &[u8]) -> Result<Vec<u8>> {
    if i32::try_from(image.len()).is_err() {
        return Err("the memory is 2 GiB or larger".into());
    }
    let minimum = image.len().div_ceil(PAGE_BYTES) as u64;
    let memory = MemoryType { minimum, maximum: None, memory64: false, shared: false, page_size_log2: None };
    let (addresses, []) = immortal.as_chunks() else { return Err("the list of immortal objects is cut short".into()) };
    for address in addresses.iter().copied().map(u32::from_le_bytes) {
        check_object(&image, address)?;
        image[address as usize..][..4].copy_from_slice(&IMMORTAL.to_le_bytes());
    }

    let start = image.iter().position(|byte| *byte != 0).unwrap_or_default();
    let end = image.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    let mut module = wasm_encoder::Module::new();
    module
        .section(MemorySection::new().memory(memory))
        .section(ExportSection::new().export(EXPORT, ExportKind::Memory, 0))
        .section(DataSection::new().active(0, &ConstExpr::i32_const(start as i32), image[start..end].iter().copied()));
    Ok(module.finish())
}

/// Checks that a live object starts at `address`, so that another layout in a later CPython fails the build instead of
/// corrupting the heap. An object starts with its reference count and then its type, and `type` is its own type.
fn check_object(image: &[u8], address: u32) -> Result<()> {
    let header = |address: u32| {
        let bytes = image.get(address as usize..).filter(|_| address != 0 && address.is_multiple_of(4))?;
        let [count, of_type, ..] = bytes.as_chunks().0 else { return None };
        Some((u32::from_le_bytes(*count), u32::from_le_bytes(*of_type)))
    };
    let refuse = |cause| Err(Error::NotAnObject { address, cause });
    let Some((count, _)) = header(address) else { return refuse("it is not an aligned address in the memory") };
    // Each reference takes four bytes of the memory.
    if count == 0 || (image.len() / 4..LEAST_IMMORTAL as usize).contains(&(count as usize)) {
        return refuse("its first field is not a reference count");
    }
    let type_of = |object: &u32| header(*object).map(|(_, of_type)| of_type);
    let mut types = std::iter::successors(Some(address), type_of).take(MOST_METACLASSES);
    if types.any(|object| type_of(&object) == Some(object)) { Ok(()) } else { refuse("its second field is not a type") }
}
