//! `skill_view`: a skill's instructions, or one of the files that come with it.

use std::path::Path;

use async_trait::async_trait;
use demiurge_grants::{is_sensitive_path, nearest};
use demiurge_surface::{Core, Skill};
use serde::Deserialize;
use serde_json::{Value, json};

use super::skills_list::describe;
use crate::files::{Place, blocking};
use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct SkillView(ToolSpec);

#[derive(Deserialize)]
struct Args {
    name: String,
    #[serde(default)]
    file_path: String,
}

pub(super) fn tool() -> SkillView {
    let parameters = json!({
        "name": {"type": "string", "maxLength": 200},
        "file_path": {"type": "string", "description": "One of the skill's listed files, to read in place of its instructions."},
    });
    let description = "Read a skill's instructions. Do so before a task that the skill is meant for.";
    SkillView(ToolSpec::new("skill_view", description, Schema::object(parameters, &["name"])).for_current_turn())
}

#[async_trait]
impl Tool for SkillView {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { name, file_path } = arguments(args)?;
        let skill = find(cx.core, &name)?;
        let needs = Needs::new(format!("Read the skill {}", skill.name)).on(&skill.name);
        let files = skill.linked_files.join(", ");
        let mut data = describe(skill);
        data["success"] = json!(true);
        if matches!(file_path.as_str(), "" | "SKILL.md") {
            data["content"] = json!(skill.content);
            let more =
                if files.is_empty() { files } else { format!("\n\n[Read this skill's files with file_path: {files}]") };
            return Ok(Prepared::answer(
                needs,
                ToolResult::json(data).with_model_output(format!("{}{more}", skill.content)),
            ));
        }
        let listed = skill.linked_files.contains(&file_path) && !is_sensitive_path(&file_path);
        let Some(folder) = skill.folder.as_deref().filter(|_| listed) else {
            let files = if files.is_empty() { "none" } else { &files };
            return Err(ToolError::Invalid(format!("That file of {} cannot be read. Its files: {files}.", skill.name)));
        };
        let place = Place::in_core(&cx.core.root, &Path::new(folder).join(&file_path))?;
        let read = blocking(move || {
            let bytes = place.contents()?.ok_or_else(|| place.fault(std::io::ErrorKind::NotFound.into()))?;
            let text = String::from_utf8(bytes)
                .map_err(|_| ToolError::Failed(format!("{} is not UTF-8 text.", place.name)))?;
            (data["file_path"], data["path"], data["content"]) = (json!(file_path), json!(place.name), json!(text));
            Ok(ToolResult::json(data).with_model_output(text))
        });
        Ok(Prepared::new(needs, read))
    }
}

pub(super) fn find<'a>(core: &'a Core, name: &str) -> Result<&'a Skill, ToolError> {
    core.skill(name.trim()).ok_or_else(|| {
        let advice = match nearest(name, core.skills.iter().map(|skill| skill.name.as_str())) {
            Some(known) => format!("Did you mean {known:?}?"),
            None => "skills_list shows those that there are.".to_owned(),
        };
        ToolError::Invalid(format!("There is no skill named {name:?}. {advice}"))
    })
}
