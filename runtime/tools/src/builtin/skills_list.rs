//! `skills_list`: the core's skills and the workspace's, without their bodies.

use std::collections::BTreeSet;

use async_trait::async_trait;
use demiurge_grants::flow::{Effect, Labels};
use demiurge_surface::Skill;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Needs, Prepared, Schema, Tool, ToolContext, ToolError, ToolResult, ToolSpec, arguments};

pub(super) struct SkillsList(ToolSpec);

#[derive(Deserialize)]
struct Args {
    #[serde(default)]
    category: String,
}

pub(super) fn tool() -> SkillsList {
    let description = "Show the name and purpose of each of your skills, or of those in one category.";
    let schema = Schema::object(json!({"category": {"type": "string"}}), &[]);
    SkillsList(
        ToolSpec::new("skills_list", description, schema).labelled(Labels::trusted(Effect::Read)).for_current_turn(),
    )
}

#[async_trait]
impl Tool for SkillsList {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn prepare<'a>(&'a self, cx: &'a ToolContext<'a>, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { category } = arguments(args)?;
        let category = category.trim();
        let wanted = |skill: &&Skill| category.is_empty() || skill.category.eq_ignore_ascii_case(category);
        let skills: Vec<Value> = cx.skills().filter(wanted).map(describe).collect();
        let categories: BTreeSet<&str> = cx.skills().map(|skill| skill.category.as_str()).collect();
        let result = json!({"success": true, "count": skills.len(), "skills": skills, "categories": categories});
        // A folder of public skills holds hundreds of files, which `skill_view` lists a skill at a time.
        let mut brief = result.clone();
        for skill in brief["skills"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            skill.remove("linked_files");
        }
        let result = ToolResult::json(result).with_model_output(brief.to_string());
        Ok(Prepared::answer(Needs::new("List the skills"), result))
    }
}

pub(super) fn describe(skill: &Skill) -> Value {
    json!({
        "name": skill.name,
        "skill_id": skill.id,
        "description": skill.description,
        "category": skill.category,
        "path": skill.path,
        "linked_files": skill.linked_files,
    })
}
