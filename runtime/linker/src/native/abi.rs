//! Which imports a native module may have, by the system that it was compiled for.

use std::collections::HashSet;
use std::sync::LazyLock;

static COMPARED: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    include_str!("imports.txt").lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect()
});
static PREFIXES: LazyLock<Vec<&str>> =
    LazyLock::new(|| COMPARED.iter().filter_map(|name| name.strip_suffix('*')).collect());

#[derive(Clone, Copy)]
pub enum Abi {
    /// The guest's own, so whatever its libraries export means what the module expects.
    Wasi,
    /// Only what `imports.txt` lists.
    Compared,
}

impl Abi {
    /// A module whose name does not say that it is for WASI, such as `x.abi3.so`, may be for either.
    pub fn of(path: &str) -> Abi {
        if path.ends_with("-wasi.so") { Abi::Wasi } else { Abi::Compared }
    }

    /// The guest's symbol that does what the module means by `name`, if that is known.
    pub fn symbol(self, name: &str) -> Option<String> {
        let is_marked = |mark: char| COMPARED.contains(format!("{mark}{name}").as_str());
        match self {
            Abi::Wasi => Some(name.to_owned()),
            Abi::Compared if is_marked('~') => Some(format!("adapted_{name}")),
            Abi::Compared if is_marked('!') => None,
            Abi::Compared => {
                let is_listed = COMPARED.contains(name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix));
                is_listed.then(|| name.to_owned())
            }
        }
    }
}
