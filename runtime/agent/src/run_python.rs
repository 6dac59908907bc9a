//! `run_python`: the model's own code, or a skill's script, in a fresh instance of the sandbox.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use demiurge_ctx::{Outcome, Status};
use demiurge_grants::flow::{Effect, Labels};
use demiurge_grants::{Capability, Folder, Grants, Name, Root};
use demiurge_surface::{Component, Core};
use demiurge_tools::{Needs, Prepared, Preview, Schema, ToolContext, ToolError, ToolResult, ToolSpec, arguments};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::callable::{Callable, Site};

pub(crate) const NAME: &str = "run_python";

pub(crate) struct RunPython {
    spec: ToolSpec,
    /// With all that the core lets it do, by which rules on capabilities and paths match it.
    component: Arc<Component>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Args {
    code: String,
    skill: String,
    script: String,
    args: Vec<String>,
    files: Vec<String>,
}

pub(crate) fn tool(core: &Core) -> RunPython {
    let parameters = json!({
        "code": {"type": "string"},
        "skill": {"type": "string", "description": "With script, in place of code."},
        "script": {"type": "string", "description": "A Python file, from that skill's folder."},
        "args": {"type": "array", "items": {"type": "string"}, "description": "sys.argv[1:]"},
        "files": {"type": "array", "items": {"type": "string"}, "maxItems": 16, "description": "Paths of files to send to the user afterwards."},
    });
    let description = "Run Python in a sandbox and get what it prints. It reads the workspace and attachments, writes \
        only in /tmp, has no network, and keeps nothing between calls. call_tool(name, **arguments) calls another of your tools.";
    // What it reads marks the session at that moment, so a mere calculation marks nothing.
    let spec =
        ToolSpec::new(NAME, description, Schema::object(parameters, &[])).labelled(Labels::trusted(Effect::Read));
    let component = Arc::new(Component::built_in(NAME, grants(core.defaults(), None)));
    RunPython { spec: spec.needing(Capability::bare(Name::FsRead)), component }
}

/// It reads what the model may read of the workspace. A slot that calls it reaches no tool through it that the slot
/// could not call itself.
fn grants(model: &Grants, caller: Option<&Grants>) -> Grants {
    let only = |capability: Capability| Grants::from_iter([capability]);
    let reads = model.within(&only(Capability::folder(Name::FsRead, Folder::whole(Root::Workspace))));
    let any_tool: Grants = "tool.call:*".parse::<Capability>().into_iter().collect();
    let tools = caller.map_or(any_tool.clone(), |caller| caller.within(&any_tool));
    // Any grant to write brings the private `/tmp`, and files are handed back through this folder.
    let outbox = format!("fs.write:session/{NAME}").parse::<Capability>().ok();
    reads.iter().chain(tools.iter()).cloned().chain(outbox).collect()
}

#[async_trait]
impl Callable for RunPython {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn component(&self) -> Option<&Arc<Component>> {
        Some(&self.component)
    }

    async fn prepare<'a>(&'a self, site: &'a dyn Site, args: Value) -> Result<Prepared<'a>, ToolError> {
        let Args { code, skill, script, args, files } = arguments(args)?;
        let (needs, script) = match (code.trim().is_empty(), skill.trim(), script.trim()) {
            (false, "", "") => {
                let first = code.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
                (Needs::new(format!("Run Python: {first}")).showing(Preview::Text(code.clone())), None)
            }
            (true, skill, script) if !skill.is_empty() && !script.is_empty() => {
                let path = script_path(site.context(), skill, script)?;
                // The path of a workspace's skill is absolute, and the same in the guest.
                let in_guest = Path::new("/core").join(&path).to_string_lossy().into_owned();
                (Needs::new(format!("Run {path} {}", args.join(" "))).on(&path), Some(in_guest))
            }
            _ => return Err(ToolError::invalid("Give either code, or both skill and script.")),
        };
        let component = Arc::new(Component::built_in(NAME, grants(site.context().grants, site.caller_grants())));
        let args = json!({"code": code, "script": script, "args": args, "files": files});
        Ok(Prepared::new(needs, async move { Ok(result(site.run_guest(&component, &args).await?)) }))
    }
}

/// The script's path from the core's folder.
fn script_path(cx: &ToolContext<'_>, skill: &str, script: &str) -> Result<String, ToolError> {
    let skill = cx.skill(skill)?;
    let scripts = || skill.files.iter().filter(|file| file.name.to_ascii_lowercase().ends_with(".py"));
    let wanted = script.replace('\\', "/");
    let found = scripts().find(|file| file.name.eq_ignore_ascii_case(wanted.trim_start_matches("./")));
    found.map(|file| file.path.clone()).ok_or_else(|| {
        let names: Vec<_> = scripts().take(50).map(|file| file.name.as_str()).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        ToolError::Invalid(format!("The skill {} has no such Python file. Its own: {names}.", skill.name))
    })
}

/// What the code printed, and then how it ended.
fn result(Outcome { status, error, returned, printed, .. }: Outcome) -> ToolResult {
    let returned = returned.unwrap_or_default();
    let parts = [printed.trim_end(), &returned.content, error.as_deref().unwrap_or_default()];
    let content = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n");
    let content = if content.is_empty() { "[It printed nothing.]".into() } else { content };
    ToolResult {
        is_error: returned.is_error || status != Status::Ok,
        images: returned.images,
        ..ToolResult::text(content)
    }
}
