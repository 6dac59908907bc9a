//! Slots that rewrite the reply, answer in the model's place, or choose the model.

use demiurge_harness::*;

use crate::{chat, office};

const SCRUB: &str = "def process(ctx):\n    print(ctx.output.response_text)\n    ctx.output.rewrite(ctx.output.response_text.replace('four', '****'))";

fn redacting(code: &str) -> Home {
    let home = office();
    home.slot_with("output", "scrub", code, json!({"capabilities": ["output.rewrite"]}));
    home
}

#[test]
fn no_raw_text_is_shown_while_a_slot_rewrites_the_reply_wherever_it_stands() {
    let home = redacting(SCRUB);
    home.slot_in(
        "output",
        "parallel",
        "echo",
        "def process(ctx):\n    ctx.output.notice(ctx.output.response_text)",
        json!({}),
    );
    home.model.then(Step::custom(|request| {
        let call = json!({"index": 0, "id": "c1", "type": "function", "function": {"name": "todo", "arguments": "{}"}});
        let delta = json!({"role": "assistant", "content": "Is it four?", "tool_calls": [call]});
        let event = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]});
        assert_eq!(request.json()["stream"], true);
        Reply::ok(format!("data: {event}\n\ndata: [DONE]\n\n")).header("Content-Type", "text/event-stream")
    }));
    home.model.say("It is four.").call("clarify", json!({"question": "Or four more?"}));
    let said = chat(&home, &["go", "again"]);
    assert!(said.contains("It is ****.") && said.contains("Or **** more?"), "{said}");
    assert!(!said.contains("is four") && !said.contains("it four"), "{said}");
    assert!(!home.ok(&["sessions", "export", "s", "--json"]).contains("It is four."));
}

#[test]
fn a_rewriter_that_fails_lets_nothing_be_sent() {
    let home = redacting("def process(ctx):\n    raise ValueError(ctx.output.response_text)");
    home.model.say("It is four.");
    let turn = home.run("go");
    assert!(
        turn.sent().is_empty() && !turn.printed.contains("four") && turn.printed.contains("ValueError"),
        "{}",
        turn.printed
    );
}

#[test]
fn a_schedule_with_its_own_slots_is_redacted_too() {
    let home = redacting(SCRUB);
    home.write("agent/schedules/daily.yaml", "schedule: 0 9 * * *\nprompt: Go.\n");
    home.model.say("It is four.");
    let said = home.ok(&[&["schedule", "run", "daily"][..], &home.turn_flags()].concat());
    assert!(said.contains("It is ****.") && !said.contains("four"), "{said}");
}

#[test]
fn a_slots_answer_passes_the_output_slots_and_joins_the_history() {
    let home = redacting(SCRUB);
    let code = "def process(ctx):\n    if ctx.input.raw_text == 'ping':\n        ctx.input.reply('four')";
    home.slot_with("input", "cache", code, json!({"capabilities": ["input.reply"]}));
    assert_eq!((home.run_with("ping", &["--session", "s"]).sent(), home.model.count()), (vec![("message", "****")], 0));
    home.run_with("more", &["--session", "s"]);
    assert_eq!(home.model.dialogue(-1), ["user: ping", "assistant: ****", "user: more"]);
}

#[test]
fn what_a_slot_asked_for_before_it_failed_is_not_done() {
    let home = office();
    let code =
        "def process(ctx):\n    ctx.input.reply('Half.')\n    ctx.input.use_model('cheap')\n    raise ValueError";
    home.slot_with("input", "broken", code, json!({"capabilities": ["input.reply", "model.choose:cheap"]}));
    assert_eq!(home.run("go").sent(), [("message", "ok")]);
    assert_ne!(home.model.request(-1).json()["model"], "cheap");
}

#[test]
fn a_router_chooses_the_model_of_one_turn() {
    let home = office();
    let code = "def process(ctx):\n    if ctx.input.raw_text == 'hello':\n        ctx.input.use_model('cheap')";
    home.slot_with("input", "route", code, json!({"capabilities": ["model.choose:cheap"]}));
    assert_eq!(home.probe_with("return ctx.turn.model", &[], &["--session", "s"]).value(), "cheap");
    assert_eq!(home.model.request(-1).json()["model"], "cheap");
    home.run_with("a hard one", &["--session", "s"]);
    assert_ne!(home.model.request(-1).json()["model"], "cheap");
}
