//! `/tools`, `/skills` and `/skill`: what the model can use.

use demiurge_surface::{ApprovalPolicy, Skill};
use demiurge_tools::CatalogEntry;

use super::{Invocation, Outcome, inline};
use crate::error::{Error, suggestion};

pub(super) async fn tools(call: Invocation<'_>) -> Outcome {
    let line = |tool: CatalogEntry| {
        let approval = match tool.approval_policy {
            ApprovalPolicy::Auto => "",
            ApprovalPolicy::Guarded => " (guarded)",
            ApprovalPolicy::Prompt => " (asks first)",
            ApprovalPolicy::Deny => " (denied)",
        };
        let gist = tool.description.split(". ").next().unwrap_or_default();
        format!("- `{}`{approval}: {}", tool.name, inline(gist.trim_end_matches('.'), 100))
    };
    let (catalog, unconnected) = call.known_tools()?;
    let judge = call.runtime.judge_for(&call.at.core, call.at.sender.clone())?;
    let catalog = judge.offer(catalog.into());
    let shown = catalog.entries().chain(catalog.withheld().filter(|_| call.at.sender.operator));
    let mut lines: Vec<String> = shown.map(|entry| line(judge.listed(&catalog, entry))).collect();
    lines.extend(unconnected.iter().map(|id| format!("- The tools of the MCP server `{id}`, once a turn connects it")));
    Ok(if lines.is_empty() { "This core has no tools.".into() } else { lines.join("\n").into() })
}

pub(super) async fn skills(call: Invocation<'_>) -> Outcome {
    let wanted = |skill: &&Skill| call.args.is_empty() || skill.category.eq_ignore_ascii_case(call.args);
    let line = |skill: &Skill| {
        format!(
            "- **{}** ({}): {}",
            inline(&skill.name, 80),
            inline(&skill.category, 80),
            inline(&skill.description, 160)
        )
    };
    let offered = call.project()?;
    let lines: Vec<String> =
        call.at.core.skills.iter().chain(&offered.project.skills).filter(wanted).map(line).collect();
    Ok(match (lines.is_empty(), call.args) {
        (true, "") => format!("This core has no skills. They go in `{}`.", call.at.core.roots.skills).into(),
        (true, _) => "No skill is in that category; `/skills` lists them all.".into(),
        (false, _) => lines.join("\n").into(),
    })
}

pub(super) async fn skill(call: Invocation<'_>) -> Outcome {
    if call.args.is_empty() {
        return skills(call).await;
    }
    let offered = call.project()?;
    let all = || call.at.core.skills.iter().chain(&offered.project.skills);
    let missing = || format!("there is no such skill{}", suggestion(call.args, all().map(|skill| skill.name.as_str())));
    Ok(all().find(|skill| skill.is_named(call.args)).ok_or_else(|| Error::Refused(missing()))?.body().into())
}
