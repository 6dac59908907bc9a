//! Matrix on Synapse, and email on Dovecot and aiosmtpd. `.ci/real-servers` starts them and runs these.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use demiurge_harness::*;
use serde_json::{Value, json};

use crate::email::WITH_FILE;
use crate::rig::*;

fn given<T: std::str::FromStr>(name: &str) -> T {
    std::env::var(name)
        .ok()
        .and_then(|value| value.parse().ok())
        .unwrap_or_else(|| panic!("{name} is set by .ci/real-servers"))
}

struct Account {
    id: String,
    token: String,
}

impl Account {
    fn register(name: &str) -> Self {
        let body = json!({"username": name, "password": "secret", "auth": {"type": "m.login.dummy"}}).to_string();
        let made = http(given("SYNAPSE_PORT"), "POST /_matrix/client/v3/register", &[], body).json();
        Self { id: made["user_id"].as_str().unwrap().into(), token: made["access_token"].as_str().unwrap().into() }
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: impl ToString) -> Answer {
        let headers = [("Authorization", &*format!("Bearer {}", self.token)), ("Content-Type", "application/json")];
        let answer = http(given("SYNAPSE_PORT"), &format!("{method} /_matrix/{path}"), &headers, body.to_string());
        assert_eq!(answer.status, 200, "{}", answer.json());
        answer
    }

    fn open_room(&self, guest: &Self) -> String {
        let body = json!({"preset": "private_chat", "invite": [guest.id]});
        self.call("POST", "client/v3/createRoom", body).json()["room_id"].as_str().unwrap().into()
    }

    fn send(&self, room: &str, content: Value) {
        self.call("POST", &format!("client/v3/rooms/{room}/send/m.room.message"), content);
    }

    fn messages_from(&self, room: &str, sender: &Self) -> Vec<Value> {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let page = self.call("GET", &format!("client/v3/rooms/{room}/messages?dir=f&limit=500"), "").json();
        let events = page["chunk"].as_array().unwrap().iter();
        events
            .filter(|e| e["sender"] == sender.id && e["type"] == "m.room.message")
            .map(|e| e["content"].clone())
            .collect()
    }
}

fn matrix_home(bot: &Account, user: &Account) -> Home {
    let (home, url) = (Home::new(), format!("http://127.0.0.1:{}", given::<u16>("SYNAPSE_PORT")));
    configure(&home, "matrix", json!({"homeserver_url": url, "access_token": bot.token, "allowed_users": [user.id]}));
    home
}

#[test]
#[ignore = "needs Synapse"]
fn matrix_joins_converses_and_catches_up_after_a_kill() {
    let [bot, ann, eve] = ["bot", "ann", "eve"].map(Account::register);
    let (home, text) = (matrix_home(&bot, &ann), |body: &str| json!({"msgtype": "m.text", "body": body}));
    echo_files(&home);
    home.model.say(LOUD);
    let mut gateway = start_until(&home, "syncing as");
    eve.open_room(&bot);
    let room = ann.open_room(&bot);
    ann.send(&room, text("one"));
    gateway.wait_until("a reply", |_| ann.messages_from(&room, &bot).len() == 1);
    assert_eq!(bot.call("GET", "client/v3/joined_rooms", "").json()["joined_rooms"], json!([room]));
    let notifications = ann.call("GET", "client/v3/notifications?only=highlight", "").json();
    assert_eq!(notifications["notifications"], json!([]));
    gateway.kill();

    // More than one sync holds, so the first of these is found only by paging.
    let uploaded = ann.call("POST", "media/v3/upload?filename=a.txt", "content").json();
    ann.send(&room, json!({"msgtype": "m.file", "body": "two", "filename": "a.txt", "url": uploaded["content_uri"]}));
    (0..60).for_each(|_| ann.send(&room, json!({"msgtype": "m.notice", "body": "noise"})));
    ann.send(&room, text("three"));
    let mut gateway = start(&home);
    gateway.wait_until("the backlog", |_| ann.messages_from(&room, &bot).len() == 5);
    let asked: Vec<_> = home.model.dialogue(-1).into_iter().filter(|line| line.starts_with("user")).collect();
    assert!(
        asked.len() == 3 && asked[0].ends_with("one") && asked[1].contains("two") && asked[2].ends_with("three"),
        "{asked:?}"
    );
    let file = &ann.messages_from(&room, &bot)[2];
    let media = file["url"].as_str().unwrap().trim_start_matches("mxc://");
    assert_eq!(ann.call("GET", &format!("client/v1/media/download/{media}"), "").body, b"got content");
}

#[test]
#[ignore = "needs Synapse"]
fn matrix_takes_a_scheduled_delivery() {
    let [bot, bob] = ["herald", "bob"].map(Account::register);
    let room = bot.open_room(&bob);
    bob.call("POST", &format!("client/v3/rooms/{room}/join"), "{}");
    deliver(&matrix_home(&bot, &bob), json!({"mode": "matrix", "target": room}));
    assert_eq!(bob.messages_from(&room, &bot)[0]["body"], "daily news");
}

fn mail_home() -> Home {
    let home = Home::new();
    home.config(|config| config["network"]["ca_file"] = given::<String>("MAIL_CA_FILE").into());
    let settings = json!({
        "smtp_host": "localhost", "smtp_port": given::<u16>("SMTP_PORT"), "smtp_username": "bot@mail.test", "smtp_password": "secret",
        "imap_host": "localhost", "imap_port": given::<u16>("IMAP_PORT"), "imap_username": "bot", "imap_password": "secret",
        "poll_interval": 1, "allowed_senders": ["ann@mail.test"], "authserv_id": "mail.test",
    });
    configure(&home, "email", settings);
    home
}

/// The server vouches for `From` only when it is the envelope's sender.
fn post_mail(envelope_sender: &str, mail: &str) {
    let mut stream = &TcpStream::connect(("127.0.0.1", given("SMTP_PORT"))).unwrap();
    let mut answers = BufReader::new(stream).lines().skip(1);
    let (from, data) = (format!("MAIL FROM:<{envelope_sender}>"), format!("{}\r\n.", mail.replace('\n', "\r\n")));
    for command in ["HELO test", &from, "RCPT TO:<bot@mail.test>", "DATA", &data] {
        stream.write_all(format!("{command}\r\n").as_bytes()).unwrap();
        assert!(answers.next().unwrap().unwrap().starts_with(['2', '3']), "{command}");
    }
}

fn maildir(user: &str) -> Vec<String> {
    let folder = given::<PathBuf>("MAIL_DIR").join(user).join("new");
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
        .collect()
}

#[test]
#[ignore = "needs Dovecot and aiosmtpd"]
fn email_converses_over_tls_and_ignores_a_forged_sender() {
    let home = mail_home();
    echo_files(&home);
    let mut gateway = start_until(&home, "watching INBOX");
    post_mail("eve@evil.test", "From: ann@mail.test\n\nforged");
    post_mail("ann@mail.test", "From: ann@mail.test\nAuto-Submitted: auto-replied\n\naway");
    post_mail("ann@mail.test", "From: ann@mail.test\nSubject: hello\nMessage-ID: <1@mail.test>\n\none");
    gateway.wait_until("a reply", |_| maildir("ann").len() == 1);
    assert!(maildir("ann")[0].contains("Subject: Re: hello"));
    gateway.terminate();

    post_mail("ann@mail.test", &format!("From: ann@mail.test\nMessage-ID: <2@mail.test>\n{WITH_FILE}"));
    let mut gateway = start(&home);
    gateway.wait_until("more replies", |_| maildir("ann").len() == 3);
    assert!(maildir("ann").iter().any(|mail| mail.contains("Z290IGNvbnRlbnQ")));
    let first = &home.model.dialogue(-1)[0];
    assert!(home.model.count() == 2 && first.contains("hello") && first.contains("one"), "{first}");
}

#[test]
#[ignore = "needs Dovecot"]
fn email_says_why_it_cannot_connect() {
    for (field, value, said) in [
        ("mailbox", "Nowhere", "the server said: Mailbox doesn't exist"),
        ("imap_host", "127.0.0.1", "certificate is for another host name"),
        ("imap_password", "wrong", "Authentication failed."),
    ] {
        let home = mail_home();
        home.edit("agent.yaml", |manifest| manifest["channels"]["email"][field] = value.into());
        assert!(!start_until(&home, said).terminate().printed().contains("Some("));
    }
}

#[test]
#[ignore = "needs aiosmtpd"]
fn email_takes_a_scheduled_delivery() {
    deliver(&mail_home(), json!({"mode": "email", "target": "bob@mail.test"}));
    assert!(maildir("bob")[0].contains("daily news"));
}
