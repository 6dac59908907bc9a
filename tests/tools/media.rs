//! Pictures and PDFs from `read_file` and `web_extract`, and the toolset `conversation`.

use demiurge_harness::{Home, Reply, Server, json, repository};

use crate::{assert_has, results};

const GIF: &[u8] = b"GIF89a";

fn pdf(name: &str) -> Vec<u8> {
    std::fs::read(repository(&format!("fixtures/pdf/{name}.pdf"))).unwrap()
}

/// What `read_file` gives for each of these contents. The files' names say nothing of their types.
fn read<const N: usize>(home: &Home, contents: [Vec<u8>; N]) -> [String; N] {
    let calls = std::array::from_fn(|index| {
        std::fs::write(home.workspace.join(index.to_string()), &contents[index]).unwrap();
        ("read_file", json!({"path": index.to_string()}))
    });
    results(home, &[], calls)
}

fn pictures(home: &Home) -> usize {
    home.model.request(-1).text().matches("data:image/gif;base64,R0lGODlh").count()
}

#[test]
fn a_pdf_comes_as_its_text_and_a_bad_page_loses_only_itself() {
    for text in read(&Home::new(), [pdf("pages"), pdf("restricted")]) {
        assert_has(&text, "[Page 1 of 3]\nQuince");
        assert_has(&text, "[Page 3 of 3]\nMedlar");
    }
}

#[test]
fn a_pdf_that_cannot_be_read_says_why_and_the_turn_goes_on() {
    let cut = pdf("pages")[..200].to_vec();
    let [cut, locked, blank, endless, bomb] =
        read(&Home::new(), [cut, pdf("locked"), pdf("blank"), pdf("loop"), pdf("bomb")]);
    assert_has(&cut, "damaged");
    assert_has(&locked, "needs a password");
    assert_has(&blank, "no text");
    assert_has(&endless, "512 MiB");
    assert_has(&bomb, "512 MiB");
}

#[test]
fn a_picture_is_shown_and_utf_16_is_decoded() {
    let home = Home::new();
    let [_, utf16, words] = read(&home, [GIF.to_vec(), b"\xff\xfeh\0\xe9\0".to_vec(), b"GIFs and %PDF-1.4".to_vec()]);
    assert_eq!((pictures(&home), &*utf16, &*words), (1, "hé", "GIFs and %PDF-1.4"));
}

#[test]
fn web_extract_knows_a_pdf_and_a_picture_by_their_bytes() {
    let server = Server::new(|request| {
        let body = if request.path == "/pdf" { pdf("pages") } else { GIF.to_vec() };
        Reply::ok(body).header("content-type", "application/octet-stream")
    });
    let home = crate::web::home_that_reaches(&server);
    let calls = ["pdf", "gif"].map(|path| ("web_extract", json!({"url": format!("{}/{path}", server.url)})));
    let [text, _] = results(&home, &["--approve", "web_extract"], calls);
    assert_has(&text, "Medlar");
    assert_eq!(pictures(&home), 1);
}

#[test]
fn send_file_sends_a_copy_of_what_may_be_read_and_nothing_else() {
    let home = Home::new();
    home.config(|config| config["limits"]["artifact"] = json!(1024));
    home.edit("agent.yaml", |agent| {
        agent["approval"]["rules"] = json!([{"tool": "read_file", "path": "payroll.csv", "policy": "deny"}]);
    });
    for (name, size) in [("a.csv", 3), ("payroll.csv", 3), (".env", 3), ("big.csv", 1025), ("../outside", 3)] {
        std::fs::write(home.workspace.join(name), "x".repeat(size)).unwrap();
    }
    std::os::unix::fs::symlink(home.root.join("outside"), home.workspace.join("link")).unwrap();
    let paths = ["a.csv", "payroll.csv", ".env", "big.csv", "link", "missing"];
    for path in paths {
        home.model.call("send_file", json!({"path": path}));
    }
    let turn = home.run("send them");
    let sent: Vec<_> = turn.deliveries.iter().flat_map(|delivery| &delivery.artifacts).collect();
    let [file] = sent[..] else { panic!("{sent:?}") };
    assert_eq!((&file["filename"], &file["media_type"]), (&json!("a.csv"), &json!("text/csv")));
    std::fs::remove_file(home.workspace.join("a.csv")).unwrap();
    assert_eq!(std::fs::read(file["path"].as_str().unwrap()).unwrap(), b"xxx");
    let told = home.model.dialogue(-1).concat();
    for cause in ["rule 1", "needs approval", "limits.artifact", "outside the workspace", "does not exist"] {
        assert_has(&told, cause);
    }
}

#[test]
fn a_cores_own_send_file_keeps_its_name() {
    let home = Home::new();
    home.tool("send_file", "def execute(ctx, args):\n    return 'mine'\n", json!({"approval_policy": "auto"}));
    home.ok(&["init", "--check"]);
    assert_eq!(results(&home, &[], [("send_file", json!({}))]), ["mine"]);
}

#[test]
fn the_time_is_told_in_the_users_zone_or_in_another() {
    let calls = [json!({}), json!({"timezone": "Asia/Tokyo"}), json!({"timezone": "Asia/Tokio"})];
    let [own, other, unknown] =
        results(&Home::new(), &["--timezone", "Asia/Kolkata"], calls.map(|call| ("current_time", call)));
    assert_has(&own, "+05:30 (Asia/Kolkata)");
    assert_has(&other, "+09:00 (Asia/Tokyo)");
    assert_has(&unknown, "did you mean `Asia/Tokyo`");
}
