//! Builds the Python guest from `wit/` and `guest-python/`, and leaves it in `OUT_DIR` for the crate to embed.
//!
//! componentize-py runs the code that it is given with no limits, so it only ever sees a throwaway copy of our own.

mod bundle;
mod pack;
mod tools;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use pack::{Pack, files_below};
use tools::{CPP_LIBRARIES, Tools};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = run() {
        println!("cargo::error=could not build the Python guest: {}", error.to_string().replace('\n', " "));
    }
}

fn run() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let project = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let (wit, python) = (project.join("wit"), project.join("guest-python"));
    println!("cargo::rerun-if-changed={}\ncargo::rerun-if-changed={}", wit.display(), python.display());
    let folders = [&wit, &python, &project.join("runtime/sandbox/build"), &project.join("runtime/linker/src")];
    let inputs = folders.into_iter().map(|folder| files_below(folder)).collect::<Result<Vec<_>>>()?.concat();
    let source = hash(&inputs)?;
    println!("cargo::rustc-env=DEMIURGE_GUEST_SOURCE={source}");
    println!("cargo::rustc-env=DEMIURGE_TARGET={}", env::var("TARGET")?);
    println!("cargo::rerun-if-env-changed=DEMIURGE_GUEST");
    if let Some(prebuilt) = env::var_os("DEMIURGE_GUEST") {
        println!("cargo::rerun-if-changed={}", prebuilt.display());
        return Ok(bundle::copy(Path::new(&prebuilt), &source, &out)?);
    }

    // Beside the profiles' folders, so that a check, a test build and a release build share one guest.
    let work = out.ancestors().nth(4).unwrap_or(&out).join("guest");
    fs::create_dir_all(&work)?;
    let lock = fs::File::create(work.join("lock"))?;
    lock.lock()?;
    let bundle = work.join("bundle");
    once(&bundle, &inputs, |bundle| {
        build(&wit, &python, &work, bundle)?;
        Ok(bundle::seal(bundle, &source)?)
    })?;
    Ok(bundle::copy(&bundle, &source, &out)?)
}

fn hash(inputs: &[(String, PathBuf)]) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for (name, path) in inputs {
        hasher.update(name.as_bytes()).update(blake3::hash(&fs::read(path)?).as_bytes());
    }
    Ok(hasher.finalize().to_string())
}

/// Makes `folder`, unless it was last made from the same `inputs`.
fn once(folder: &Path, inputs: &[(String, PathBuf)], make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let (stamp, hash) = (folder.with_extension("stamp"), hash(inputs)?);
    if folder.is_dir() && fs::read_to_string(&stamp).is_ok_and(|last| last == hash) {
        return Ok(());
    }
    fs::write(&stamp, "")?;
    make(&empty(folder)?)?;
    Ok(fs::write(stamp, hash)?)
}

fn empty(folder: &Path) -> Result<PathBuf> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    Ok(folder.to_owned())
}

fn copy(files: &[(String, PathBuf)], to: &Path) -> Result<()> {
    for (name, path) in files {
        let target = to.join(name);
        fs::create_dir_all(target.parent().unwrap_or(to))?;
        fs::copy(path, target)?;
    }
    Ok(())
}

fn build(wit: &Path, python: &Path, work: &Path, bundle: &Path) -> Result<()> {
    let input = |name: &str| (name.to_owned(), python.join(name));
    let tools = Tools { packages: work.join("packages"), scratch: empty(&work.join("scratch"))? };
    once(&tools.packages, &[input("requirements.txt")], |_| tools.install(&python.join("requirements.txt")))?;

    let library = work.join("library");
    once(&library, &[input("requirements.txt"), input("export_stdlib.py")], |library| {
        let (app, world) = (tools.scratch.join("export"), tools.scratch.join("export.wit"));
        copy(&[input("export_stdlib.py")], &app)?;
        fs::write(&world, "package demiurge:build; world library { export done: func(); }")?;
        tools.componentize(&world, "export_stdlib", &[&app, library], &tools.scratch.join("export.wasm"))
    })?;

    let (app, guest) = (tools.scratch.join("app"), tools.scratch.join("guest.wasm"));
    let is_python = |(name, _): &(String, PathBuf)| name.ends_with(".py") || name.ends_with("py.typed");
    let only_python =
        |folder: &Path| files_below(folder).map(|files| files.into_iter().filter(is_python).collect::<Vec<_>>());
    copy(&only_python(python)?, &app)?;
    copy(&only_python(&tools.packages.join("yaml"))?, &app.join("yaml"))?;
    tools.componentize(wit, "app", &[&app], &guest)?;
    let bindings = tools.scratch.join("bindings");
    tools.bindings(wit, &bindings)?;

    let mut pack = Pack::default();
    pack.add("python", files_below(&library)?)?;
    let zones = files_below(&tools.packages.join("tzdata/zoneinfo"))?;
    pack.add("python/tzdata/zoneinfo", zones.into_iter().filter(|file| !is_python(file)))?;
    pack.add("sdk/demiurge", only_python(&python.join("demiurge"))?)?;
    pack.add("sdk/wit_world", only_python(&bindings.join("wit_world"))?)?;
    pack.add("sdk", [("componentize_py_types.py".to_owned(), bindings.join("componentize_py_types.py"))])?;
    pack.write(&bundle.join("files.index"), &bundle.join("files.pack"))?;

    let cpp = work.join("cpp");
    once(&cpp, &[input("requirements.txt")], |cpp| tools.copy_cpp_libraries(cpp))?;
    let (unlinked, [abi, standard]) = (fs::read(guest)?, CPP_LIBRARIES.map(|name| fs::read(cpp.join(name))));
    let kit = demiurge_linker::native::kit(&unlinked, &[&abi?, &standard?])?;
    fs::write(bundle.join("kit.zst"), zstd::bulk::compress(&kit, pack::LEVEL)?)?;

    let guest = demiurge_linker::link(&unlinked, &fs::read(app.join("immortal"))?)?;
    fs::write(bundle.join("guest.wasm.zst"), zstd::bulk::compress(&guest, pack::LEVEL)?)?;
    fs::write(bundle.join("id"), blake3::hash(&guest).to_string())?;
    Ok(fs::remove_dir_all(&tools.scratch)?)
}
