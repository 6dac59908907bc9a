//! What an authored tool is given, and what becomes of the value that it returns.

use demiurge_harness::{Home, Value, json};

/// Has the model call a tool whose function is `body`.
fn call(home: &Home, body: &str, capabilities: &[&str], flags: &[&str]) {
    let code = format!("from demiurge.sdk import ToolResult\nasync def execute(ctx, args):\n    {body}\n");
    home.tool("mine", &code, json!({"approval_policy": "auto", "capabilities": capabilities}));
    home.model.call("mine", json!({}));
    let turn = home.run_with("hello", flags);
    assert!(turn.ok, "{}", turn.printed);
}

#[test]
fn a_dictionary_with_content_loses_no_key() {
    let home = Home::new();
    for (returned, shown) in [
        ("{'content': 'body', 'sha': 'abc'}", json!({"content": "body", "sha": "abc"})),
        ("{'content': 'body', 'images': ['a.png']}", json!({"content": "body", "images": ["a.png"]})),
        ("{'content': 'body', 'sha': 'abc', 'data': 1}", json!({"content": "body", "sha": "abc"})),
    ] {
        call(&home, &format!("return {returned}"), &[], &[]);
        assert_eq!(serde_json::from_str::<Value>(&home.model.tool_result()).unwrap(), shown);
    }
    call(&home, "return {'content': 'body', 'data': 1}", &[], &[]);
    assert_eq!(home.model.tool_result(), "body");
}

#[test]
fn a_tool_calls_only_the_tools_that_it_names() {
    let home = Home::new();
    home.write(home.workspace.join("b.txt"), "beta");
    let body = "return await ctx.tools.call('read_file', {'path': 'b.txt'})";
    call(&home, body, &["tool.call:read_file"], &[]);
    assert!(home.model.tool_result().contains("beta"));
    call(&home, body, &["tool.call:todo"], &[]);
    assert!(home.model.tool_result().contains("`- tool.call:read_file`"));
}

#[test]
fn a_tool_reads_an_attachment_and_shows_the_model_a_picture() {
    let home = Home::new();
    let file = home.write(home.root.join("note.txt"), "89a");
    let body = "return ToolResult('Drawn.', images=[b'GIF' + open(ctx.attachments[0]['path'], 'rb').read(3)])";
    call(&home, body, &[], &["--attach", file.to_str().unwrap()]);
    assert!(Value::from(home.model.messages(-1)).to_string().contains("data:image/gif;base64,R0lGODlh"));
}

#[test]
fn a_picture_by_its_path_needs_the_grant_to_read_it() {
    let home = Home::new();
    home.write(home.workspace.join("a.gif"), "GIF89a");
    call(&home, "return ToolResult('Drawn.', images=['a.gif'])", &[], &[]);
    assert!(home.model.tool_result().contains("fs.read"), "{}", home.model.tool_result());
    call(&home, "return ToolResult('Drawn.', images=[b'GIF89a'] * 17)", &[], &[]);
    assert!(home.model.tool_result().contains("at most 16 pictures"));
}
