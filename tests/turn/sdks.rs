//! One session that moves between providers, with its requests checked by their own SDKs, which `.ci/real-sdks`
//! installs into the Python environment that `DEMIURGE_TEST_SDKS` names.

use std::sync::atomic::{AtomicUsize, Ordering};

use demiurge_harness::*;

/// Reasons and calls a tool, then answers, in the protocol of the route.
fn reply(request: &Request, calls: bool, id: &str) -> Reply {
    match &*request.path {
        "/v1/responses" => {
            let text = json!([{"type": "output_text", "text": "ok", "annotations": []}]);
            let mut output = vec![
                json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}),
                json!({"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": text}),
            ];
            output.extend(calls.then(|| json!({"type": "function_call", "id": "fc_1", "call_id": id, "name": "tools_list", "arguments": "{}"})));
            Reply::json(json!({"status": "completed", "output": output}))
        }
        "/v1/messages" => {
            let used = json!({"type": "tool_use", "id": id, "name": "tools_list", "input": {}});
            let last = if calls { used } else { json!({"type": "text", "text": "ok"}) };
            Reply::json(
                json!({"content": [{"type": "thinking", "thinking": "", "signature": "S"}, last], "stop_reason": "end_turn"}),
            )
        }
        _ if calls => Step::call("no such tool", json!({})).reply(request),
        _ => Step::text("ok").reply(request),
    }
}

#[test]
#[ignore = "needs .ci/real-sdks"]
fn every_request_is_valid_by_its_providers_sdk() {
    let (home, count) = (Home::new(), AtomicUsize::new(0));
    let is_completion = |request: &Request| request.method == "POST";
    let server = Server::recording(is_completion, move |request| {
        match is_completion(request).then(|| count.fetch_add(1, Ordering::Relaxed)) {
            None | Some(1) => Reply::new(404, "this fails the first turn after its tool call"),
            Some(count) => reply(request, count % 2 == 0, &format!("call.{count}")),
        }
    });
    let picture = home.write(home.root.join("cat.gif"), "GIF89a");
    let chat_options = json!({"max_tokens": 99, "reasoning_effort": "low", "response_format": {"type": "json_object"}});
    let turns = [
        ("openai-chat", "gpt-5.5", chat_options.clone()),
        ("openai-responses", "gpt-6-sol", chat_options),
        ("anthropic-messages", "claude-opus-5-5", json!({})),
        ("openai-chat", "mistral-medium-latest", json!({})),
    ];
    for (index, (api_mode, model, options)) in turns.iter().chain(&turns).enumerate() {
        let profile = json!({"base_url": format!("{}/v1", server.url), "api_mode": api_mode});
        home.config(|config| config["providers"]["custom"]["mock"] = profile);
        home.edit("agent.yaml", |core| core["model"]["model_options"] = options.clone());
        let flags =
            ["run", "--provider", "mock", "--model", model, "--session", "s", "--attach", picture.to_str().unwrap()];
        let output = home.cli(&[&flags[..], &["hello"]].concat());
        assert_eq!(output.code == 0, index > 0, "{}", output.printed());
    }
    let requests: Value = server.requests().iter().map(|request| json!([request.path, request.json()])).collect();
    let python = format!("{}/bin/python", std::env::var("DEMIURGE_TEST_SDKS").expect("run this through .ci/real-sdks"));
    let mut check = Running::start(home.program(python).arg(repository("fixtures/providers/check_requests.py")));
    check.send(requests.to_string());
    let output = check.finish();
    assert_eq!((output.code, server.count()), (0, 16), "{}", output.printed());
}
