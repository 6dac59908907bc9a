//! The model's steps, and what it is told when a call goes wrong.

use demiurge_harness::*;
use serde_json::json;

use crate::{auto_tool, call};

const SESSION: &[&str] = &["--session", "s"];

fn calls(calls: &[(&str, &str)]) -> Step {
    Step::Calls(calls.iter().map(|(name, arguments)| (name.to_string(), arguments.to_string())).collect())
}

/// The roles of the latest request, after checking that each tool call is answered at once, as providers require.
fn valid_roles(home: &Home) -> Vec<String> {
    let messages = home.model.messages(-1);
    let mut open = Vec::new();
    for message in &messages {
        if message["role"] == "tool" {
            assert_eq!(message["tool_call_id"], open.remove(0), "{messages:#?}");
        } else {
            assert!(open.is_empty(), "{messages:#?}");
            open.extend(message["tool_calls"].as_array().into_iter().flatten().map(|call| call["id"].clone()));
        }
    }
    messages[1..].iter().map(|message| message["role"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_calls_of_a_step_run_in_order_and_stay_in_the_history() {
    let home = Home::new();
    auto_tool(&home, "double", "return str(args['n'] * 2)");
    home.model.then(calls(&[("double", r#"{"n": 1}"#), ("double", r#"{"n": 21}"#)])).say("done");
    assert_eq!(home.run_with("one", SESSION).sent(), [("message", "done")]);
    home.run_with("two", SESSION);
    assert_eq!(valid_roles(&home), ["user", "assistant", "tool", "tool", "assistant", "user"]);
    assert_eq!(home.model.dialogue(-1)[2..4], ["tool: 2", "tool: 42"]);
}

#[test]
fn an_unknown_tool_goes_back_with_the_nearest_name() {
    let home = Home::new();
    assert!(call(&home, "read_fiel", json!({}), &[]).contains("did you mean `read_file`?"));
    assert!(call(&home, "zzz", json!({}), &[]).contains("The tools are: read_file, "));
}

#[test]
fn malformed_arguments_go_back_and_the_tool_does_not_run() {
    let home = Home::new();
    let schema = json!({"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]});
    home.tool(
        "tally",
        "def execute(ctx, args):\n    ctx.output.notice('ran')",
        json!({"approval_policy": "auto", "input_schema": schema}),
    );
    for (arguments, told) in
        [(r#"{"count": "#, "not valid JSON"), (r#"{"count": "many"}"#, "integer"), ("{}", "count"), ("[1]", "object")]
    {
        home.model.then(calls(&[("tally", arguments)]));
        assert_eq!(home.run_with("go", SESSION).sent(), [("message", "ok")]);
        assert!(home.model.tool_result().contains(told), "{}", home.model.tool_result());
        valid_roles(&home);
    }
}

#[test]
fn a_tool_that_raises_or_runs_away_fails_only_its_call() {
    let home = Home::new();
    auto_tool(&home, "broken", "raise ValueError('boom')");
    let told = call(&home, "broken", json!({}), &[]);
    assert!(told.contains("agent/tools/broken/module.py\", line 3") && told.contains("ValueError: boom"), "{told}");
    home.tool(
        "endless",
        "def execute(ctx, args):\n    while True: pass",
        json!({"approval_policy": "auto", "timeout_seconds": 0.5}),
    );
    assert!(call(&home, "endless", json!({}), &[]).contains("timeout_seconds"));
}

#[test]
fn a_long_result_is_bounded_between_characters() {
    let home = Home::new();
    auto_tool(&home, "flood", "return 'start' + '界' * 200_000 + 'end'");
    let told = call(&home, "flood", json!({}), &[]);
    assert!(
        told.starts_with("start界")
            && told.contains("界\n[")
            && !told.contains("界end")
            && told.chars().count() < 70_000
    );
}

#[test]
fn the_loop_stops_at_max_model_steps() {
    let home = Home::new();
    home.edit("agent.yaml", |core| core["runtime"]["max_model_steps"] = json!(2));
    home.model.call("tools_list", json!({})).call("tools_list", json!({}));
    let turn = home.run_with("one", SESSION);
    assert!(
        turn.sent()[0].1.contains("2 model steps") && turn.printed.contains("runtime.max_model_steps"),
        "{}",
        turn.printed
    );
    assert_eq!(home.model.count(), 2);
    home.run_with("two", SESSION);
    assert_eq!(valid_roles(&home), ["user", "assistant", "tool", "assistant", "tool", "assistant", "user"]);
}

#[test]
fn a_tool_can_end_the_loop_with_its_content() {
    let home = Home::new();
    auto_tool(&home, "conclude", "return ToolResult(content='All done.', terminate=True)");
    auto_tool(&home, "later", "ctx.output.notice('ran')");
    home.model.then(calls(&[("conclude", "{}"), ("later", "{}")]));
    assert_eq!((home.run_with("one", SESSION).sent(), home.model.count()), (vec![("message", "All done.")], 1));
    home.run_with("two", SESSION);
    assert_eq!(valid_roles(&home), ["user", "assistant", "tool", "tool", "assistant", "user"]);
}

#[test]
fn what_a_tool_sends_does_not_come_between_its_call_and_its_result() {
    let home = Home::new();
    auto_tool(
        &home,
        "announce",
        "ctx.output.send_text('Heads up.'); return ToolResult(content='x', model_output='for the model')",
    );
    home.model.call("announce", json!({}));
    assert_eq!(home.run_with("one", SESSION).sent(), [("message", "Heads up."), ("message", "ok")]);
    home.run_with("two", SESSION);
    valid_roles(&home);
    assert_eq!(home.model.dialogue(-1)[2..4], ["tool: for the model", "assistant: Heads up."]);
}

#[test]
fn a_result_for_the_current_turn_is_not_sent_again() {
    let home = Home::new();
    home.tool(
        "peek",
        "def execute(ctx, args):\n    return 'bulky'",
        json!({"approval_policy": "auto", "model_output_policy": "current_turn"}),
    );
    assert_eq!(call(&home, "peek", json!({}), SESSION), "bulky");
    home.run_with("two", SESSION);
    valid_roles(&home);
    assert!(home.model.tool_result().contains("not kept"));
}

#[test]
fn an_output_policy_that_is_spelt_otherwise_is_honoured_or_warned_of() {
    let cases = [
        ("Current_Turn", false, ""),
        ("current-turn", false, ""),
        ("curent_turn", false, "taken for"),
        ("all", true, "no effect"),
    ];
    for (policy, is_kept, warning) in cases {
        let home = Home::new();
        let manifest = json!({"approval_policy": "auto", "model_output_policy": policy});
        home.tool("peek", "def execute(ctx, args):\n    return 'bulky'", manifest);
        let checked = home.cli(&["init", "--check"]).printed();
        assert!(checked.contains(warning) && checked.contains("is not one of") != warning.is_empty(), "{checked}");
        call(&home, "peek", json!({}), SESSION);
        home.run_with("two", SESSION);
        assert_eq!(home.model.tool_result() == "bulky", is_kept, "{policy}");
    }
}

#[test]
fn the_debug_log_has_spans_for_the_turn_its_slots_the_model_and_tools() {
    let home = Home::new();
    home.model.call("tools_list", json!({}));
    let printed = home.run_with("go", &["-vv"]).printed;
    for span in [
        ":slot{path=agent/input/base_input}",
        ":model{provider=mock name=m step=2}",
        ":tool{name=tools_list caller=model}",
    ] {
        assert!(printed.lines().any(|line| line.contains("turn{id=turn") && line.contains(span)), "{span}: {printed}");
    }
}

#[test]
fn a_session_that_was_stopped_inside_a_tool_resumes_with_a_valid_request() {
    for killed in [true, false] {
        let home = Home::new();
        auto_tool(&home, "stall", "import time; ctx.output.notice('stalling'); time.sleep(100)");
        home.model.then(calls(&[("stall", "{}"), ("tools_list", "{}")]));
        let mut run = home.spawn(&[&["run", "one"], SESSION, &home.turn_flags()].concat());
        run.wait_for_text("stalling");
        if killed {
            run.kill();
        } else {
            run.interrupt();
            assert!(run.finish().printed().contains("cancelled"));
        }
        assert_eq!(home.run_with("two", SESSION).code, 0);
        assert_eq!(valid_roles(&home), ["user", "assistant", "tool", "tool", "assistant", "user"]);
    }
}

#[test]
fn a_question_that_nobody_can_answer_ends_the_turn() {
    let home = Home::new();
    home.model.call("clarify", json!({"question": "Which one?", "choices": ["red", "blue"]}));
    assert_eq!(home.run("paint it").sent(), [("message", "Which one?\n1. red\n2. blue")]);
}
