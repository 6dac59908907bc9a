//! Native code in a wheel: which modules the sandbox can load, and whether the library does without the rest.

use std::collections::BTreeMap;

use demiurge_linker::native::{check, is_library};

use super::project::Flaw;
use super::wheel::Platform;

const SUFFIXES: [&str; 4] = [".so", ".pyd", ".dylib", ".dll"];

/// The native modules of a wheel, by their paths.
#[derive(Default)]
pub(super) struct Sorted {
    pub kept: Vec<String>,
    pub left_out: Vec<String>,
}

/// Keeps the modules that can be linked, and leaves out those that only make the library faster.
pub(super) fn sort(platform: Platform, files: &BTreeMap<String, Vec<u8>>) -> Result<Sorted, Flaw> {
    let mut sorted = Sorted::default();
    for (path, bytes) in files.iter().filter(|(path, _)| is_native(path)) {
        let flaw = match platform {
            Platform::Wasm if is_library(path) => {
                check(path, bytes).err().map(|refusal| Flaw::Unfit(format!("its module {path} is refused: {refusal}")))
            }
            Platform::Other => Some(Flaw::NeedsNative),
            _ => Some(Flaw::Unfit(format!("it holds native code ({path}) for another platform"))),
        };
        match flaw {
            None => sorted.kept.push(path.clone()),
            Some(_) if is_optional(path, files) => sorted.left_out.push(path.clone()),
            Some(flaw) => return Err(flaw),
        }
    }
    // Such a wheel is for its platform because of a program that it ships.
    if platform == Platform::Other && sorted.left_out.is_empty() { Err(Flaw::NeedsNative) } else { Ok(sorted) }
}

fn is_native(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    SUFFIXES.iter().any(|suffix| path.ends_with(suffix)) || path.contains(".so.")
}

/// Whether this extension module only makes the package faster: the same module is there in Python too, as `x.py` or,
/// beside `x_cpp`, as `x_py.py`; or every import of it falls back on something else, as MarkupSafe's does.
fn is_optional(path: &str, files: &BTreeMap<String, Vec<u8>>) -> bool {
    let (folder, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let module = file.split('.').next().unwrap_or_default();
    let stems = module.match_indices('_').map(|(end, _)| &module[..end]).filter(|stem| !stem.is_empty());
    let mut twins = stems.map(|stem| format!("{stem}_py")).chain([module.to_owned()]);
    if twins.any(|twin| files.contains_key(&format!("{folder}{twin}.py"))) {
        return true;
    }
    let sources = files.iter().filter(|(path, _)| path.ends_with(".py"));
    let mut imports = sources.flat_map(|(_, source)| fallbacks(&String::from_utf8_lossy(source), module)).peekable();
    imports.peek().is_some() && imports.all(|has_fallback| has_fallback)
}

/// For each import of `module` that runs with the file, whether it stands in a `try` whose `except` takes an
/// `ImportError` and raises nothing. A wrong answer is no danger: what is left out is never unpacked.
fn fallbacks(source: &str, module: &str) -> Vec<bool> {
    let lines = source.lines().map(|line| (line.len() - line.trim_start().len(), line.trim()));
    let lines: Vec<_> = lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#')).collect();
    let imports_it = |text: &str| {
        let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        matches!(words.next(), Some("import" | "from")) && words.any(|word| word == module)
    };
    let has_fallback = |at: usize| {
        let depth = lines[at].0;
        let opening = lines[..at].iter().rfind(|(indent, _)| *indent < depth);
        let mut after = lines[at..].iter().skip_while(|(indent, _)| *indent >= depth);
        let catches = after.next().is_some_and(|(_, text)| {
            text.starts_with("except") && ["ImportError", "ModuleNotFoundError"].iter().any(|name| text.contains(name))
        });
        let raises = after.take_while(|(indent, _)| *indent >= depth).any(|(_, text)| text.starts_with("raise"));
        opening.is_some_and(|(_, text)| text.starts_with("try:")) && catches && !raises
    };
    // A package has a few such imports, and each one costs a pass over the file.
    (0..lines.len()).filter(|&at| imports_it(lines[at].1)).take(100).map(has_fallback).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extension_is_optional_only_with_a_fallback_for_every_import() {
        let guarded = "try:\n    # fast\n    from ._c import f\nexcept ImportError:\n    from ._py import f\n";
        let cases = [
            ("p/__init__.py", guarded.to_owned(), true),
            ("p/_c.py", String::new(), true),
            ("p/__init__.py", String::new(), false),
            ("p/__init__.py", "from p import _c\n".into(), false),
            ("p/__init__.py", format!("{guarded}import p._c\n"), false),
            ("p/__init__.py", guarded.replace("from ._py import f", "raise SystemExit"), false),
            ("p/__init__.py", guarded.replace("ImportError", "KeyError"), false),
        ];
        for (path, source, expected) in cases {
            let files = BTreeMap::from([(path.to_owned(), source.clone().into_bytes())]);
            assert_eq!(is_optional("p/_c.cpython-314-x86_64-linux-gnu.so", &files), expected, "{source}");
        }
    }
}
