//! The rules for ids, and for paths that must stay inside a core.

/// What [`is_valid_id`] asks for, as a hint.
pub const ID_RULE: &str = "use at most 64 letters, digits, `_`, `-` and `.`, starting with a letter or a digit";

/// Whether `id` is fit to name something new: a core, slot, tool, schedule or repository.
pub fn is_valid_id(id: &str) -> bool {
    id.len() <= 64
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'))
}

/// Whether `name` is one visible entry of a folder, so that joining it to a path cannot lead elsewhere.
pub fn is_folder_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(|c: char| matches!(c, '/' | '\\') || c.is_control())
}

/// `name` in the characters that every provider takes in a tool's name, with `kind` in front unless it starts with a
/// letter. It may still be too long.
pub fn plain_tool_name(name: &str, kind: &str) -> String {
    let name = name.trim().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("{kind}-{name}") }
}

/// A path from a core's folder, with forward slashes and no `.` or `..`. The folder itself is the empty path.
pub(crate) fn inner_path(written: &str) -> Result<String, String> {
    let written = written.trim();
    let outside = || format!("`{written}` leads outside the core; give a path from the core's folder");
    if written.starts_with(['/', '\\', '~']) {
        return Err(outside());
    }
    let mut parts = Vec::new();
    for part in written.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop().ok_or_else(outside)?),
            _ => parts.push(part),
        }
    }
    match parts.first().filter(|first| is_data_folder(first)) {
        Some(data) => {
            Err(format!("`{written}` is in `{data}/`, which holds data that guests can write, and no code or settings"))
        }
        None => Ok(parts.join("/")),
    }
}

pub(crate) fn is_data_folder(name: &str) -> bool {
    demiurge_grants::DATA_FOLDERS.iter().any(|data| data.eq_ignore_ascii_case(name))
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}
