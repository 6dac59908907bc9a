//! What the history says of a message that its channel gave up on.

use demiurge_harness::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn failure_history_text_replaces_only_a_message_that_was_not_delivered() {
    let sink = Server::new(|request| Reply::new(if request.json()["text"] == "refused" { 400 } else { 200 }, "{}"));
    let hook = Hook::with_sink(sink, json!({}));
    let code = "
        def process(ctx):
            for text in ('refused', 'taken'):
                ctx.output.send_text(text, failure_history_text=f'({text}: not sent)')
    ";
    hook.home.slot("output", "sender", code);
    let mut gateway = hook.start();
    hook.say("ann", "one");
    hook.hear(&mut gateway, "ann", "taken");
    hook.settle(&mut gateway);
    gateway.terminate();

    let _gateway = hook.start();
    hook.ask("ann", "two");
    let history = hook.home.model.dialogue(-1).join("\n");
    assert!(history.contains("(refused: not sent)") && history.matches("refused").count() == 1, "{history}");
    assert!(history.contains("taken") && !history.contains("(taken"), "{history}");
}
