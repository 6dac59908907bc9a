//! Links an environment's native modules into the interpreter, and keeps the machine code in the cache.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use demiurge_linker::native::{Library, extend};
use serde::{Deserialize, Serialize};
use wasmtime::{Module, Result, bail};

use super::contents::Contents;
use super::record::NATIVE;
use super::{Image, Native, Progress, SITE_PACKAGES, compiler};
use crate::cache::{Cache, key};
use crate::compiled::{Reopenable, cached, cached_or_made, compatibility};
use crate::embedded::{self, GUEST_ID};
use crate::interpreter::Interpreter;
use crate::sandbox::{Parts, blocking};
use crate::{Error, skeleton};

/// Of all the native modules of an environment together.
const MOST_BYTES: u64 = 256 << 20;

/// The entries that an environment's native modules came to.
#[derive(Serialize, Deserialize)]
struct Listing {
    memory: String,
    code: String,
}

/// None if the environment has no native module.
pub(super) async fn link(
    parts: &Parts,
    contents: &Contents,
    progress: Progress<'_>,
) -> Result<Option<Arc<Image>>, Error> {
    if contents.native.is_empty() {
        return Ok(None);
    }
    let (interpreter, cache) = (parts.interpreter(|| ()).await?.clone(), parts.cache.clone());
    let machine = compatibility(&interpreter.pool().engine);
    let name = key(NATIVE, &[GUEST_ID.as_bytes(), embedded::KIT_ID.as_bytes(), contents.id.as_bytes(), &machine]);
    let looked_up = {
        let (interpreter, cache, name) = (interpreter.clone(), cache.clone(), name.clone());
        blocking(move || Ok(from_cache(&interpreter, &cache, &name))).await?
    };
    if let Some(image) = looked_up {
        return Ok(Some(Arc::new(image)));
    }

    let libraries: BTreeSet<&str> = contents.native.iter().map(|path| library_of(path)).collect();
    let libraries = Vec::from_iter(libraries).join(", ");
    progress(&format!("Compiling the native modules of {libraries}, which can take a minute"));
    let (folder, paths) = (contents.folder.clone(), contents.native.clone());
    let made = blocking(move || Ok(make(&interpreter, &cache, &name, &folder, &paths))).await?;
    let refusal = |error| Error::Libraries(format!("the native modules of {libraries} cannot be used: {error:#}"));
    Ok(Some(Arc::new(made.map_err(refusal)?)))
}

fn from_cache(interpreter: &Interpreter, cache: &Cache, name: &str) -> Option<Image> {
    let engine = interpreter.pool().engine.clone();
    let listing: Listing = serde_json::from_slice(&cache.read(name)?).ok()?;
    let (memory, code) = (cached(&engine, cache, &listing.memory)?, cached(&engine, cache, &listing.code)?);
    listing.image(interpreter, cache, name, memory, code).ok()
}

fn make(interpreter: &Interpreter, cache: &Cache, name: &str, folder: &Path, paths: &[String]) -> Result<Image> {
    let engine = interpreter.pool().engine.clone();
    let modules = read(folder, paths)?;
    let libraries: Vec<Library<'_>> = paths
        .iter()
        .zip(&modules)
        .map(|(file, (path, bytes))| Library { name: library_of(file), path, bytes })
        .collect();
    let extended = extend(&embedded::kit()?, skeleton::split(&embedded::guest()?)?.memory, &libraries)?;
    let entry = |bytes: &[u8]| key(NATIVE, &[bytes, &compatibility(&engine)]);
    let listing = Listing { memory: entry(&extended.memory), code: entry(&extended.code) };
    // Environments with the same native modules have the same code, whatever else they hold.
    let code = match cached(&engine, cache, &listing.code) {
        Some(code) => code,
        None => {
            let _one_at_a_time = cache.lock_for("compiler");
            cached_or_made(&engine, cache, &listing.code, || compiler::compile(&engine, &extended.code))?
        }
    };
    let memory = cached_or_made(&engine, cache, &listing.memory, || Module::new(&engine, &extended.memory))?;
    cache.write(name, &serde_json::to_vec(&listing)?);
    listing.image(interpreter, cache, name, memory, code)
}

/// The top-level module that holds a file of the libraries.
fn library_of(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap_or(path)
}

/// Each module with its path in the guest.
fn read(folder: &Path, paths: &[String]) -> Result<Vec<(String, Vec<u8>)>> {
    let (mut modules, mut left) = (Vec::new(), MOST_BYTES);
    for path in paths {
        let mut bytes = Vec::new();
        let length = std::fs::File::open(folder.join(path))?.take(left + 1).read_to_end(&mut bytes)?;
        let Some(rest) = left.checked_sub(length as u64) else { bail!("they are over {} MiB", MOST_BYTES >> 20) };
        left = rest;
        modules.push((format!("{SITE_PACKAGES}/{path}"), bytes));
    }
    Ok(modules)
}

impl Listing {
    fn image(
        self,
        interpreter: &Interpreter,
        cache: &Cache,
        name: &str,
        memory: Module,
        code: Module,
    ) -> Result<Image> {
        let native = Native {
            key: name.to_owned(),
            code: Reopenable::new(cache, &self.code, code),
            entries: vec![name.to_owned(), self.memory.clone(), self.code],
        };
        Image::new(interpreter, cache, &self.memory, memory, Some(Arc::new(native)))
    }
}
