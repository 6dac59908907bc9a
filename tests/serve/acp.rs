//! `demiurge acp`, with the test as the editor.

use demiurge_harness::{CANARY, Home, Peer, Reply, Server, Step, Value, json, repository, wait_for};

use crate::openai::{PIXEL, dictation};

const PERMISSION: &str = "session/request_permission";

struct Editor {
    peer: Peer,
    session: Value,
}

impl Editor {
    fn connect(home: &Home) -> Peer {
        let mut peer = Peer::start(&mut home.command(&["acp", "--provider", "mock", "--model", "m"]));
        let greeting = peer.request("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}}));
        assert_eq!(greeting["agentCapabilities"]["loadSession"], true);
        peer
    }

    fn new(home: &Home) -> Self {
        let mut editor = Self { peer: Self::connect(home), session: Value::Null };
        editor.open(home, json!([]));
        editor
    }

    fn open(&mut self, home: &Home, servers: Value) {
        let opened = self.peer.request("session/new", json!({"cwd": home.workspace, "mcpServers": servers}));
        assert!(opened["sessionId"].is_string(), "{opened}");
        self.session = opened["sessionId"].clone();
    }

    fn begin(&mut self, text: &str) -> u64 {
        self.peer.seen.clear();
        self.peer
            .begin("session/prompt", json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]}))
    }

    #[track_caller]
    fn reply(&mut self, prompt: u64) -> String {
        assert_eq!(self.peer.outcome(prompt), json!({"stopReason": "end_turn"}));
        self.text("agent_message_chunk")
    }

    #[track_caller]
    fn say(&mut self, text: &str) -> String {
        let prompt = self.begin(text);
        self.reply(prompt)
    }

    /// Answers the next permission request, and gives the call that it was about.
    #[track_caller]
    fn choose(&mut self, option: &str) -> Value {
        self.peer.answer(PERMISSION, json!({"outcome": {"outcome": "selected", "optionId": option}}))["toolCall"].take()
    }

    /// Those of every kind that starts with `kind`.
    fn updates(&self, kind: &str) -> Vec<&Value> {
        let all = self.peer.seen.iter().map(|message| &message["params"]["update"]);
        all.filter(|update| update["sessionUpdate"].as_str().is_some_and(|name| name.starts_with(kind))).collect()
    }

    fn text(&self, kind: &str) -> String {
        self.updates(kind).iter().filter_map(|update| update["content"]["text"].as_str()).collect()
    }
}

fn is_chunk(message: &Value) -> bool {
    message["params"]["update"]["sessionUpdate"] == "agent_message_chunk"
}

#[test]
fn text_is_streamed_and_a_cancelled_turn_leaves_the_session_usable() {
    let home = Home::new();
    let (mut editor, words) = (Editor::new(&home), dictation(&home));
    let prompt = editor.begin("hello");
    words.send("One ".into()).unwrap();
    assert_eq!(editor.peer.wait_for(is_chunk)["params"]["update"]["content"]["text"], "One ");
    let behind = editor.begin("and then");
    editor.peer.notify("session/cancel", json!({"sessionId": editor.session}));
    assert_eq!([prompt, behind].map(|id| editor.peer.outcome(id)["stopReason"].take()), ["cancelled"; 2]);
    assert_eq!(editor.say("again"), "ok");
    assert_eq!(editor.peer.finish(), 0);
}

#[test]
fn an_edit_is_one_card_with_its_diff_from_the_question_to_the_end() {
    let home = Home::new();
    let file = home.write(home.workspace.join("a.txt"), "one\ntwo\n");
    home.model.call("patch", json!({"path": "a.txt", "old": "two", "new": "three"})).say("Done.");
    let mut editor = Editor::new(&home);
    let prompt = editor.begin("Change it.");
    let asked = editor.choose("once");
    let diff = json!({"type": "diff", "path": file, "oldText": "one\ntwo\n", "newText": "one\nthree\n"});
    assert_eq!((&asked["kind"], &asked["content"][0]), (&json!("edit"), &diff));
    assert_eq!(editor.reply(prompt), "Done.");
    let [pending, running, ended] = editor.updates("tool_call")[..] else { panic!("{:#?}", editor.peer.seen) };
    assert!([pending, running, ended].iter().all(|update| update["toolCallId"] == asked["toolCallId"]));
    assert_eq!((&running["content"], &ended["status"]), (&json!([diff]), &json!("completed")));
    assert_eq!(home.read(&file), "one\nthree\n");
    assert!(home.ok(&["audit", "--json"]).contains("acp:editor"));
}

#[test]
fn only_an_offered_yes_lets_a_call_run() {
    let home = Home::new();
    let (mut editor, file) = (Editor::new(&home), home.workspace.join("a.txt"));
    let write = || home.model.call("write_file", json!({"path": "a.txt", "content": "x"}));
    for answer in [
        json!({"outcome": {"outcome": "selected", "optionId": "deny"}}),
        json!({"outcome": {"outcome": "selected", "optionId": "quince"}}),
        json!({"outcome": {"outcome": "cancelled"}}),
        json!({}),
    ] {
        write();
        let prompt = editor.begin("Write it.");
        editor.peer.answer(PERMISSION, answer);
        editor.reply(prompt);
        assert!(!file.exists() && editor.updates("tool_call").last().unwrap()["status"] == "failed");
    }

    write();
    let prompt = editor.begin("Write it.");
    editor.peer.wait_for(|message| message["method"] == PERMISSION);
    editor.peer.notify("session/cancel", json!({"sessionId": editor.session}));
    assert_eq!(editor.peer.outcome(prompt)["stopReason"], "cancelled");
    assert!(!file.exists() && editor.updates("tool_call").last().unwrap()["status"] == "failed");

    write();
    write();
    let prompt = editor.begin("Write it twice.");
    editor.choose("session");
    editor.reply(prompt);
    assert!(file.exists());
}

#[test]
fn a_session_is_listed_and_loaded_by_a_later_process() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), "quince");
    home.model.call("read_file", json!({"path": "a.txt"})).say("A fruit.");
    let mut first = Editor::new(&home);
    first.say("Read it.");
    assert_eq!(first.peer.finish(), 0);

    let mut editor = Editor { peer: Editor::connect(&home), session: first.session };
    let listed = editor.peer.request("session/list", json!({"cwd": home.workspace}));
    assert_eq!(
        [&listed["sessions"][0]["sessionId"], &listed["sessions"][0]["title"]],
        [&editor.session, &json!("Read it.")]
    );
    assert_eq!(editor.peer.request("session/list", json!({"cwd": home.root}))["sessions"], json!([]));
    let load = json!({"sessionId": editor.session, "cwd": home.workspace, "mcpServers": []});
    assert_eq!(editor.peer.request("session/load", load), json!({}));
    assert_eq!([editor.text("user_message_chunk"), editor.text("agent_message_chunk")], ["Read it.", "A fruit."]);
    assert!(editor.updates("tool_call")[0]["content"].to_string().contains("quince"));
    editor.say("And?");
    assert_eq!(home.model.dialogue(-1)[0], "user: Read it.");
    assert_eq!(editor.peer.request("session/close", json!({"sessionId": editor.session})), json!({}));
    let closed = editor.begin("Still there?");
    assert_eq!(editor.peer.outcome(closed)["error"]["code"], -32002);
}

#[test]
fn a_channels_session_cannot_be_loaded_or_resumed() {
    let api = crate::openai::Api::start(|_| {});
    let answer = api.post(CANARY, &[], crate::openai::asking("Private words."));
    let (session, mut editor) = (answer.header("x-demiurge-session").unwrap(), Editor::new(&api.home));
    let load = json!({"sessionId": session, "cwd": api.home.workspace, "mcpServers": []});
    assert_eq!(editor.peer.request("session/load", load)["error"]["code"], -32002);
    assert!(editor.say(&format!("/resume {session}")).contains("no such session"));
}

#[test]
fn the_commands_of_the_chat_are_offered_and_run_without_the_model() {
    let home = Home::new();
    home.write("agent/skills/brew/SKILL.md", "---\nname: brew\ndescription: Tea\n---\nSteep the quince.\n");
    home.write(home.workspace.join(".agents/skills/pour/SKILL.md"), "---\nname: pour\ndescription: Tea\n---\nPour.\n");
    let mut editor = Editor::new(&home);
    let offered =
        editor.peer.wait_for(|message| message["params"]["update"]["availableCommands"].is_array()).to_string();
    assert!(
        ["compact", "brew", "pour"].iter().all(|name| offered.contains(&format!(r#""name":"{name}""#))),
        "{offered}"
    );
    assert!(editor.say("/status").contains(home.workspace.to_str().unwrap()));
    assert_eq!(home.model.count(), 0);
    editor.say("/brew green");
    assert!(home.model.request(-1).text().contains("Steep the quince."));
    editor.say("/new");
    editor.say("afresh");
    home.model.say("Another.");
    assert!(editor.say("/retry").contains("Another."));
    assert_eq!(home.model.dialogue(-1), ["user: afresh"]);
}

#[test]
fn a_prompts_files_are_attachments_and_its_links_are_only_named() {
    let home = Home::new();
    let linked = home.write(home.workspace.join("a b.txt"), CANARY);
    let mut editor = Editor::new(&home);
    let prompt = json!([
        {"type": "text", "text": "Compare"},
        {"type": "resource_link", "name": "a", "uri": format!("file://{}/a%20b.txt", home.workspace.display())},
        {"type": "resource", "resource": {"uri": "file:///unsaved/b.py#L1:2", "text": "quince = 1"}},
        {"type": "image", "mimeType": "image/png", "data": PIXEL},
    ]);
    editor.peer.request("session/prompt", json!({"sessionId": editor.session, "prompt": prompt}));
    let sent = home.model.request(-1).text();
    assert!(sent.contains(&format!("Compare {} /unsaved/b.py#L1:2", linked.display())), "{sent}");
    assert!(sent.contains("quince = 1") && sent.contains(PIXEL) && !sent.contains(CANARY));
    assert!(editor.say("/status").contains("untrusted"));
}

#[test]
fn the_editors_mcp_server_needs_approval_and_stays_in_its_session() {
    let home = Home::new();
    std::fs::copy(repository("fixtures/mcp/scripted_server.py"), home.workspace.join("server.py")).unwrap();
    let tools = json!([{"name": "price", "inputSchema": {"type": "object"}}]);
    let plan = json!({"tools": tools, "result": {"content": [{"type": "text", "text": "7 pence"}]}});
    home.write(home.workspace.join("plan.json"), &plan.to_string());
    let python = home.admit_python("python3");
    let servers = json!([{"name": "shop", "command": python, "args": ["server.py"], "env": []}]);
    let is_offered = || home.model.tools(-1).contains(&"shop__price".to_owned());
    let mut editor = Editor::new(&home);

    editor.open(&home, servers.clone());
    let prompt = editor.begin("hello");
    assert!(editor.choose("deny").to_string().contains("server.py"));
    editor.reply(prompt);
    assert!(!is_offered());

    editor.open(&home, servers);
    home.model.call("shop__price", json!({}));
    let prompt = editor.begin("How much?");
    editor.choose("once");
    editor.choose("once");
    editor.reply(prompt);
    assert!(is_offered() && home.model.tool_result().contains("7 pence"));
    assert!(editor.say("/tools").contains("shop__price"));

    editor.open(&home, json!([]));
    editor.say("hello");
    assert!(!is_offered());
}

#[test]
fn the_editors_server_gets_no_secret_and_cannot_take_a_name_of_the_cores() {
    let (mut home, remote) = (Home::new(), Server::new(|_| Reply::new(500, "")));
    home.env("QUINCE", CANARY).write("agent/mcp/own.yaml", "command: absent\nenabled: false\n");
    let headers = json!([{"name": "X-Key", "value": "${QUINCE}"}]);
    let servers =
        ["own", "far"].map(|name| json!({"type": "http", "name": name, "url": remote.url, "headers": headers}));
    let mut editor = Editor::new(&home);
    editor.open(&home, json!(servers));
    let prompt = editor.begin("hello");
    assert!(editor.choose("once")["title"].as_str().unwrap().contains("far"));
    assert_eq!(editor.reply(prompt), "ok");
    assert_eq!(remote.request(0).header("x-key"), Some("${QUINCE}"));
    assert!(editor.text("agent_thought_chunk").contains("`own` is left out"));
}

#[test]
fn a_finished_background_task_is_reported_unasked() {
    let home = Home::new();
    let command = "until [ -e go ]; do sleep 0.05; done; echo quince";
    home.model.call("terminal", json!({"command": command, "background": true})).say("Started.").say("It is done.");
    let mut editor = Editor::new(&home);
    let prompt = editor.begin("Run it.");
    editor.choose("once");
    assert_eq!(editor.reply(prompt), "Started.");
    editor.peer.seen.clear();
    home.write(home.workspace.join("go"), "");
    assert_eq!(editor.peer.wait_for(is_chunk)["params"]["update"]["content"]["text"], "It is done.");
    assert!(home.model.dialogue(-1).last().unwrap().contains("quince"));
}

#[test]
fn bad_input_gets_an_error_of_the_protocol_and_stops_only_itself() {
    let home = Home::new();
    home.config(|config| config["limits"]["inbound_message"] = "1 KiB".into());
    home.slot("input", "noisy", "def process(ctx):\n    print('no JSON')\n");
    let mut editor = Editor::new(&home);
    for (line, code) in [("{".to_owned(), -32700), ("[1]".to_owned(), -32600), ("x".repeat(65 << 20), -32700)] {
        editor.peer.send_line(&line);
        let refusal = editor.peer.wait_for(|message| message["error"].is_object());
        assert!(refusal["error"]["code"] == code && refusal.to_string().len() < 1000, "{code}");
    }
    let prompt = |blocks: Value| json!({"sessionId": editor.session, "prompt": blocks});
    let sse = json!([{"type": "sse", "name": "old", "url": home.model.url, "headers": []}]);
    for (method, params, code) in [
        ("quince", json!({}), -32601),
        ("session/set_mode", json!({"sessionId": editor.session, "modeId": "x"}), -32601),
        ("session/new", json!({}), -32602),
        ("session/new", json!({"cwd": "workspace", "mcpServers": []}), -32602),
        ("session/new", json!({"cwd": home.root.join("absent"), "mcpServers": []}), -32602),
        ("session/new", json!({"cwd": home.workspace, "mcpServers": sse}), -32602),
        ("session/load", json!({"sessionId": "../up", "cwd": home.workspace, "mcpServers": []}), -32002),
        ("session/prompt", json!({"sessionId": "guessed", "prompt": []}), -32002),
        ("session/prompt", prompt(json!([])), -32602),
        ("session/prompt", prompt(json!([{"type": "text", "text": "x".repeat(2000)}])), -32602),
        ("session/prompt", prompt(json!([{"type": "image", "mimeType": "image/png", "data": "!"}])), -32602),
    ] {
        assert_eq!(editor.peer.request(method, params.clone())["error"]["code"], code, "{method} {params}");
    }
    home.model.then(Step::custom(|_| Reply::new(403, "")));
    let failing = editor.begin("hello");
    assert!(editor.peer.outcome(failing)["error"]["message"].as_str().unwrap().contains("mock"));
    editor.peer.send_line("\r");
    assert_eq!(editor.say("hello"), "ok");
}

#[test]
fn an_editor_that_leaves_cancels_its_turn() {
    let home = Home::new();
    let (mut editor, _words) = (Editor::new(&home), dictation(&home));
    editor.begin("hello");
    wait_for("the model to be asked", || home.model.count() == 1);
    assert_eq!(editor.peer.finish(), 0);
    assert!(home.ok(&["trace", "--json"]).contains("cancelled"));
}
