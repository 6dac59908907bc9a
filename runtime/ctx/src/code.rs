//! Reads and compiles the code that a component may see, once for each load of its core.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use demiurge_grants::{Capability, Grants, Name, is_sensitive_name};
use demiurge_sandbox::{CORE, Code, Mount, Program, Sandbox, Source, Start};
use demiurge_surface::files::{SOURCE_LIMIT, read_start};
use demiurge_surface::{Component, Core, Fault};
use parking_lot::Mutex;
use walkdir::WalkDir;

use crate::error::Error;

/// Compiled files by their paths in the guest.
type Files = BTreeMap<String, Arc<Code>>;

pub(crate) struct Prepared {
    pub program: Arc<Program>,
    /// Its own folder, its entrypoint and its libraries, read-only.
    pub mounts: Vec<Mount>,
    /// Those same places, from the core's folder.
    pub places: Vec<String>,
    pub files: Files,
    /// The entries of the library folder that it may not see.
    pub hidden: Vec<String>,
}

#[derive(Default)]
struct OfCore {
    components: Mutex<HashMap<String, Arc<Prepared>>>,
    /// By a folder or file from the core's own, so that a library is read once for all who use it.
    places: Mutex<HashMap<String, Arc<Files>>>,
}

#[derive(Default)]
pub(crate) struct Programs(Mutex<Vec<(Weak<Core>, Arc<OfCore>)>>);

pub(crate) fn in_guest(path: &str) -> String {
    format!("{CORE}/{path}")
}

impl Programs {
    pub async fn of(&self, sandbox: &Sandbox, core: &Arc<Core>, component: &Component) -> Result<Arc<Prepared>, Error> {
        if let Some(cause) = &component.stopped {
            return Err(Fault::new(&component.path, cause).into());
        }
        let kept = self.of_core(core);
        if let Some(prepared) = kept.components.lock().get(&component.path) {
            return Ok(prepared.clone());
        }
        let prepared = Arc::new(Box::pin(prepare(sandbox, &kept, core, component)).await?);
        kept.components.lock().insert(component.path.clone(), prepared.clone());
        Ok(prepared)
    }

    fn of_core(&self, core: &Arc<Core>) -> Arc<OfCore> {
        let mut cores = self.0.lock();
        cores.retain(|(loaded, _)| loaded.strong_count() > 0);
        if let Some((_, kept)) = cores.iter().find(|(loaded, _)| loaded.as_ptr() == Arc::as_ptr(core)) {
            return kept.clone();
        }
        let kept = Arc::<OfCore>::default();
        cores.push((Arc::downgrade(core), kept.clone()));
        kept
    }
}

async fn prepare(sandbox: &Sandbox, kept: &OfCore, core: &Core, component: &Component) -> Result<Prepared, Error> {
    if component.runs_model_code() {
        return built_in(sandbox, core, component).await;
    }
    let entries = fs::read_dir(core.root.join(&core.roots.lib)).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| is_plain(name));
    let (visible, hidden): (Vec<_>, _) =
        names.partition(|name| component.authority.libraries.allows(name) && !is_banned(component.grants(), name));
    let mut places = vec![component.path.clone()];
    places.extend(visible.iter().map(|name| format!("{}/{name}", core.roots.lib)));
    let entrypoint = &component.entrypoint;
    if !places.iter().any(|place| Path::new(&entrypoint.file).starts_with(place)) {
        places.push(entrypoint.file.clone());
    }

    let mut files = Files::new();
    for place in &places {
        let known = kept.places.lock().get(place).cloned();
        let compiled = match known {
            Some(compiled) => compiled,
            None => Arc::new(compile_below(sandbox, &core.root.join(place), &in_guest(place)).await?),
        };
        files.extend(compiled.iter().map(|(path, code)| (path.clone(), code.clone())));
        kept.places.lock().insert(place.clone(), compiled);
    }
    let file = in_guest(&entrypoint.file);
    let missing = || Fault::new(core.root.join(&entrypoint.file), "the entrypoint is not a Python file, or is a link");
    let code = files.get(&file).ok_or_else(missing)?;
    let start = Start { file: &file, code, module: &entrypoint.module, function: &entrypoint.function };
    let search_path = vec![in_guest(&component.path), in_guest(&core.roots.lib)];
    let program = Arc::new(Program::new(start, search_path, files.clone()));
    let mounts = places.iter().map(|place| Mount::new(in_guest(place), read_only(core.root.join(place)))).collect();
    Ok(Prepared { program, mounts, places, files, hidden })
}

/// The guest has the code of `run_python` already. Of the core, it sees the skills' folders.
async fn built_in(sandbox: &Sandbox, core: &Core, component: &Component) -> Result<Prepared, Error> {
    let (entrypoint, file) = (&component.entrypoint, format!("/{}", component.entrypoint.file));
    let code = sandbox.compile(&file, b"from demiurge._runtime.scripts import execute".to_vec()).await?;
    let start = Start { file: &file, code: &code, module: &entrypoint.module, function: &entrypoint.function };
    let program = Arc::new(Program::new(start, Vec::new(), Files::new()));
    let folders = core.skills.iter().filter_map(|skill| skill.folder.as_ref());
    let mounts = folders.map(|folder| Mount::new(in_guest(folder), read_only(core.root.join(folder)))).collect();
    Ok(Prepared { program, mounts, places: Vec::new(), files: Files::new(), hidden: Vec::new() })
}

fn read_only(path: PathBuf) -> Source {
    match path.parent().zip(path.file_name()).filter(|_| !path.is_dir()) {
        Some((base, name)) => {
            Source::Host { base: base.into(), below: vec![name.to_string_lossy().into()], writable: false }
        }
        None => Source::read_only(path),
    }
}

fn is_plain(name: &str) -> bool {
    !name.starts_with('.') && name != "__pycache__" && !is_sensitive_name(name)
}

/// Compiles the Python file at `place`, or those below it, which the guest sees at `guest_path`. Only `place` itself may be a link.
pub(crate) async fn compile_below(sandbox: &Sandbox, place: &Path, guest_path: &str) -> Result<Files, Error> {
    let walk = WalkDir::new(place).into_iter();
    let walk = walk.filter_entry(|entry| entry.depth() == 0 || entry.file_name().to_str().is_some_and(is_plain));
    let mut sources = Vec::new();
    for entry in walk {
        let entry =
            entry.map_err(|error| Fault::io(error.path().unwrap_or(place).to_owned(), "read", &error.into()))?;
        let is_file = entry.file_type().is_file() || (entry.depth() == 0 && place.is_file());
        if is_file && entry.path().extension().is_some_and(|extension| extension == "py") {
            sources.push(entry.into_path());
        }
    }
    let mut files = Files::new();
    for path in sources {
        let below = path.strip_prefix(place).unwrap_or(&path).to_string_lossy();
        let guest_path = if below.is_empty() { guest_path.to_owned() } else { format!("{guest_path}/{below}") };
        let source = read_source(&path).map_err(|error| Fault::io(&path, "read", &error))?;
        let code = sandbox.compile(&guest_path, source).await?;
        files.insert(guest_path, Arc::new(code));
    }
    Ok(files)
}

fn read_source(path: &Path) -> io::Result<Vec<u8>> {
    let source = read_start(path, SOURCE_LIMIT)?;
    if source.len() > SOURCE_LIMIT {
        return Err(io::Error::other(format!("it is over the limit of {} MiB for a Python file", SOURCE_LIMIT >> 20)));
    }
    Ok(source)
}

/// Whether a rule or the policy takes back the grant that shows the library `name`.
fn is_banned(grants: &Grants, name: &str) -> bool {
    let needed = Capability::named(Name::LibUse, name);
    grants.ban_on(&needed).is_some() && grants.iter().any(|held| held.covers(&needed))
}
