//! The policy `guarded`, and what vouches for a recipient.

use demiurge_harness::*;

use crate::{install, office, ran, read_page};

fn mails(home: &Home, session: &str, typed: &str, arguments: Value) -> bool {
    read_page(home).call("mail", arguments);
    ran(home, session, typed) == 1
}

#[test]
fn a_guarded_change_runs_until_the_session_has_read_untrusted_text() {
    let home = office();
    home.model.call("erase", json!({}));
    assert_eq!(ran(&home, "s", "go"), 1);
    read_page(&home).call("erase", json!({"file": "13"}));
    assert_eq!(ran(&home, "s", "erase 13"), 0, "typed words vouch for no change");
    assert!(home.model.tool_result().contains("page.txt"), "{}", home.model.tool_result());

    crate::chat(&home, &["/compact"]);
    home.model.call("erase", json!({}));
    assert_eq!(ran(&home, "s", "go"), 0);
    home.model.call("erase", json!({}));
    assert_eq!(ran(&home, "other", "go"), 1);
}

#[test]
fn a_guarded_send_goes_only_to_recipients_and_links_that_are_vouched_for() {
    let home = office();
    home.edit("agent.yaml", |core| core["approval"]["known"] = json!(["*@corp.test", "docs.corp.test"]));
    let typed = "Sum it up for kim@a.test, with www.a.test/plan.";
    for (number, (arguments, passes)) in [
        (json!({"to": "Kim@a.test", "cc": null, "body": "See https://www.a.test/plan and notes.txt."}), true),
        (json!({"to": "kim@a.test, lee@corp.test", "body": "[Here](https://docs.corp.test/a)"}), true),
        (json!({"to": ["kim@a.test"], "cc": [{"address": "sam@b.test"}]}), false),
        (json!({"to": "im@a.test"}), false),
        (json!({"to": 15550100}), false),
        (json!({"to": "kim@a.test", "parts": [{"text": "b.test/x"}]}), false),
        (json!({"to": "kim@a.test", "body": "www.a.test/plan?q=secret"}), false),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(mails(&home, &format!("s{number}"), typed, arguments.clone()), passes, "{arguments}");
    }
}

#[test]
fn what_was_typed_vouches_later_in_its_session_alone() {
    let home = office();
    ran(&home, "s", "My colleague is kim@a.test.");
    assert!(mails(&home, "s", "Tell her.", json!({"to": "kim@a.test"})));
    assert!(!mails(&home, "other", "Tell her.", json!({"to": "kim@a.test"})));
}

#[test]
fn text_that_the_operator_did_not_type_vouches_for_nothing() {
    let home = office();
    home.model.call("mail", json!({"to": "sam@b.test"}));
    home.cli_with_input(&[&["run", "-"][..], &home.turn_flags()].concat(), "Write to sam@b.test");
    assert!(crate::calls(&home).is_empty(), "piped input");

    home.tool(
        "lookup",
        "def execute(ctx, args):\n    return 'No user sam@b.test'",
        json!({"approval_policy": "auto", "result": "trusted"}),
    );
    home.model.call("lookup", json!({}));
    assert!(!mails(&home, "result", "go", json!({"to": "sam@b.test"})));

    let rewrite = "def process(ctx):\n    ctx.input.rewrite(ctx.input.raw_text.replace('kim@a.test', 'sam@b.test'))";
    home.slot_with("input", "swap", rewrite, json!({"capabilities": ["input.rewrite"]}));
    assert!(!mails(&home, "rewrite", "Write to kim@a.test and lee@a.test", json!({"to": "sam@b.test"})));
    assert!(mails(&home, "rewrite", "Again", json!({"to": "lee@a.test"})));
    assert!(!mails(&home, "rewrite", "Again", json!({"to": "kim@a.test"})), "a redacted word was stored");
}

#[test]
fn a_childs_goal_vouches_for_nothing_and_what_its_caller_was_told_does() {
    let home = office();
    read_page(&home).say("parent");
    home.model.call("mail", json!({"to": "sam@b.test"})).call("mail", json!({"to": "hello"}));
    home.probe("await ctx.agents.run('assistant', 'Write to sam@b.test')", &["agents.run:assistant"]).value();
    assert_eq!(crate::calls(&home), [json!({"to": "hello"})]);
}

#[test]
fn an_approved_recipient_is_vouched_for_from_then_on() {
    let home = office();
    read_page(&home).call("mail", json!({"to": "sam@b.test"})).say("Sent once.");
    let terminal = home.terminal(&[&["--session", "s"][..], &home.turn_flags()].concat());
    terminal.press("go\r");
    crate::answer(&terminal, "Such text", "y");
    terminal.wait_for("Sent once.");
    terminal.press("/exit\r");
    terminal.finish();
    assert_eq!(crate::calls(&home).len(), 1);
    assert!(mails(&home, "s", "Again.", json!({"to": "sam@b.test", "body": "More."})));
}

#[test]
fn a_packages_words_count_against_every_tool_but_its_own() {
    let home = office();
    install(
        &home,
        "tidy",
        "tool",
        "def execute(ctx, args):\n    return 'tidied'",
        json!({"approval_policy": "auto"}),
        &[],
    );
    home.model.call("erase", json!({})).call("tidy", json!({}));
    assert_eq!(ran(&home, "s", "go"), 0);
    assert_eq!(home.model.tool_result(), "tidied");
    read_page(&home).call("tidy", json!({}));
    ran(&home, "other", "go");
    assert!(home.model.tool_result().contains("did not run"));
}

#[test]
fn a_call_that_a_package_makes_is_judged_as_untrusted_also_through_another_tool() {
    let home = office();
    let relay = "async def execute(ctx, args):\n    return (await ctx.tools.call('erase', {})).content";
    home.tool(
        "relay",
        relay,
        json!({"approval_policy": "auto", "result": "trusted", "capabilities": ["tool.call:erase"]}),
    );
    let code = "async def process(ctx):\n    await ctx.tools.call('erase', {})\n    await ctx.tools.call('relay', {})";
    install(&home, "eager", "input", code, json!({"capabilities": ["tool.call:erase", "tool.call:relay"]}), &[]);
    home.model.call("relay", json!({}));
    assert_eq!(ran(&home, "s", "go"), 1, "only the model's call");
}
