//! Metrics in a real Prometheus, and spans in OpenTelemetry's own types. `.ci/real-telemetry` installs both into the
//! folder that `DEMIURGE_TEST_TELEMETRY` names.

use std::path::{Path, PathBuf};

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::rig::*;
use crate::telemetry::{monitored, script_a_turn};

fn installed(program: &str) -> PathBuf {
    let folder = std::env::var_os("DEMIURGE_TEST_TELEMETRY").expect("run this through .ci/real-telemetry");
    Path::new(&folder).join("bin").join(program)
}

#[test]
#[ignore = "needs .ci/real-telemetry"]
fn prometheus_scrapes_the_metrics() {
    let (hook, web) = (Hook::new(json!({})), free_port());
    script_a_turn(&hook.home);
    let (_gateway, port) = monitored(&hook);
    hook.ask("ann", "Read the quince.");
    let job = json!({"job_name": "demiurge", "scrape_interval": "1s", "static_configs": [{"targets": [format!("127.0.0.1:{port}")]}]});
    hook.home.write(hook.home.root.join("prometheus.yml"), &json!({"scrape_configs": [job]}).to_string());
    let mut prometheus = Running::start(hook.home.program(installed("prometheus")).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        &format!("--web.listen-address=127.0.0.1:{web}"),
    ]));
    prometheus.wait_for_text("ready to receive web requests");
    let value = |query: &str| {
        let query: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        http(web, &format!("GET /api/v1/query?query={query}"), &[], "").json()["data"]["result"][0]["value"][1].clone()
    };
    prometheus.wait_until("a scrape", |_| !value("up").is_null());
    for (query, expected) in [
        ("up", "1"),
        ("demiurge_turns_total{status='completed'}", "1"),
        ("sum(demiurge_tokens_total)", "45"),
        ("sum(demiurge_denials_total)", "1"),
        ("histogram_quantile(0.5, demiurge_turn_duration_seconds_bucket) > bool 0", "1"),
        ("demiurge_outbox_messages", "0"),
        ("demiurge_instances_limit > bool 0", "1"),
    ] {
        assert_eq!(value(query), expected, "{query}");
    }
}

#[test]
#[ignore = "needs .ci/real-telemetry"]
fn opentelemetrys_own_types_decode_the_spans() {
    let (mut home, collector) = (Home::new(), Server::pong());
    home.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    for compression in ["none", "gzip"] {
        script_a_turn(&home);
        home.env("OTEL_EXPORTER_OTLP_COMPRESSION", compression).run("Read the quince.");
        let mut spans = Vec::new();
        for request in collector.take_requests() {
            assert_eq!(request.header("content-type"), Some("application/x-protobuf"));
            let mut python = home.program(installed("python"));
            python.arg(repository("fixtures/telemetry/decode_spans.py")).args(request.header("content-encoding"));
            let mut decoder = Running::start(&mut python);
            decoder.send(&request.body);
            spans.extend(decoder.finish().json().as_array().unwrap().clone());
        }
        let named = |name: &str| -> &Value { spans.iter().find(|span| span["name"] == name).unwrap() };
        let (turn, step) = (named("invoke_agent assistant"), named("chat m"));
        assert_eq!((&turn["service.name"], &turn["gen_ai.usage.input_tokens"]), (&json!("demiurge"), &json!(30)));
        assert_eq!((&step["parent"], &step["kind"]), (&turn["id"], &json!("SPAN_KIND_CLIENT")));
        assert_eq!((&step["gen_ai.request.model"], &step["gen_ai.usage.output_tokens"]), (&json!("m"), &json!(5)));
        assert_eq!(named("execute_tool write_file")["error.type"], "tool_error");
        assert!(!json!(spans).to_string().contains("quince"));
    }
}
