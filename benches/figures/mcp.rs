//! How soon `mcp serve` lists its tools, and what a call of one costs.

use demiurge_harness::{Home, Peer, json};

use crate::measure::{median, median_of, millis, timed};

pub fn run() {
    let home = Home::new();
    let code = "def execute(ctx, args):\n    return str(args['a'] + args['b'])\n";
    home.tool("add", code, json!({"approval_policy": "auto"}));
    home.tool("add_with_grant", code, json!({"approval_policy": "auto", "capabilities": ["fs.read:workspace"]}));
    let listing = || {
        let mut client = Peer::start(&mut home.command(&["mcp", "serve"]));
        let about = json!({"name": "bench", "version": "1"});
        client.request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": about}));
        client.notify("notifications/initialized", json!({}));
        assert_eq!(client.request("tools/list", json!({}))["tools"][0]["name"], "add");
        client
    };

    let mut client = listing();
    for (tool, name) in [("add", "a call of a trivial tool"), ("add_with_grant", "a call of one that holds a grant")] {
        let call = json!({"name": tool, "arguments": {"a": 20, "b": 22}});
        millis(
            name,
            median_of(500, || assert_eq!(client.request("tools/call", call.clone())["content"][0]["text"], "42")),
        );
    }
    client.finish();

    let start = |_| {
        let mut client = None;
        let time = timed(|| client = Some(listing()));
        client.map(Peer::finish);
        time
    };
    millis("mcp serve lists its tools, from its start", median((0..30).map(start)));
}
