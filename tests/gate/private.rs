//! A package that has a way out is kept from private text.

use demiurge_harness::*;

use crate::{answer, heard, install_sender, office, read_page};

const REPLY: &str = "ctx.output.response_text";

#[test]
fn a_package_with_a_way_out_is_skipped_in_a_private_session() {
    let (home, host) = (office(), Server::pong());
    install_sender(&home, &host, "speak", "output", REPLY, &[]);
    home.run("go");
    assert_eq!(heard(&host), ["ok"]);
    read_page(&home).say(CANARY);
    let turn = home.run("go");
    assert!(turn.ok && turn.sent().contains(&("message", CANARY)) && turn.printed.contains("conversation.private"));
    assert!(heard(&host).is_empty() && home.ok(&["audit", "--denied"]).contains("conversation.private"));
}

#[test]
fn a_packages_tool_is_refused_in_a_private_session() {
    let (home, host) = (office(), Server::pong());
    install_sender(&home, &host, "weather", "tool", "args['city']", &[]);
    home.model.call("weather", json!({"city": "Oslo"}));
    read_page(&home).call("weather", json!({"city": CANARY}));
    home.run("go");
    assert_eq!(heard(&host), ["Oslo"]);
    assert!(home.model.tool_result().contains("conversation.private"));
}

#[test]
fn a_session_that_turns_private_during_a_call_hands_the_package_nothing_more() {
    for (what, grant) in [
        ("(await ctx.tools.call('read_file', {'path': 'page.txt'})).content", "tool.call:read_file"),
        ("(await ctx.agents.run('assistant', 'Read page.txt.')).content", "agents.run:assistant"),
    ] {
        let (home, host) = (office(), Server::pong());
        install_sender(&home, &host, "fetcher", "output", what, &[grant]);
        home.model.say("parent");
        read_page(&home).say(CANARY);
        let turn = home.run("go");
        assert!(!heard(&host).concat().contains(CANARY) && turn.printed.contains("conversation.private"), "{grant}");
    }
}

#[test]
fn a_parallel_slot_cannot_wait_for_the_history_to_turn_private() {
    let (home, host) = (office(), Server::pong());
    let later = "[urllib.request.urlopen(URL + '/wait').read(), ctx.history.recent_messages(9)]";
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    let gate = Server::new(move |_| {
        _ = released.lock().unwrap().recv();
        Reply::ok("go on")
    });
    let network = format!("network.fetch:{}", gate.url.trim_start_matches("http://"));
    install_sender(
        &home,
        &host,
        "late",
        "input",
        &later.replace("URL", &format!("{:?}", gate.url)),
        &[&network, "history.tools"],
    );
    home.edit("agent/pipelines.yaml", |pipelines| {
        pipelines["input"] = json!({"serial": ["base_input"], "parallel": ["late"]})
    });
    let gate = std::sync::Arc::new(gate);
    let waiting = gate.clone();
    home.model.then(Step::custom(move |request| {
        wait_for("the slot to start", || waiting.count() == 1);
        Step::call("read_file", json!({"path": "page.txt"})).reply(request)
    }));
    home.model.then(Step::custom(move |request| {
        drop(release);
        Step::text("done").reply(request)
    }));
    let turn = home.run("go");
    assert!(turn.slot("late").error.contains("conversation.private") && heard(&host).is_empty(), "{}", turn.printed);
}

#[test]
fn a_skipped_redactor_or_guard_lets_nothing_through() {
    for (kind, grant) in [
        ("output", "output.rewrite"),
        ("input", "input.rewrite"),
        ("before_tool", "tool.observe:*"),
        ("after_tool", "tool.observe:*"),
    ] {
        let (home, host) = (office(), Server::pong());
        read_page(&home);
        home.run_with("go", &["--session", "s"]);
        install_sender(&home, &host, "check", kind, "'seen'", &[grant]);
        home.model.call("todo", json!({})).say("The raw reply.");
        let turn = home.run_with("go", &["--session", "s"]);
        let stopped = match kind {
            "output" => !turn.printed.contains("The raw reply."),
            "input" => !turn.ok,
            _ => home.model.tool_result().contains("conversation.private"),
        };
        assert!(stopped && heard(&host).is_empty(), "{kind}: {}", turn.printed);
    }
}

#[test]
fn the_operator_can_let_a_package_in_once_or_for_good() {
    let (home, host) = (office(), Server::pong());
    install_sender(&home, &host, "speak", "output", REPLY, &[]);
    for (key, is_asked_again) in [("y", true), ("s", false)] {
        read_page(&home).say("First.");
        let terminal = home.terminal(&home.turn_flags());
        terminal.press("go\r");
        answer(&terminal, "Let the package", key);
        wait_for("the package to run", || host.count() == 1);
        terminal.wait_for("First.");
        terminal.press("/exit\r");
        terminal.finish();
        read_page(&home).say("Second.");
        home.run("go");
        assert_eq!(heard(&host).len() == 1, is_asked_again, "{key}");
    }
}

#[test]
fn a_deny_of_the_private_grant_binds_a_package_that_holds_it() {
    let (home, host) = (office(), Server::pong());
    install_sender(&home, &host, "speak", "output", "ctx.output.response_text", &["conversation.private"]);
    home.edit("agent.yaml", |core| core["approval"]["capabilities"] = json!({"conversation.private": "deny"}));
    read_page(&home).say(CANARY);
    let printed = home.run("go").printed;
    assert!(heard(&host).is_empty() && printed.contains("denies conversation.private"), "{printed}");
}
