//! The starting files of a new slot, tool or command, and writing them without overwriting anything.

use std::fs;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use demiurge_surface::consent::Kind;
use demiurge_surface::{Core, Fault, ID_RULE, Slash, is_valid_id};
use include_dir::{Dir, include_dir};
use serde_json::json;

use crate::app::App;
use crate::error::{CommandError, CommandResult};
use crate::ui::Text;

/// A file's name and its content.
pub type Starter = (&'static str, &'static str);

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../builtin/scaffold");

/// The code, the manifest and the first test of a slot, a tool or a command.
pub fn starters(kind: Kind) -> Vec<Starter> {
    let (folder, manifest) = (kind.as_str(), kind.manifest().unwrap_or_default());
    let starter = |name: &'static str| Some((name, TEMPLATES.get_file(format!("{folder}/{name}"))?.contents_utf8()?));
    ["module.py", manifest, "cases.yaml"].into_iter().filter_map(starter).collect()
}

/// Parses the name of a phase, `tool` or `command`, for clap.
pub fn kinds() -> impl TypedValueParser<Value = Kind> {
    let names = Kind::all().filter(|kind| kind.manifest().is_some()).map(Kind::as_str);
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value::<Kind>(name.into()))
}

/// Parses the id of something new, for clap.
pub fn new_id(text: &str) -> Result<String, &'static str> {
    is_valid_id(text).then(|| text.to_owned()).ok_or(ID_RULE)
}

/// Checks what a kind asks of a name, beyond what any id must be.
pub fn check_name(kind: Kind, name: &str) -> CommandResult {
    if let Some(cause) = Slash::refusal(name).filter(|_| kind == Kind::Command) {
        return Err(CommandError::usage(cause).hint("choose another name"));
    }
    // Providers refuse a tool whose name has a dot.
    if kind == Kind::Tool && name.contains('.') {
        return Err(
            CommandError::usage(format!("`{name}` cannot name a tool")).hint("use letters, digits, `_` and `-`")
        );
    }
    Ok(())
}

/// Slots and tools share one set of ids, and commands have another.
pub fn check_free(core: &Core, kind: Kind, id: &str) -> CommandResult {
    let taken = match kind {
        Kind::Command => core.commands.iter().find(|command| Slash::key(&command.id) == Slash::key(id)),
        _ => core.slots.iter().chain(&core.tools).find(|component| component.id.eq_ignore_ascii_case(id)),
    };
    match taken {
        Some(taken) => {
            Err(CommandError::failed(format!("the id `{id}` is taken by {}", taken.path)).hint("choose another"))
        }
        None => Ok(()),
    }
}

/// Creates `folder`, which must not exist, with `files` in it, and then runs `finish`. A failure leaves no folder.
pub fn create(
    folder: &Path,
    files: &[Starter],
    finish: impl FnOnce() -> Result<(), Fault>,
) -> Result<Vec<PathBuf>, Fault> {
    if folder.symlink_metadata().is_ok() {
        return Err(
            Fault::new(folder, "this already exists, and is left as it is").hint("choose another id, or move it away")
        );
    }
    let unwritable = |error| Fault::io(folder, "create", &error);
    fs::create_dir_all(folder.parent().unwrap_or(folder)).and_then(|()| fs::create_dir(folder)).map_err(unwritable)?;
    let written =
        files.iter().try_for_each(|(name, content)| fs::write(folder.join(name), content)).map_err(unwritable);
    if let Err(fault) = written.and_then(|()| finish()) {
        // The first failure is the one to report.
        let _ = fs::remove_dir_all(folder);
        return Err(fault);
    }
    Ok(files.iter().map(|(name, _)| folder.join(name)).collect())
}

/// Says what was made, and the commands to run next.
pub fn report(app: &App, id: &str, created: &[PathBuf], remark: Option<String>, next: &[String]) -> CommandResult {
    let created: Vec<_> = created.iter().map(|path| path.to_string_lossy()).collect();
    app.ui.report(&json!({"ok": true, "id": id, "created": created, "next": next}), |ui| {
        ui.lines(created.iter().map(|path| Text::new().good("Created ").plain(path)));
        ui.lines(remark.map(|remark| Text::new().plain(remark)));
        ui.line("\nNext:");
        ui.lines(next.iter().map(|command| Text::new().plain("  ").accent(command)));
    })
}

/// A command line for the same home and core as this one.
pub fn command(app: &App, words: &[&str]) -> String {
    let home = app.home_flag().map(|home| home.to_string_lossy().into_owned());
    let flags = [("--home", home.as_deref()), ("--core", app.core_flag())];
    let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten();
    let words = ["demiurge"].into_iter().chain(words.iter().copied()).chain(flags);
    shlex::try_join(words).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_code_has_its_templates() {
        for kind in Kind::all().filter(|kind| kind.manifest().is_some()) {
            assert_eq!(starters(kind).len(), 3, "{kind} lacks a file in builtin/scaffold");
        }
    }
}
