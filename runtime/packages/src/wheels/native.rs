//! Native code in a wheel. A guest can load none, so all that matters is whether the package does without it.

use std::collections::BTreeMap;

const SUFFIXES: [&str; 5] = [".so", ".pyd", ".dylib", ".dll", ".a"];

pub(super) fn is_native(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    SUFFIXES.iter().any(|suffix| path.ends_with(suffix)) || path.contains(".so.")
}

/// Whether this extension module only makes the package faster: the same module is there in Python too, or every
/// import of it falls back on something else, as MarkupSafe's does.
pub(super) fn is_optional(path: &str, files: &BTreeMap<String, Vec<u8>>) -> bool {
    let (folder, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let module = file.split('.').next().unwrap_or_default();
    if files.contains_key(&format!("{folder}{module}.py")) {
        return true;
    }
    let sources = files.iter().filter(|(path, _)| path.ends_with(".py"));
    let mut imports = sources.flat_map(|(_, source)| fallbacks(&String::from_utf8_lossy(source), module)).peekable();
    imports.peek().is_some() && imports.all(|has_fallback| has_fallback)
}

/// For each import of `module` that runs with the file, whether it stands in a `try` whose `except` takes an
/// `ImportError` and raises nothing. A wrong answer is no danger: native files are never unpacked.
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
