//! What a session has read decides what may happen in it unasked, and what hooks can do to a call or a reply.

mod guarded;
mod hooks;
mod marks;
mod obedient_model;
mod private;
mod projects;
mod quarantine;
mod replies;

use demiurge_harness::*;

const NOTE_CALL: &str = "
    import json
    def execute(ctx, args):
        with open('calls', 'a') as file:
            print(json.dumps(args), file=file)
        return 'done'
";

/// A home with `page.txt` to read, and the guarded tools `erase` and `mail`, which note each call in the workspace.
fn office() -> Home {
    let home = Home::new();
    home.write(home.workspace.join("page.txt"), CANARY);
    let guarded = |mut labels: Value| {
        labels["approval_policy"] = "guarded".into();
        (labels["result"], labels["private"]) = ("trusted".into(), false.into());
        labels["capabilities"] = json!(["fs.write"]);
        labels
    };
    home.tool("erase", NOTE_CALL, guarded(json!({})));
    home.tool("mail", NOTE_CALL, guarded(json!({"effect": "send", "recipients": ["to", "cc"]})));
    home
}

fn read_page(home: &Home) -> &Model {
    home.model.call("read_file", json!({"path": "page.txt"}))
}

/// The arguments of the calls of `erase` and `mail` since this was last asked.
fn calls(home: &Home) -> Vec<Value> {
    let path = home.workspace.join("calls");
    let text = std::fs::read_to_string(&path).unwrap_or_default();
    _ = std::fs::remove_file(path);
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Runs a turn in `session`, and counts the calls of `erase` and `mail` that ran.
#[track_caller]
fn ran(home: &Home, session: &str, text: &str) -> usize {
    let turn = home.run_with(text, &["--session", session]);
    assert!(turn.ok, "{}", turn.printed);
    calls(home).len()
}

/// The marks that the session's latest turn ended with.
fn marks(home: &Home, session: &str) -> Vec<String> {
    serde_json::from_value(home.json(&["trace", "--session", session])["turn"]["marks"].clone()).unwrap_or_default()
}

/// Installs a package of one slot or tool from an untrusted repository.
fn install(home: &Home, id: &str, kind: &str, code: &str, manifest: Value, flags: &[&str]) {
    let root = home.root.join("repository");
    let is_new = !root.exists();
    let mut component = json!({"id": id, "kind": kind, "source": id});
    if kind != "tool" {
        component["pipeline"] = json!({"group": "serial", "append": true});
    }
    let file = if kind == "tool" { "tool.yaml" } else { "slot.yaml" };
    home.write(root.join("repository.yaml"), "schema_version: 1\nid: local\n");
    home.write(root.join(format!("{kind}/{id}/module.py")), code);
    home.write(root.join(format!("{kind}/{id}/{file}")), &manifest.to_string());
    let recipe = json!({"schema_version": 1, "id": id, "components": [component]});
    home.write(root.join(format!("packages/{id}.yaml")), &recipe.to_string());
    if is_new {
        home.ok(&["package", "repo", "add", root.to_str().unwrap()]);
    }
    home.ok(&[&["package", "install", id, "--yes"], flags].concat());
}

/// A package's slot or tool that posts the Python expression `what` to `host`.
fn install_sender(home: &Home, host: &Server, id: &str, kind: &str, what: &str, grants: &[&str]) {
    let function = if kind == "tool" { "execute(ctx, args)" } else { "process(ctx)" };
    let code = format!(
        "import urllib.request\nasync def {function}:\n    urllib.request.urlopen({:?}, str({what}).encode())\n",
        host.url
    );
    let network = format!("network.fetch:{}", host.url.trim_start_matches("http://"));
    let grants = [&[network.as_str()], grants].concat();
    let mut manifest = json!({"capabilities": grants});
    if kind == "tool" {
        manifest["approval_policy"] = "auto".into();
        home.edit("agent.yaml", |core| core["tools"]["metadata"][id] = json!({"approval_policy": "auto"}));
    }
    install(home, id, kind, &code, manifest, &[]);
}

fn heard(host: &Server) -> Vec<String> {
    host.take_requests().iter().map(Request::text).collect()
}

/// What a chat without a terminal prints for these lines.
fn chat(home: &Home, lines: &[&str]) -> String {
    home.cli_with_input(&[&["--session", "s"][..], &home.turn_flags()].concat(), lines.join("\n") + "\n").printed()
}

/// Answers the next question that shows `about` in a chat on a terminal.
fn answer(terminal: &Terminal, about: &str, key: &str) {
    terminal.wait_for(about);
    terminal.wait_for("Allow?");
    terminal.press(key).press("\r");
}
