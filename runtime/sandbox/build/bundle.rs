//! The files of a built guest, and the list of hashes by which a bundle is known to be whole and made from this source.

use std::fs;
use std::io;
use std::path::Path;

const FILES: [&str; 5] = ["guest.wasm.zst", "kit.zst", "files.index", "files.pack", "id"];
const HASHES: &str = "hashes";

/// Records the hash of each file, and `source`, the hash of all that they were built from.
pub fn seal(bundle: &Path, source: &str) -> io::Result<()> {
    let mut lines = format!("{source} source\n");
    for name in FILES {
        lines += &line(name, &fs::read(bundle.join(name))?);
    }
    fs::write(bundle.join(HASHES), lines)
}

/// Copies the files into `to`, if the bundle was sealed with `source` and has not changed since.
pub fn copy(bundle: &Path, source: &str, to: &Path) -> io::Result<()> {
    let refuse = |why: String| io::Error::other(format!("the guest in {} cannot be used: {why}", bundle.display()));
    let read = |name: &str| fs::read(bundle.join(name)).map_err(|error| refuse(format!("cannot read {name}: {error}")));
    let hashes = String::from_utf8_lossy(&read(HASHES)?).into_owned();
    if !hashes.starts_with(&format!("{source} source\n")) {
        return Err(refuse("it was built from other source; build it again, or unset DEMIURGE_GUEST".into()));
    }
    for name in FILES {
        let content = read(name)?;
        if !hashes.contains(&line(name, &content)) {
            return Err(refuse(format!("{name} has changed since it was built")));
        }
        fs::write(to.join(name), content)?;
    }
    Ok(())
}

fn line(name: &str, content: &[u8]) -> String {
    format!("{} {name}\n", blake3::hash(content))
}

#[test]
fn only_an_unchanged_bundle_of_the_same_source_is_used() {
    let (bundle, out) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (bundle, out) = (bundle.path(), out.path());
    let refusal = |source| copy(bundle, source, out).unwrap_err().to_string();
    FILES.iter().for_each(|name| fs::write(bundle.join(name), name).unwrap());
    assert!(refusal("ours").contains("cannot read hashes"));
    seal(bundle, "ours").unwrap();
    copy(bundle, "ours", out).unwrap();
    assert_eq!(fs::read_to_string(out.join("files.pack")).unwrap(), "files.pack");
    assert!(refusal("newer").contains("other source"));
    fs::write(bundle.join("files.pack"), "cut").unwrap();
    assert!(refusal("ours").contains("files.pack has changed"));
}
