//! `@path` in what the operator types: the file goes with the message, as an attachment.
//!
//! A pasted text may hold an `@` that somebody else wrote. So only the workspace can be named this way, and nothing in it
//! that may hold credentials or that a rule denies.

use std::path::{Path, PathBuf};

use demiurge_agent::{Attachment, AttachmentContent, Marks, Runtime, TurnRequest};
use demiurge_grants::is_sensitive_path;

use crate::error::CommandResult;
use crate::ui::Ui;

/// A folder is sent as the names of this many of its entries, and as many are offered for completion.
const MOST_ENTRIES: usize = 500;

/// Attaches what `typed` mentions. A word that names nothing, such as `@ann`, stays a word.
pub fn attach(ui: &Ui, typed: &str, runtime: &Runtime, request: &mut TurnRequest) -> CommandResult {
    let Ok(workspace) = runtime.workspace(&request.core)?.path.canonicalize() else { return Ok(()) };
    let home = runtime.home();
    let may_hold_credentials = |path: &Path| {
        path.strip_prefix(&workspace).is_ok_and(is_sensitive_path)
            || path.starts_with(home.root()) && !path.starts_with(home.workspace_dir())
    };
    let mut attached = Vec::new();
    for written in mentioned(typed) {
        // A sentence may end just after the name.
        let bare = written.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '\'', '`', '。', '，', '？']);
        let found = [written, bare].into_iter().find_map(|name| Some((name, resolve(&workspace, name)?)));
        match found {
            None if bare.contains(['/', '.']) => ui.warn(format!("@{bare} is not attached: there is no such file")),
            None => {}
            Some((name, path)) if !path.starts_with(&workspace) => ui.warn(format!(
                "@{name} is not attached, since it is outside the workspace; /attach and --attach send any file"
            )),
            Some((name, path)) if !path.is_file() && !path.is_dir() => {
                ui.warn(format!("@{name} is not attached: it is neither a file nor a folder"));
            }
            Some((_, path)) if attached.contains(&path) => {}
            Some((name, path)) if may_hold_credentials(&path) => ui.warn(format!(
                "@{name} is not attached, since it may hold credentials; /attach and --attach send any file"
            )),
            Some((name, path)) => {
                if let Some(rule) = runtime.rule_against_reading(&request.core, &path)? {
                    ui.warn(format!("@{name} is not attached, since it is denied by {rule}"));
                    continue;
                }
                request.marks.add(&Marks::both(&format!("@{name}")));
                request.attachments.push(if path.is_dir() {
                    listing(&path)
                } else {
                    Attachment::from_file(path.clone())
                });
                attached.push(path);
            }
        }
    }
    Ok(())
}

/// What follows each `@` that starts a word: the rest of the word, or a name in double quotes.
pub fn mentioned(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('@').filter(move |(at, _)| starts_word(text, *at)).filter_map(move |(at, _)| {
        let rest = &text[at + 1..];
        match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').map(|(name, _)| name),
            None => rest.split(char::is_whitespace).next(),
        }
    })
}

fn starts_word(text: &str, at: usize) -> bool {
    text[..at].chars().next_back().is_none_or(|before| before.is_whitespace() || before == '(')
}

fn resolve(workspace: &Path, name: &str) -> Option<PathBuf> {
    let path = workspace.join(demiurge_surface::expand_tilde(name.as_ref()));
    path.canonicalize().ok().filter(|_| !name.is_empty())
}

fn listing(folder: &Path) -> Attachment {
    let mut names = entries(folder);
    if names.len() > MOST_ENTRIES {
        names[MOST_ENTRIES] = format!("… and {} more", names.len() - MOST_ENTRIES);
        names.truncate(MOST_ENTRIES + 1);
    }
    let named = Attachment::from_file(folder.to_owned());
    let filename = format!("files in {}.txt", named.filename);
    Attachment { filename, content: AttachmentContent::Bytes(names.join("\n").into_bytes()), ..named }
}

/// The names in a folder, in order, with a `/` after those of folders.
fn entries(folder: &Path) -> Vec<String> {
    let named = |entry: std::fs::DirEntry| {
        Some(entry.file_name().into_string().ok()? + if entry.path().is_dir() { "/" } else { "" })
    };
    let mut names: Vec<String> = folder.read_dir().into_iter().flatten().flatten().filter_map(named).collect();
    names.retain(|name| !name.contains(char::is_control));
    names.sort();
    names
}

/// If `typed` ends inside a mention: where that starts, and the mentions that it could become.
pub fn completions(typed: &str, workspace: &Path) -> Option<(usize, Vec<String>)> {
    let (at, _) = typed.rmatch_indices('@').find(|(at, _)| starts_word(typed, *at))?;
    let rest = &typed[at + 1..];
    let begun = rest.strip_prefix('"').or_else(|| (!rest.contains(char::is_whitespace)).then_some(rest))?;
    let (folder, start) = begun.split_at(begun.rfind('/').map_or(0, |slash| slash + 1));
    let fits = |name: &String| name.starts_with(start) && name.starts_with('.') == start.starts_with('.');
    let mention = |name: String| match format!("{folder}{name}") {
        path if !path.contains(char::is_whitespace) => format!("@{path}"),
        // The quotes of a folder stay open, for the name that follows.
        path if path.ends_with('/') => format!("@\"{path}"),
        path => format!("@\"{path}\""),
    };
    Some((at, entries(&workspace.join(folder)).into_iter().filter(fits).take(MOST_ENTRIES).map(mention).collect()))
}
