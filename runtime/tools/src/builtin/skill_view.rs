//! `skill_view`: a skill's instructions, or one of the files that come with it.

use std::path::{Component, Path, PathBuf};

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_surface::{Core, Skill, SkillFile};
use serde::Deserialize;
use serde_json::{Value, json};

use super::skills_list::describe;
use crate::files::{Place, blocking};
use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments, text};

/// A page and a list of files fit in one result together.
const PAGE_CHARS: usize = 40_000;
const LIST_BYTES: usize = 6_000;
const PICTURES: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

pub(super) struct SkillView(ToolSpec);

#[derive(Deserialize)]
struct Args {
    name: String,
    #[serde(default)]
    file_path: String,
    #[serde(default)]
    offset: usize,
}

pub(super) fn tool() -> SkillView {
    let parameters = json!({
        "name": {"type": "string", "maxLength": 200},
        "file_path": {"type": "string", "description": "A file of the skill to read, or a folder to list, in place of its instructions."},
        "offset": {"type": "integer", "minimum": 0, "description": "How many characters to skip."},
    });
    let description = "Read a skill's instructions. Do so before a task that the skill is meant for.";
    SkillView(
        ToolSpec::new("skill_view", description, Schema::object(parameters, &["name"]))
            .labelled(Labels::trusted(Effect::Read))
            .for_current_turn(),
    )
}

#[async_trait]
impl Tool for SkillView {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { name, file_path, offset } = arguments(args)?;
        let skill = cx.skill(&name)?;
        let needs = Needs::new(format!("Read the skill {}", skill.name)).on(&skill.name);
        let mut data = describe(skill);
        data["success"] = json!(true);
        let folder = folder_of(cx.core, skill);
        let wanted = without_dots(&folder.join(file_path.trim().replace('\\', "/")));
        if file_path.trim().is_empty() || wanted.as_os_str().eq_ignore_ascii_case(folder.join("SKILL.md")) {
            let mut shown = page(&skill.content, offset)?;
            if !skill.linked_files.is_empty() {
                data["directory"] = json!(folder.to_string_lossy());
                shown += &format!(
                    "\n\n[This skill's folder is {} and its relative paths start there. In terminal, use that full \
                     path to run its scripts or copy its files; write nothing there. \
                     Read its files with skill_view and file_path: {}]",
                    folder.display(),
                    listing(skill.linked_files.iter())
                );
            }
            data["content"] = json!(skill.content);
            return Ok(Prepared::answer(needs, ToolResult::json(data).with_model_output(shown)));
        }
        if let Some(file) = file_at(cx.core, skill, &wanted) {
            let place = Place::in_core(&cx.core.root, Path::new(&file.path))?;
            data["file_path"] = json!(file.name);
            return Ok(Prepared::new(needs, blocking(move || read(&place, offset, data))));
        }
        let below: Vec<_> = skill.linked_files.iter().filter(|name| folder.join(name).starts_with(&wanted)).collect();
        if below.is_empty() || !wanted.starts_with(&folder) {
            return Err(unreadable(cx, skill, &wanted));
        }
        let shown = listing(below.into_iter());
        Ok(Prepared::answer(needs, ToolResult::json(data).with_model_output(shown)))
    }
}

fn folder_of(core: &Core, skill: &Skill) -> PathBuf {
    core.root.join(skill.folder.as_ref().unwrap_or(&skill.path))
}

/// Resolves `..` in the text alone. The result is only ever compared with the names that the loader found.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}

/// Skills that were written on a Mac or on Windows name their files in any letter case.
fn file_at<'a>(core: &Core, skill: &'a Skill, path: &Path) -> Option<&'a SkillFile> {
    let name = path.strip_prefix(folder_of(core, skill)).ok()?.to_str()?;
    let exact = skill.files.iter().find(|file| file.name == name);
    exact.or_else(|| skill.files.iter().find(|file| file.name.eq_ignore_ascii_case(name)))
}

fn unreadable(cx: &ToolContext<'_>, skill: &Skill, wanted: &Path) -> ToolError {
    let elsewhere = cx.skills().find_map(|other| Some((other, file_at(cx.core, other, wanted)?)));
    ToolError::Invalid(match elsewhere {
        Some((other, file)) => {
            format!("That file is another skill's. Use name={:?} and file_path={:?}.", other.name, file.name)
        }
        None => format!(
            "That file of {} cannot be read: it is not in the skill, or it may hold credentials. Its files: {}.",
            skill.name,
            listing(skill.linked_files.iter())
        ),
    })
}

fn read(place: &Place, offset: usize, mut data: Value) -> Result<ToolResult, ToolError> {
    let bytes = place.contents()?.ok_or_else(|| place.fault(std::io::ErrorKind::NotFound.into()))?;
    data["path"] = json!(place.name);
    if let Some(content) = str::from_utf8(&bytes).ok().filter(|content| !content.contains('\0')) {
        data["content"] = json!(content);
        return Ok(ToolResult::json(data).with_model_output(page(content.trim_start_matches('\u{feff}'), offset)?));
    }
    let (size, path) = (bytes.len(), place.path.display());
    let shown = format!("[This file of {size} bytes is not UTF-8 text. In terminal it is {path}]");
    let is_picture =
        place.path.extension().is_some_and(|end| PICTURES.iter().any(|kind| end.eq_ignore_ascii_case(kind)));
    let images = Vec::from_iter(is_picture.then_some(bytes));
    Ok(ToolResult { images, ..ToolResult::json(data).with_model_output(shown) })
}

fn page(content: &str, offset: usize) -> Result<String, ToolError> {
    let rest = &content[text::head(content, offset).len()..];
    let part = text::head(rest, PAGE_CHARS);
    match part.len() {
        0 if offset > 0 => Err(ToolError::Invalid(format!("The offset {offset} is past the end of the file."))),
        0 => Ok("[The file is empty.]".to_owned()),
        length if length == rest.len() => Ok(part.to_owned()),
        _ => Ok(format!("{part}\n[The file goes on: read it again with offset={}.]", offset + PAGE_CHARS)),
    }
}

/// As many of the names as fit, those nearest the top of the skill first.
fn listing<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let mut names: Vec<&str> = names.map(String::as_str).collect();
    names.sort_by_key(|name| name.matches('/').count());
    let mut used = 0;
    let fits = |name: &&&str| {
        used += name.len() + 2;
        used <= LIST_BYTES
    };
    let (shown, rest) = names.split_at(names.iter().take_while(fits).count());
    match (shown.join(", "), rest.len()) {
        (list, 0) if list.is_empty() => "none".to_owned(),
        (list, 0) => list,
        (list, more) => format!("{list}, and {more} more (give a folder as file_path to list it)"),
    }
}
