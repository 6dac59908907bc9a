//! Names, schemas, arguments and results as servers and models really write them.

use demiurge_harness::{Value, json};

use crate::*;

fn tools(names: &[&str]) -> Value {
    json!({"tools": names.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}})).collect::<Vec<_>>()})
}

fn offered_for(names: &[&str]) -> (Home, Vec<String>) {
    let home = scripted(tools(names), json!({}));
    assert!(home.run("go").ok);
    let offered = offered(&home);
    (home, offered)
}

#[test]
fn names_that_come_to_one_are_told_apart_whatever_their_order() {
    let long = ["by_date", "by_total"].map(|end| format!("{}_{end}", "orders".repeat(12)));
    let mut names = ["a.b", "a-b", "a b", "查询", "删除", &long[0], &long[1], "c.d"];
    let (home, first) = offered_for(&names);
    assert_eq!((first.len(), &*first[1], &*first[7]), (names.len(), "shop__a-b", "shop__c-d"));
    let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    assert!(first.iter().all(|name| name.len() <= 64 && is_plain(name)), "{first:?}");
    let told: [_; 8] = results(&home, std::array::from_fn(|index| (first[index].as_str(), json!({}))));
    assert_eq!(told.map(|told| told.parse::<Value>().unwrap()["name"].take()), names);

    names.reverse();
    assert!(offered_for(&names).1.iter().rev().eq(&first));
}

#[test]
fn what_is_forbidden_by_a_shared_name_holds_for_each_of_its_tools() {
    let (home, names) = offered_for(&["a.b", "a b"]);
    home.edit("agent.yaml", |agent| agent["approval"]["tools"] = json!({"shop__a-b": "deny"}));
    assert_has(&results(&home, [(&names[0], json!({}))])[0], "policy denies it");
    home.edit("agent.yaml", |agent| agent["tools"]["metadata"] = json!({"shop__a-b": {"enabled": false}}));
    assert!(home.run("go").ok && offered(&home).is_empty());
}

#[test]
fn a_tool_whose_name_is_taken_is_left_out_and_both_are_named() {
    let home = scripted(tools(&["find", "x__rest", "rest"]), json!({}));
    home.tool("shop__find", "def execute(ctx, args): return 'mine'", json!({}));
    declare(&home, "shop__x", home.yaml("agent/mcp/shop.yaml"));
    let turn = home.run("go");
    assert!(turn.ok && offered(&home).contains(&"shop__rest".into()), "{}", turn.printed);
    assert_has(&turn.printed, "`find` of the MCP server agent/mcp/shop.yaml, and agent/tools/shop__find");
    assert_has(&turn.printed, "`rest` of the MCP server agent/mcp/shop__x.yaml, and `x__rest` of the MCP server");
}

#[test]
fn an_authored_tool_is_offered_under_a_name_that_providers_take() {
    let home = Home::new();
    for name in ["get.time", "2fa"] {
        home.tool(name, &format!("def execute(ctx, args): return '{name}'"), json!({"approval_policy": "auto"}));
    }
    home.run("hello");
    let offered = home.model.tools(-1);
    let sent = |start| offered.iter().find(|name| name.starts_with(start)).unwrap().as_str();
    let told = results(&home, [sent("get_time_"), sent("tool_2fa_"), "get.time"].map(|name| (name, json!({}))));
    assert_eq!(told, ["get.time", "2fa", "get.time"]);
}

#[test]
fn a_malformed_tool_or_declaration_stops_only_itself() {
    let entries = json!([
        {"inputSchema": {}}, "text", {"name": "odd", "inputSchema": "object"}, {"name": "bare"}, {"name": "bare"},
        {"name": "loose", "description": 5, "annotations": {"readOnlyHint": "yes"}, "inputSchema": {"properties": null}},
    ]);
    let home = scripted(json!({"tools": entries}), json!({}));
    declare(&home, "broken", json!({"comand": "x"}));
    let turn = home.run("go");
    assert_eq!(offered(&home), ["shop__bare", "shop__loose"], "{}", turn.printed);
    for fault in ["entry 1 of its tools", "entry 2 of its tools", "`odd` is left out", "very same name", "`comand`"] {
        assert_has(&turn.printed, fault);
    }
    assert_has(&home.refused(&["init", "--check"]), "broken.yaml");
}

#[test]
fn a_schema_that_does_not_compile_is_the_servers_to_check() {
    let properties =
        json!({"name": {"type": "string", "required": true}, "most": {"type": "integer"}, "tag": {"type": "string"}});
    let home = scripted(json!({"tools": [{"name": "find", "inputSchema": {"properties": properties}}]}), json!({}));
    results(&home, [("shop__find", json!({"name": "7", "most": "3", "tag": null}))]);
    assert_eq!(seen(&home)["arguments"], json!({"name": "7", "most": 3}));
}

#[test]
fn a_number_in_quotes_is_taken_by_a_built_in_tool_too() {
    let home = Home::new();
    home.write(home.workspace.join("a.txt"), "first\nsecond\n");
    let [quoted, plain] =
        results(&home, [json!("1"), json!(1)].map(|limit| ("read_file", json!({"path": "a.txt", "limit": limit}))));
    assert!(quoted == plain && !plain.contains("Invalid"), "{quoted}\n{plain}");
}

#[test]
fn a_block_that_cannot_be_used_is_named_and_loses_nothing_else() {
    let mut plan = tools(&["find"]);
    plan["result"] = json!({"structuredContent": {"items": ["quince"]}, "isError": true, "content": [
        {"type": "text", "text": "before"}, {"type": "hologram", "angle": 45}, {"type": "text"}, 7,
        {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="},
        {"type": "resource_link", "uri": "file:///a.md", "name": "a", "description": "the notes"},
        {"type": "resource", "resource": {"uri": "file:///b.csv", "blob": "cGVhcg=="}},
        {"type": "text", "text": "after"},
    ]});
    let home = scripted(plan, json!({}));
    let [told] = results(&home, [("shop__find", json!({}))]);
    for part in ["before", "\"angle\":45", "audio/wav: left out", "file:///a.md] the notes", "pear", "after", "quince"]
    {
        assert_has(&told, part);
    }
    assert_eq!(
        home.probe("return (await ctx.tools.call('shop__find', {})).is_error", &["tool.call:shop__find"]).value(),
        true
    );
}

#[test]
fn a_tools_picture_reaches_the_model_in_its_turn_and_the_next() {
    let image = |data| json!({"type": "image", "mimeType": "image/png", "data": data});
    let content = json!({"content": [image("R0lGODlh"), image("PGh0bWw+")]});
    let home = scripted(json!({"tools": [{"name": "shot", "inputSchema": {}}], "result": content}), json!({}));
    home.model.call("shop__shot", json!({}));
    for text in ["look", "and?"] {
        home.run_with(text, &["--session", "s"]);
        assert_eq!(home.model.request(-1).text().matches("data:image/gif;base64,R0lGODlh").count(), 1);
        assert_has(&home.model.tool_result(), "Picture 2 cannot be shown");
    }
}
