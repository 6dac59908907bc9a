//! `demiurge sdk`: what an editor needs to check an author's Python and YAML.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use demiurge_packages::{Recipe, RepositoryManifest};
use demiurge_surface::manifest::{
    AgentManifest, CommandManifest, Fallback, McpManifest, PipelinesManifest, ScheduleManifest, SlotManifest,
    ToolManifest,
};
use demiurge_surface::{Config, Fault, real_path};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::app::App;
use crate::error::CommandResult;
use crate::ui::Text;

/// Set a folder up for an editor: the SDK's types, and a JSON Schema for each YAML file
///
/// Writes them to demiurge-sdk/, which each run replaces. Adds settings for mypy, Pyright and VS Code that point
/// there, unless the folder has its own.
#[derive(clap::Args)]
pub struct Args {
    /// The folder that you open in your editor, such as a package repository [default: the runtime home]
    dir: Option<PathBuf>,
}

const TYPES: &str = "demiurge-sdk/python";
const SCHEMAS: &str = "demiurge-sdk/schemas";

/// The schema of one kind of file, and where such files lie in a home or a package repository.
struct FileKind {
    path: String,
    schema: Value,
    patterns: &'static [&'static str],
}

fn kind<T: JsonSchema>(name: &str, patterns: &'static [&'static str]) -> FileKind {
    // Editors' YAML support stops at this draft.
    let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value();
    FileKind { path: format!("{SCHEMAS}/{name}.json"), schema, patterns }
}

fn file_kinds() -> Vec<FileKind> {
    vec![
        kind::<Config>(
            "config",
            &[
                "config.yaml",
                "!agent/**/config.yaml",
                "!{bootstrap,input,before_tool,after_tool,output,tool,command,lib}/*/config.yaml",
            ],
        ),
        kind::<Fallback>("fallback", &["agents/agent.yaml"]),
        kind::<AgentManifest>("agent", &["agents/*/agent.yaml", "core/*/agent.yaml"]),
        kind::<PipelinesManifest>("pipelines", &["pipelines.yaml"]),
        kind::<SlotManifest>("slot", &["slot.yaml"]),
        kind::<ToolManifest>("tool", &["tool.yaml"]),
        kind::<CommandManifest>("command", &["command.yaml"]),
        kind::<demiurge_trial::Cases>("cases", &["cases.yaml"]),
        kind::<ScheduleManifest>("schedule", &["schedules/*.yaml", "schedule/*.yaml"]),
        kind::<McpManifest>("mcp", &["mcp/*.yaml"]),
        kind::<RepositoryManifest>("repository", &["repository.yaml"]),
        kind::<Recipe>("recipe", &["packages/*.yaml"]),
    ]
}

fn settings(kinds: &[FileKind]) -> [(&'static str, String); 3] {
    let schemas: Map<_, _> = kinds.iter().map(|kind| (format!("./{}", kind.path), json!(kind.patterns))).collect();
    // Every slot's file is called module.py, so mypy must name modules by their whole path.
    let mypy = format!(
        "[mypy]\nmypy_path = $MYPY_CONFIG_FILE_DIR/{TYPES}\nexplicit_package_bases = True\nfollow_imports = silent\n\
         check_untyped_defs = True\nexclude = ^(demiurge-sdk|runtime|workspace)/\n"
    );
    let pyright = json!({"extraPaths": [TYPES], "exclude": ["demiurge-sdk", "runtime", "workspace", "**/.*"]});
    [
        ("mypy.ini", mypy),
        ("pyrightconfig.json", format!("{pyright:#}\n")),
        (".vscode/settings.json", format!("{:#}\n", json!({"yaml.schemas": schemas}))),
    ]
}

pub async fn run(app: &App, args: Args) -> CommandResult {
    let root = match args.dir {
        Some(dir) => real_path(&dir),
        None => app.ready_home()?.root().to_owned(),
    };
    // A module that an older SDK had must not go on passing the check.
    for stale in [root.join(TYPES), root.join(SCHEMAS)] {
        match fs::remove_dir_all(&stale) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(Fault::io(stale, "replace", &error).into()),
            _ => {}
        }
    }
    for (path, text) in demiurge_sandbox::sdk_files() {
        write(&root.join(TYPES).join(path), text)?;
    }
    let kinds = file_kinds();
    for kind in &kinds {
        write(&root.join(&kind.path), format!("{:#}\n", kind.schema))?;
    }
    let (mut created, mut kept) = (Vec::new(), Vec::new());
    for (name, text) in settings(&kinds) {
        if root.join(name).symlink_metadata().is_ok() {
            kept.push(name);
        } else {
            write(&root.join(name), text)?;
            created.push(name);
        }
    }

    let (types, schemas) = (root.join(TYPES).display().to_string(), root.join(SCHEMAS).display().to_string());
    let report = json!({"ok": true, "types": types, "schemas": schemas, "created": created, "kept": kept});
    app.ui.report(&report, |ui| {
        ui.line(Text::new().good("Wrote").plain(format!(" the SDK's types to {types}")));
        ui.line(Text::new().good("Wrote").plain(format!(" {} JSON Schemas to {schemas}", kinds.len())));
        ui.lines(created.iter().map(|name| Text::new().good("Created ").plain(name)));
        ui.lines(kept.iter().map(|name| Text::new().dim(format!("Left {name} as it is"))));
        let next = Text::new().plain(format!("\nOpen {} in your editor, or in it run ", root.display()));
        ui.line(next.accent("mypy .").plain(" or ").accent("pyright").plain("."));
    })
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Fault> {
    let written = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, content));
    written.map_err(|error| Fault::io(path, "write", &error))
}
