//! `skill_manage`: writes and removes the core's skills. It is the one tool that writes in the runtime home.

use std::path::{Component, Path, PathBuf};

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Name, is_sensitive_path};
use demiurge_surface::{Core, Risk, Skill};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{Edit, Place, blocking, replace};
use crate::{Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

const SKILL_FILE: &str = "SKILL.md";

pub(super) struct SkillManage(ToolSpec);

#[derive(Deserialize)]
struct Args {
    action: Action,
    name: String,
    content: Option<String>,
    #[serde(default)]
    file_path: String,
    file_content: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    #[serde(default)]
    replace_all: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Create,
    Update,
    Delete,
    Patch,
    WriteFile,
    RemoveFile,
}

pub(super) fn tool() -> SkillManage {
    let parameters = json!({
        "action": {"type": "string", "enum": ["create", "update", "delete", "patch", "write_file", "remove_file"]},
        "name": {"type": "string", "minLength": 1, "maxLength": 80},
        "content": {"type": "string", "description": "create, update: all of SKILL.md, with name and description in YAML front matter."},
        "file_path": {"type": "string", "description": "A file of the skill in references/, templates/, scripts/ or assets/."},
        "file_content": {"type": "string", "description": "write_file: all of that file."},
        "old_string": {"type": "string", "description": "patch: exact text in SKILL.md, or in file_path."},
        "new_string": {"type": "string"},
        "replace_all": {"type": "boolean", "default": false},
    });
    let description =
        "Save a way of doing something as a skill, or change or delete one. It takes effect in the next turn.";
    let spec = ToolSpec::new("skill_manage", description, Schema::object(parameters, &["action", "name"]))
        .labelled(Labels::trusted(Effect::Change));
    SkillManage(spec.needing(Capability::bare(Name::FsWrite)).prompting(Risk::Medium))
}

#[async_trait]
impl Tool for SkillManage {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let args: Args = arguments(args)?;
        if let Some(skill) = cx.workspace_skills.iter().find(|skill| skill.is_named(&args.name)) {
            let path = &skill.path;
            return Err(ToolError::Invalid(format!("That skill is the workspace's. Change {path} with patch.")));
        }
        let site = Site::find(cx.core, &args)?;
        let place = |path: &Path| Place::in_core(&cx.core.root, path);
        let edit = match args.action {
            Action::Create | Action::Update => Edit::whole(place(&site.file)?, given(args.content, "content")?)?,
            Action::WriteFile => {
                Edit::whole(place(&site.support(&args.file_path)?)?, given(args.file_content, "file_content")?)?
            }
            Action::Patch => {
                let own = matches!(args.file_path.as_str(), "" | SKILL_FILE);
                let file = if own { site.file.clone() } else { site.support(&args.file_path)? };
                let old = given(args.old_string.filter(|old| !old.is_empty()), "old_string")?;
                let new = given(args.new_string, "new_string")?;
                let count = |found| match found {
                    2.. if !args.replace_all => Err(ToolError::Invalid(format!(
                        "old_string matches {found} times. Include more of the text, or set replace_all."
                    ))),
                    _ => Ok(found),
                };
                Edit::rewrite(place(&file)?, |text| replace(text, &old, &new, false, count))?
            }
            Action::Delete => return Ok(removal(place(site.folder.as_ref().unwrap_or(&site.file))?)),
            Action::RemoveFile => return Ok(removal(place(&site.support(&args.file_path)?)?)),
        };
        // The marks of a skill's other files are kept with its instructions.
        let instructions = if Path::new(&edit.place.name) == site.file {
            site.check(cx.core, edit.after())?;
            edit.after().to_owned()
        } else {
            String::from_utf8_lossy(&place(&site.file)?.contents()?.unwrap_or_default()).into_owned()
        };
        Ok(Prepared::new(edit.needs(), async move {
            cx.host.record_writer(&demiurge_surface::files::plain(&instructions)).await?;
            blocking(move || edit.apply(true).map(|()| done("Wrote", &edit.place))).await
        }))
    }
}

fn given(value: Option<String>, name: &str) -> Result<String, ToolError> {
    value.ok_or_else(|| ToolError::Invalid(format!("This action needs {name}.")))
}

fn done(verb: &str, place: &Place) -> ToolResult {
    let text = format!("{verb} {}. It takes effect in the next turn.", place.name);
    ToolResult::text(text).with_data(json!({"success": true, "path": place.name}))
}

fn removal<'a>(place: Place) -> Prepared<'a> {
    let needs = place.needs("Delete", Name::FsWrite).once();
    let remove = blocking(move || {
        let removed = place.parent(false).and_then(|(folder, name)| {
            if folder.symlink_metadata(name)?.is_dir() { folder.remove_dir_all(name) } else { folder.remove_file(name) }
        });
        removed.map(|()| done("Deleted", &place)).map_err(|error| place.fault(error))
    });
    Prepared::new(needs, remove)
}

/// Where a skill lies, or is to lie, from the core's folder.
struct Site {
    id: String,
    file: PathBuf,
    folder: Option<PathBuf>,
}

impl Site {
    fn find(core: &Core, args: &Args) -> Result<Self, ToolError> {
        let name = args.name.trim();
        let site = match core.skill(name) {
            Some(skill) => Self {
                id: skill.id.clone(),
                file: skill.path.clone().into(),
                folder: skill.folder.clone().map(Into::into),
            },
            None if name.starts_with(char::is_alphanumeric)
                && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) =>
            {
                let folder = Path::new(&core.roots.skills).join(name);
                Self { id: name.to_owned(), file: folder.join(SKILL_FILE), folder: Some(folder) }
            }
            None => return Err(ToolError::invalid("A skill's name is made of letters, digits, - and _.")),
        };
        // The disk is asked, and not the loaded core, so that a skill made in this turn can be given its files.
        match (args.action, core.root.join(&site.file).exists()) {
            (Action::Create, true) => Err(ToolError::Invalid(format!("The skill {name} exists. Use update or patch."))),
            (Action::Create, false) | (_, true) => Ok(site),
            (_, false) => Err(ToolError::Invalid(format!("There is no skill named {name}. Use create."))),
        }
    }

    fn support(&self, file_path: &str) -> Result<PathBuf, ToolError> {
        let folder = self
            .folder
            .as_ref()
            .ok_or_else(|| ToolError::invalid("This skill is a single file, and can have no others."))?;
        let path = Path::new(file_path);
        let plain = |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".") && !name.eq_ignore_ascii_case(SKILL_FILE));
        let placed = Skill::LINKED_FOLDERS.iter().any(|linked| path.starts_with(linked) && path != Path::new(linked));
        if !placed || !path.components().all(plain) || is_sensitive_path(path) {
            let folders = Skill::LINKED_FOLDERS.join("/, ");
            return Err(ToolError::Invalid(format!("file_path must name an ordinary file under one of {folders}/.")));
        }
        Ok(folder.join(path))
    }

    /// A skill that does not load would be left out, and the model would not learn why.
    fn check(&self, core: &Core, text: &str) -> Result<(), ToolError> {
        if text.len() > demiurge_surface::files::MANIFEST_LIMIT {
            return Err(ToolError::invalid("A skill holds at most 1 MiB. Move its bulk to a file under references/."));
        }
        let skill = Skill::parse(&self.id, &self.file, text)
            .map_err(|faults| ToolError::Invalid(format!("The skill would not load:\n{faults}")))?;
        match core.skill(&skill.name).filter(|other| other.id != self.id) {
            Some(other) => Err(ToolError::Invalid(format!("The name {} is taken by {}.", skill.name, other.path))),
            None => Ok(()),
        }
    }
}
