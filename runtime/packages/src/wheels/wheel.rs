//! One wheel: what its name and metadata say, and its files.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;

use pep508_rs::PackageName;
use pep508_rs::pep440_rs::{Version, VersionSpecifiers};
use sha2::{Digest, Sha256};

use super::project::Flaw;
use super::requirement::{self, Requirement};
use super::{Error, Result, at, native};

/// The guest's Python.
pub(super) const PYTHON: [u64; 3] = [3, 14, 0];
const UNPACKED_BYTES: u64 = 256 << 20;
const MOST_FILES: usize = 50_000;

/// The one ABI of Emscripten that the linker adapts, which is that of the guest's Python, under both of its names.
const EMSCRIPTEN: [&str; 2] = ["pyemscripten_2026_0_wasm32", "pyodide_2026_0_wasm32"];

/// What a wheel was built for, from the least useful to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Platform {
    /// Of use only if the library does without its native code.
    Other,
    /// WebAssembly, for the guest's Python.
    Wasm,
    Pure,
}

/// `NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl`.
pub(super) struct FileName {
    pub name: PackageName,
    pub version: Version,
    pub platform: Platform,
    pub is_for_python_3: bool,
}

impl FileName {
    pub(super) fn parse(file: &str) -> Option<Self> {
        let parts: Vec<_> = file.strip_suffix(".whl")?.split('-').collect();
        let ([name, version, python, abi, platform] | [name, version, _, python, abi, platform]) = parts[..] else {
            return None;
        };
        let is_ours_or_older = |prefix: &str| {
            let mut minors = python.split('.').filter_map(|tag| tag.strip_prefix(prefix));
            minors.any(|minor| minor.parse::<u64>().unwrap_or(0) <= PYTHON[1])
        };
        let has_our_abi = abi.split('.').any(|abi| match abi {
            "none" => true,
            "abi3" => is_ours_or_older("cp3"),
            _ => abi == format!("cp{}{}", PYTHON[0], PYTHON[1]),
        });
        let is_wasm = |tag: &str| EMSCRIPTEN.contains(&tag) || tag.contains("wasi") && tag.contains("wasm32");
        let platform = match (abi, platform) {
            ("none", "any") => Platform::Pure,
            _ if has_our_abi && platform.split('.').any(is_wasm) => Platform::Wasm,
            _ => Platform::Other,
        };
        let is_for_python_3 = is_ours_or_older("py3") || python.split('.').any(|tag| tag.starts_with("cp3"));
        Some(Self { name: name.parse().ok()?, version: version.parse().ok()?, platform, is_for_python_3 })
    }
}

/// A specifier that cannot be read rules nothing out, as with pip.
pub(super) fn suits_python(requires: &str) -> bool {
    requires.parse().ok().is_none_or(|range: VersionSpecifiers| range.contains(&Version::new(PYTHON)))
}

/// A wheel that was found fit to install.
pub struct Wheel {
    pub file: String,
    pub name: PackageName,
    pub version: Version,
    pub sha256: String,
    pub(super) requires: Vec<Requirement>,
    pub extras: Vec<String>,
    /// The paths of the native modules that are installed, and of those that are not.
    pub native: Vec<String>,
    pub left_out: Vec<String>,
    archive: Vec<u8>,
}

impl Wheel {
    /// [`Error::Unusable`] leaves the other releases to be tried. Any other error means that something is amiss.
    pub fn open(file: &str, archive: Vec<u8>, expected_sha256: Option<&str>) -> Result<Self> {
        let refused = |cause: String| Error::Refused { wheel: file.into(), cause };
        let named = FileName::parse(file).filter(|named| named.is_for_python_3);
        let FileName { name, version, platform, .. } =
            named.ok_or_else(|| refused("that is not the name of a wheel for Python 3".into()))?;
        let unusable = |flaw: Flaw| Error::Unusable { library: format!("{name} {version}"), flaw };
        let sha256 = hex::encode(Sha256::digest(&archive));
        if let Some(expected) = expected_sha256.filter(|expected| !expected.eq_ignore_ascii_case(&sha256)) {
            return Err(refused(format!("its SHA-256 is {sha256}, and should be {expected}")));
        }
        let files = entries(&archive).map_err(refused)?;
        let native::Sorted { kept: native, left_out } = native::sort(platform, &files).map_err(unusable)?;

        let is_metadata =
            |path: &str| path.strip_suffix(".dist-info/METADATA").is_some_and(|folder| !folder.contains('/'));
        let metadata = files.iter().find(|(path, _)| is_metadata(path));
        let metadata = String::from_utf8_lossy(metadata.ok_or_else(|| refused("it has no METADATA".into()))?.1);
        let field = |name: &'static str| {
            let fields = metadata.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
            fields.filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
        };
        if !field("Name").any(|own| own.parse().is_ok_and(|own: PackageName| own == name)) {
            return Err(refused("its METADATA is that of another package".into()));
        }
        if !field("Requires-Python").all(suits_python) {
            return Err(unusable(Flaw::OtherPython));
        }
        let requires = field("Requires-Dist").map(|text| {
            let unreadable = |why| Flaw::Unfit(format!("its requirement `{text:.200}` cannot be read: {why}"));
            requirement::parse(text).map_err(unreadable).map_err(unusable)
        });
        let requires = requires.collect::<Result<_>>()?;
        let extras = field("Provides-Extra").map(String::from).collect();
        Ok(Self { file: file.into(), name, version, sha256, requires, extras, native, left_out, archive })
    }

    /// The error for a wheel that is too large to fetch. None for another platform is that large for speed alone.
    pub(super) fn too_large(file: &str) -> Error {
        let flaw = match FileName::parse(file).map(|named| named.platform) {
            Some(Platform::Other) => Flaw::NeedsNative,
            _ => Flaw::Unfit("its wheel is over the limit of 64 MiB".into()),
        };
        Error::Unusable { library: file.into(), flaw }
    }

    pub(super) fn size(&self) -> usize {
        self.archive.len()
    }

    pub(super) fn unpack(&self, folder: &Path) -> Result<()> {
        let refused = |cause: String| Error::Refused { wheel: self.file.clone(), cause };
        for (name, content) in entries(&self.archive).map_err(refused)? {
            // The list is sorted, as the files were.
            if self.left_out.binary_search(&name).is_ok() {
                continue;
            }
            let path = folder.join(&name);
            if fs::read(&path).is_ok_and(|there| there != content) {
                return Err(refused(format!("another package has a different file at {name}")));
            }
            fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| fs::write(&path, content))
                .map_err(at(&path))?;
        }
        Ok(())
    }

    /// The wheel with this hash, if it is in the folder `wheels` and is whole. The hash may be an index's own text.
    pub(super) fn kept(wheels: &Path, sha256: &str) -> Option<Vec<u8>> {
        let digest = hex::decode(sha256).ok()?;
        let archive = fs::read(wheels.join(Self::kept_name(&hex::encode(&digest)))).ok()?;
        (Sha256::digest(&archive)[..] == digest[..]).then_some(archive)
    }

    pub(super) fn kept_name(sha256: &str) -> String {
        format!("{sha256}.whl")
    }

    pub(super) fn keep(&self, wheels: &Path) -> Result<()> {
        let path = wheels.join(Self::kept_name(&self.sha256));
        if fs::read(&path).is_ok_and(|kept| kept == self.archive) {
            return Ok(());
        }
        demiurge_surface::files::replace(&path, &self.archive).map_err(|fault| at(&path)(fault.message))
    }
}

/// What belongs in `site-packages`, as plain files. Scripts, headers and static libraries have no use there, and
/// bytecode is made anew.
fn entries(archive: &[u8]) -> std::result::Result<BTreeMap<String, Vec<u8>>, String> {
    let damaged = |error: &dyn std::fmt::Display| format!("it is damaged: {error}");
    let mut zip = zip::ZipArchive::new(Cursor::new(archive)).map_err(|error| damaged(&error))?;
    if zip.len() > MOST_FILES {
        return Err(format!("it has more than the limit of {MOST_FILES} files"));
    }
    let (mut files, mut room) = (BTreeMap::new(), UNPACKED_BYTES);
    for number in 0..zip.len() {
        let entry = zip.by_index(number).map_err(|error| damaged(&error))?;
        let name = entry.name().map_err(|error| damaged(&error))?.into_owned();
        if name.ends_with('/') || name.ends_with(".pyc") || name.ends_with(".a") {
            continue;
        }
        if name.contains(['\\', '\0']) || name.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(format!("its file `{name}` lies outside the package"));
        }
        let path = match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            [top, "purelib" | "platlib", path] if top.ends_with(".data") => path,
            [top, _, ..] if top.ends_with(".data") => continue,
            _ => &name,
        };
        let mut content = Vec::new();
        entry.take(room + 1).read_to_end(&mut content).map_err(|error| damaged(&error))?;
        let over = || format!("it unpacks to more than the limit of {} MiB", UNPACKED_BYTES >> 20);
        room = room.checked_sub(content.len() as u64).ok_or_else(over)?;
        files.insert(path.to_owned(), content);
    }
    Ok(files)
}
