//! Reads other clients' `mcp.json` into our declarations, with a note for whatever does not carry over.

use std::path::Path;

use demiurge_surface::{Fault, files};
use serde_json::{Map, Value, json};

use super::secrets::variable_name;

type Fields = Map<String, Value>;

/// Where clients keep their servers: Claude, Cursor and most others; VS Code's `mcp.json` and its settings; Zed; OpenCode.
const SECTIONS: [&str; 6] = ["/mcpServers", "/servers", "/mcp/servers", "/mcp.servers", "/context_servers", "/mcp"];
const URL_FIELDS: [&str; 3] = ["url", "httpUrl", "serverUrl"];

/// A first start of one of these downloads the server, which takes longer than the default allows.
const RUNNERS: [&str; 4] = ["npx", "uvx", "bunx", "pipx"];
const DOWNLOAD_SECONDS: u64 = 120;

pub struct File {
    /// Each server's name and entry.
    pub servers: Vec<(String, Value)>,
    pub notes: Vec<String>,
}

pub fn read(path: &Path) -> Result<File, Fault> {
    let root: Value = jsonc_parser::parse_to_serde_value(&files::read_text(path)?, &Default::default())
        .map_err(|error| Fault::new(path, format!("this is not JSON: {}", error.kind())).line(error.line_display()))?;
    let is_server = |entry: &Value| URL_FIELDS.iter().chain(&["command"]).any(|field| entry.get(field).is_some());
    // `mcp` may be a mere parent of `servers`, and a Claude Code plug-in has its servers at the top.
    let has_servers = |section: &&Fields| section.values().any(is_server);
    let mut sections: Vec<&Fields> = SECTIONS
        .iter()
        .filter_map(|place| root.pointer(place)?.as_object().filter(|all| *place != "/mcp" || has_servers(all)))
        .collect();
    if sections.is_empty() {
        sections.extend(root.as_object().filter(has_servers));
    }
    let mut servers: Vec<_> =
        sections.into_iter().flatten().map(|(name, entry)| (name.clone(), entry.clone())).collect();
    let mut notes = Vec::new();
    for (project, settings) in root["projects"].as_object().into_iter().flatten() {
        let own = settings["mcpServers"].as_object().into_iter().flatten();
        for (name, entry) in own {
            notes.push(format!("`{name}` was set for the project {project} alone, and here serves every workspace"));
            servers.push((name.clone(), entry.clone()));
        }
    }
    if root.get("sandbox").is_some() {
        notes.push("`sandbox` is not imported: `confinement` in config.yaml says what servers can reach".into());
    }
    if servers.is_empty() {
        let fault = Fault::new(path, "it declares no MCP server");
        return Err(
            fault.hint(r#"expected {"mcpServers": {"NAME": {"command": ...}}}, or `servers` in place of `mcpServers`"#)
        );
    }
    Ok(File { servers, notes })
}

/// One server's entry, from which each field is taken as it is understood.
struct Entry<'a> {
    id: &'a str,
    fields: Fields,
    notes: &'a mut Vec<String>,
    /// The workspace, as a path from the folder that the program starts in.
    workspace: String,
}

/// The declaration for `entry`, or why there can be none. No error or note quotes a value, which may be a secret.
pub fn declaration(id: &str, entry: &Value, notes: &mut Vec<String>) -> Result<Value, String> {
    let mut fields = entry.as_object().ok_or("its entry is not an object")?.clone();
    fields.retain(|_, value| !value.is_null());
    let mut entry = Entry { id, fields, notes, workspace: ".".into() };
    let kind = entry.text(&["type", "transport", "transportType"])?.map(|kind| kind.to_lowercase());
    let mut declared = match kind.as_deref().map(|kind| kind.trim().replace(['-', '_'], "")).as_deref() {
        Some("stdio" | "local") => entry.program()?,
        None if entry.fields.contains_key("command") => entry.program()?,
        Some("http" | "streamablehttp" | "remote") | None => entry.address()?,
        Some("sse") => {
            return Err(
                "it uses the `sse` transport, which is not supported. Most such servers also speak streamable \
                        HTTP, often at /mcp: give that address, with the type `http`"
                    .into(),
            );
        }
        Some(_) => {
            return Err(format!(
                "its transport `{}` is not supported; `stdio` and `http` are",
                kind.unwrap_or_default()
            ));
        }
    };
    let (disabled, enabled) = (entry.flag("disabled")?, entry.flag("enabled")?);
    if disabled == Some(true) || enabled == Some(false) {
        declared["enabled"] = false.into();
    }
    for (ours, theirs) in [("include", ["includeTools", "tools"]), ("exclude", ["excludeTools", "disabledTools"])] {
        match entry.list(&theirs)? {
            // There an empty list allows no tool, and here it would allow all.
            Some(none) if none.is_empty() && ours == "include" => declared["enabled"] = false.into(),
            Some(names) if !names.is_empty() => declared["tools"][ours] = names.into(),
            _ => {}
        }
    }
    for field in
        entry.fields.iter().filter(|(_, value)| **value != json!([]) && **value != json!({})).map(|(name, _)| name)
    {
        let advice = match field.as_str() {
            "autoApprove" | "alwaysAllow" | "trust" => ": each call asks, until you set `approval_policy: auto`",
            "timeout" => ", since clients differ on its unit: set `timeout_seconds`",
            "envFile" => ": list the variables under `env`",
            "oauth" | "auth" => ": sign in with `demiurge mcp login`",
            _ => "",
        };
        entry.notes.push(format!("`{field}` is not imported{advice}"));
    }
    Ok(declared)
}

impl Entry<'_> {
    fn program(&mut self) -> Result<Value, String> {
        let mut words = match self.fields.get("command") {
            Some(Value::Array(_)) => self.list(&["command"])?.unwrap_or_default(),
            _ => {
                let line = self.text(&["command"])?.unwrap_or_default();
                // Cursor takes a whole command line here. A path may have spaces of its own.
                let is_line = line.trim().split_once(' ').is_some_and(|(first, _)| !first.contains(['/', '\\']));
                shlex::split(&line).filter(|_| is_line).unwrap_or_else(|| vec![line.trim().to_owned()])
            }
        };
        words.extend(self.list(&["args"])?.unwrap_or_default());
        if let [shell, flag, _, ..] = &words[..]
            && ["cmd", "cmd.exe"].contains(&shell.to_lowercase().as_str())
            && flag.eq_ignore_ascii_case("/c")
        {
            words.drain(..2);
            self.notes.push("`cmd /c`, which only Windows needs, is left out of its command".into());
        }
        let cwd = self.text(&["cwd"])?.map(|cwd| self.translated(&cwd)).transpose()?;
        let folders: Vec<&str> =
            cwd.iter().flat_map(|cwd| cwd.split('/')).filter(|part| !["", "."].contains(part)).collect();
        let is_outside = folders.contains(&"..") || cwd.as_ref().is_some_and(|cwd| cwd.starts_with(['/', '~', '$']));
        if is_outside {
            self.notes.push("its `cwd` has to be a folder in the workspace, or it will not start".into());
        } else if !folders.is_empty() {
            self.workspace = vec![".."; folders.len()].join("/");
        }

        let mut words = words.iter().map(|word| self.translated(word)).collect::<Result<Vec<_>, _>>()?.into_iter();
        let command = words.next().filter(|command| !command.is_empty()).ok_or("it has no `command`")?;
        let command = command.strip_prefix("${HOME}/").map_or(command.clone(), |rest| format!("~/{rest}"));
        if command.contains("${") {
            return Err("its `command` has a variable, which only `args`, `env`, `url` and `headers` can".into());
        }
        let (mut declared, args) = (json!({"command": command}), words.collect::<Vec<_>>());
        if !args.is_empty() {
            declared["args"] = args.into();
        }
        if let Some(env) = self.mapping(&["env", "environment"])? {
            declared["env"] = env.into();
        }
        if let Some(cwd) = cwd.as_deref().filter(|_| is_outside || !folders.is_empty()) {
            declared["cwd"] = cwd.into();
        }
        if command.rsplit('/').next().is_some_and(|program| RUNNERS.contains(&program)) {
            declared["connect_timeout_seconds"] = DOWNLOAD_SECONDS.into();
        }
        Ok(declared)
    }

    fn address(&mut self) -> Result<Value, String> {
        let url = self.text(&URL_FIELDS)?.ok_or("it has no `command` and no `url`")?;
        if url.split('?').next().is_some_and(|path| path.trim_end_matches('/').ends_with("/sse")) {
            self.notes
                .push("its address ends in /sse; that transport is not supported, so try /mcp if it fails".into());
        }
        let mut declared = json!({"transport": "streamable_http", "url": self.translated(url.trim())?});
        if let Some(headers) = self.mapping(&["headers"])? {
            declared["headers"] = headers.into();
        }
        Ok(declared)
    }

    /// `text` with the editors' own variables in our terms.
    fn translated(&self, text: &str) -> Result<String, String> {
        let mut parts = text.split("${");
        let mut translated = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) = part.split_once('}').unwrap_or(("", ""));
            translated += &match (name, name.split_once(':')) {
                ("workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR", _) => format!("{}{rest}", self.workspace),
                ("userHome" | "env:HOME", _) => format!("${{HOME}}{rest}"),
                ("pathSeparator" | "/", _) => format!("/{rest}"),
                (_, Some(("input", input))) => format!("${{{}}}{rest}", variable_name(self.id, input)),
                (_, Some((kind @ ("command" | "config" | "workspaceFolder"), own))) if !own.starts_with('-') => {
                    return Err(format!("it uses ${{{kind}:…}}, which only the editor can fill in"));
                }
                _ => format!("${{{part}"),
            };
        }
        Ok(translated)
    }

    /// The first of the fields `names` that the entry has.
    fn take<T>(
        &mut self,
        names: &[&str],
        what: &str,
        read: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let found = names.iter().find_map(|name| Some((name, self.fields.shift_remove(*name)?)));
        found.map(|(name, value)| read(value).ok_or_else(|| format!("its `{name}` is not {what}"))).transpose()
    }

    fn text(&mut self, names: &[&str]) -> Result<Option<String>, String> {
        self.take(names, "text", |value| value.as_str().map(String::from))
    }

    fn flag(&mut self, name: &str) -> Result<Option<bool>, String> {
        self.take(&[name], "true or false", |value| scalar(&value)?.to_lowercase().parse().ok())
    }

    fn list(&mut self, names: &[&str]) -> Result<Option<Vec<String>>, String> {
        self.take(names, "a list of strings", |value| value.as_array()?.iter().map(scalar).collect())
    }

    /// `None` if it is empty. A `null` unsets a variable, and here none is set unless it is listed.
    fn mapping(&mut self, names: &[&str]) -> Result<Option<Fields>, String> {
        let pairs: Option<Vec<(String, String)>> = self.take(names, "an object of strings", |value| {
            let set = value.as_object()?.iter().filter(|(_, value)| !value.is_null());
            set.map(|(name, value)| Some((name.clone(), scalar(value)?))).collect()
        })?;
        let translated = pairs.into_iter().flatten().map(|(name, value)| Ok((name, self.translated(&value)?.into())));
        Ok(Some(translated.collect::<Result<Fields, String>>()?).filter(|fields| !fields.is_empty()))
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
