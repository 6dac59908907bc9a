//! Metrics, spans and the log as JSON.

use std::sync::{Mutex, mpsc};

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::rig::*;

/// Starts the gateway with a port for monitoring, and gives that port.
pub fn monitored(hook: &Hook) -> (Running, u16) {
    let (home, port) = (&hook.home, free_port());
    let mut gateway =
        home.spawn(&[&["gateway", "--health", &format!("127.0.0.1:{port}")][..], &home.turn_flags()].concat());
    gateway.wait_until("its ports", |_| listening(port) && listening(hook.port));
    (gateway, port)
}

/// Three steps, with a call that works and one that is denied. Only what was said holds the word `quince`.
pub fn script_a_turn(home: &Home) {
    home.write(home.workspace.join("quince.txt"), "A quince.");
    home.edit("agent.yaml", |core| core["approval"]["rules"] = json!([{"tool": "write_file", "policy": "deny"}]));
    home.model.call("read_file", json!({"path": "quince.txt"}));
    home.model.call("write_file", json!({"path": "quince.md", "content": "quince"})).say("It is a quince.");
}

fn scrape(port: u16) -> String {
    let answer = http(port, "GET /metrics", &[], "");
    assert_eq!(answer.status, 200);
    String::from_utf8(answer.body).unwrap()
}

/// Has the home export as JSON, which a test can read.
fn export_to(home: &mut Home, collector: &Server) {
    home.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
}

fn spans(collector: &Server) -> Vec<Value> {
    let of = |request: Request| request.json()["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().cloned();
    collector.take_requests().into_iter().filter_map(of).flatten().collect()
}

#[test]
fn metrics_count_what_turns_did_and_are_not_on_a_channels_port() {
    let hook = Hook::new(json!({}));
    script_a_turn(&hook.home);
    let (_gateway, port) = monitored(&hook);
    assert_holds(&scrape(port), &[r#"demiurge_turns_total{core="assistant",status="completed"} 0"#]);
    hook.ask("quince", "Read the quince.");
    hook.home.model.then(Step::custom(|_| Reply::new(401, "no")));
    hook.post(json!({"source": "quince", "text": "Again.", "wait": true}));
    let metrics = scrape(port);
    assert_holds(
        &metrics,
        &[
            r#"demiurge_turns_total{core="assistant",status="completed"} 1"#,
            r#"demiurge_turns_total{core="assistant",status="failed"} 1"#,
            r#"demiurge_turn_duration_seconds_count{core="assistant"} 2"#,
            r#"demiurge_tokens_total{provider="mock",model="m",type="input"} 30"#,
            r#"demiurge_tool_calls_total{tool="read_file",status="ok"} 1"#,
            r#"demiurge_denials_total{capability="tool.call"} 1"#,
            "demiurge_turns_running 0",
            "demiurge_inbox_messages ",
            "demiurge_instances 0",
        ],
    );
    assert!(!metrics.contains("quince"), "{metrics}");
    assert_eq!(http(hook.port, "GET /metrics", &[], "").status, 404);
}

#[test]
fn labels_stay_few_whatever_senders_and_models_make_up() {
    let hook = Hook::new(json!({}));
    let (_gateway, port) = monitored(&hook);
    let series_after = |numbers: std::ops::Range<u32>| {
        for number in numbers {
            hook.home.model.call(&format!("made_up_{number}"), json!({}));
            hook.ask(&format!("person{number}"), "hello");
        }
        scrape(port).lines().count()
    };
    assert_eq!(series_after(0..1), series_after(1..20));
}

#[test]
fn spans_hold_what_was_said_only_when_that_is_asked_for() {
    let (mut home, collector) = (Home::new(), Server::pong());
    export_to(&mut home, &collector);
    for is_asked in [false, true] {
        home.env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", is_asked.to_string());
        script_a_turn(&home);
        home.run("Read the quince.");
        let spans = spans(&collector);
        let named = |name: &str| spans.iter().find(|span| span["name"] == name).unwrap_or_else(|| panic!("{spans:?}"));
        let turn = named("invoke_agent assistant");
        for name in ["chat m", "execute_tool read_file", "denied tool.call", "slot agent/input/base_input"] {
            assert_eq!((&named(name)["parentSpanId"], &named(name)["traceId"]), (&turn["spanId"], &turn["traceId"]));
        }
        assert_eq!(json!(spans).to_string().contains("quince"), is_asked);
    }
}

#[test]
fn a_child_agents_turn_is_in_the_trace_of_its_parent() {
    let (mut home, collector) = (Home::new(), Server::pong());
    export_to(&mut home, &collector);
    home.probe("await ctx.agents.run('assistant', 'Count.')", &["agents.run:assistant"]).value();
    let turns: Vec<_> = spans(&collector).into_iter().filter(|span| span["name"] == "invoke_agent assistant").collect();
    let [child, parent] = &turns[..] else { panic!("{turns:?}") };
    assert_eq!((&child["traceId"], &child["parentSpanId"]), (&parent["traceId"], &parent["spanId"]));
}

#[test]
fn the_standard_variables_are_read_from_the_homes_env_too() {
    let (mut home, collector) = (Home::new(), Server::pong());
    let variables = format!(
        "\u{feff}OTEL_EXPORTER_OTLP_ENDPOINT={}/base/\r\nOTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20key, x-team=a\r\n\
         OTEL_SERVICE_NAME=helpdesk\r\n",
        collector.url
    );
    std::fs::write(home.path.join(".env"), variables).unwrap();
    home.run("hello");
    let sent = collector.take_requests().remove(0);
    assert_eq!((&*sent.path, sent.header("authorization")), ("/base/v1/traces", Some("Bearer key")));
    assert!(sent.text().contains("helpdesk") && home.cli(&["doctor"]).stdout.contains("spans go to"));
    for (name, off) in
        [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_TRACES_SAMPLER", "always_off")]
    {
        home.env(name, off).run("hello");
        assert_eq!(collector.count(), 0, "{name}");
        home.unset(name);
    }
}

#[test]
fn a_bad_variable_is_named_and_stops_only_the_spans() {
    let (mut home, collector) = (Home::new(), Server::pong());
    home.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_EXPORTER_OTLP_HEADERS", CANARY),
    ] {
        let turn = home.env(name, value).run("hello");
        assert!(turn.sent() == [("message", "ok")] && collector.count() == 0);
        assert!(turn.printed.contains(name) && !turn.printed.contains(CANARY), "{}", turn.printed);
        assert_holds(&home.refused(&["doctor"]), &[name]);
        home.unset(name);
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_no_turn_and_the_loss_is_logged() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let collector = Server::new(move |_| {
        _ = released.lock().unwrap().recv();
        Reply::ok("")
    });
    let mut hook = Hook::new(json!({}));
    export_to(&mut hook.home, &collector);
    hook.home.env("OTEL_BSP_MAX_QUEUE_SIZE", "4").env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let mut gateway = hook.start();
    (0..5).for_each(|_| assert_eq!(hook.ask("ann", "hello"), "ok"));
    gateway.wait_for_text("spans are dropped");
    let ended = gateway.terminate();
    assert!(ended.code == 0 && ended.stderr.contains("the last spans are lost"), "{ended}");
    drop(release);
}

#[test]
fn every_line_of_a_json_log_is_json() {
    let mut hook = Hook::new(json!({}));
    hook.home.env("DEMIURGE_LOG_FORMAT", "json");
    hook.home.slot("input", "loud", "def process(ctx):\n    print('one\\n{\"level\": \"ERROR\"}\\x1b[2J')\n");
    let gateway = hook.start();
    hook.ask("ann", "hello");
    let log = gateway.terminate().stderr + &hook.home.cli(&["trace", "no-such-turn"]).stderr;
    let entry = |line: &str| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"));
    let entries: Vec<Value> = log.lines().map(entry).collect();
    assert!(entries.iter().all(|entry| entry["timestamp"].is_string() && entry["message"].is_string()), "{log}");
    assert!(entries.iter().any(|entry| entry["target"] == "guest") && !log.contains('\u{1b}'), "{log}");
    assert_eq!(entries.iter().filter(|entry| entry["level"] == "ERROR").count(), 1, "{log}");
}
