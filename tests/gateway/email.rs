//! The email channel.

use demiurge_harness::*;
use serde_json::json;

use crate::mail_server::MailServer;
use crate::rig::*;

const PROOF: &str = "Authentication-Results: mx.test; dmarc=pass header.from=a.test\n";

/// The body and its headers for a mail that says `look` and carries `a.txt`.
pub const WITH_FILE: &str = "Content-Type: multipart/mixed; boundary=b\n\n--b\n\nlook\n--b\n\
    Content-Disposition: attachment; filename=a.txt\nContent-Type: application/octet-stream\n\ncontent\n--b--\n";

fn home(server: &MailServer) -> Home {
    let home = Home::new();
    let settings = json!({
        "smtp_host": "127.0.0.1", "smtp_port": server.smtp, "smtp_starttls": false, "smtp_username": "bot@b.test",
        "smtp_password": CANARY, "imap_host": "127.0.0.1", "imap_port": server.imap, "imap_tls": false,
        "imap_username": "bot", "imap_password": CANARY, "poll_interval": 1,
        "allowed_senders": ["Ann@a.test"], "authserv_id": "mx.test",
    });
    configure(&home, "email", settings);
    home
}

fn arrive(server: &MailServer, mail: &str) {
    server.mail.lock().unwrap().mailbox.push((mail.replace('\n', "\r\n"), false));
}

#[track_caller]
fn sent(server: &MailServer, gateway: &mut Running, count: usize) -> (Vec<String>, String) {
    gateway.wait_until("replies", |_| server.mail.lock().unwrap().sent.len() >= count);
    server.mail.lock().unwrap().sent[count - 1].clone()
}

#[test]
fn a_conversation_is_threaded_and_neither_side_can_add_a_header() {
    let server = MailServer::start();
    let home = home(&server);
    home.model.say(LOUD);
    let headers = "From: Ann <ann@a.test>\nReply-To: eve@a.test\nSubject: =?utf-8?q?hi=0D=0ACc:_eve@a.test?=";
    arrive(&server, &format!("{PROOF}{headers}\nMessage-ID: <1@a.test>\n\none\n"));
    let mut gateway = start(&home);
    let (recipients, reply) = sent(&server, &mut gateway, 1);
    let (head, body) = reply.split_once("\n\n").unwrap();
    assert_eq!(recipients, ["ann@a.test"]);
    assert!(head.contains("In-Reply-To: <1@a.test>") && head.contains("Auto-Submitted: auto-replied"), "{head}");
    assert!(!head.contains("\nCc:") && !head.contains("Bcc") && body.contains("Bcc: eve"), "{reply}");

    arrive(
        &server,
        &format!("{PROOF}From: ann@a.test\nIn-Reply-To: <x@b.test>\n\ntwo\n\nOn Monday, Bot wrote:\n> hi\n>\n"),
    );
    sent(&server, &mut gateway, 2);
    assert_eq!(home.model.dialogue(-1).iter().step_by(2).collect::<Vec<_>>(), ["user: one", "user: two"]);
    assert!(!gateway.terminate().printed().contains(CANARY));
}

#[test]
fn forged_automatic_and_strangers_mail_is_left_unread() {
    let server = MailServer::start();
    let home = home(&server);
    echo_files(&home);
    for headers in [
        "From: ann@a.test".to_owned(),
        format!("Authentication-Results: mx.test; dmarc=fail\n{PROOF}From: ann@a.test"),
        format!("{PROOF}From: \"ann@a.test\" <eve@a.test>"),
        format!("{PROOF}From: eve@a.test\nFrom: ann@a.test"),
        format!("{PROOF}From: ann@a.test\nAuto-Submitted: auto-replied"),
        format!("{PROOF}From: ann@a.test\nPrecedence: Bulk"),
        format!("{PROOF}From: ann@a.test\nReturn-Path: <>"),
        "not a header".to_owned(),
    ] {
        arrive(&server, &format!("{headers}\n\nignore me\n"));
    }
    arrive(&server, &format!("{PROOF}From: ann@a.test\nAuto-Submitted: no\n{WITH_FILE}"));
    let mut gateway = start(&home);
    let (_, with_file) = sent(&server, &mut gateway, 1);
    assert!(with_file.contains("filename=\"a.txt\"") && with_file.contains("Z290IGNvbnRlbnQ"), "{with_file}");
    gateway.wait_until("the flag", |_| server.mail.lock().unwrap().mailbox[8].1);
    gateway.terminate();
    assert_eq!(
        (home.model.count(), server.mail.lock().unwrap().mailbox.iter().filter(|(_, seen)| *seen).count()),
        (1, 1)
    );
}

#[test]
fn a_schedule_delivers() {
    let server = MailServer::start();
    deliver(&home(&server), json!({"mode": "email", "target": "Bob <bob@a.test>"}));
    let (recipients, mail) = &server.mail.lock().unwrap().sent[0];
    assert!(
        recipients == &["bob@a.test"] && mail.contains("Subject: digest") && mail.contains("\n\ndaily news"),
        "{mail}"
    );
}
