//! What a model or a sender writes.

use demiurge_cli::parsers as terminal;
use demiurge_gateway::parsers::{
    for_matrix, for_slack, for_telegram, from_slack, read_completion, read_mail, split, vouches_for,
};
use demiurge_surface::channels::MessageFormat;
use demiurge_tools::parsers::{Line, Verdict, judge};

use crate::text;

pub fn command(bytes: &[u8]) {
    let verdict = |command: &str| judge(command, &|path| !path.starts_with('/'));
    if let Verdict::Harmless(script) = verdict(&text(bytes))
        && let Verdict::Harmless(again) = verdict(&script)
    {
        assert_eq!(script, again);
    }
    // What a rule allows by its words is what the shell is then given.
    let words = |line: &Line| Vec::from_iter(line.commands.iter().map(|command| command.words.clone()));
    let line = Line::read(&text(bytes), true);
    if let Some(again) =
        line.script.as_ref().map(|script| Line::read(script, true)).filter(|again| again.script.is_some())
    {
        assert_eq!(words(&line), words(&again));
    }
}

pub fn completion(bytes: &[u8]) {
    if let Ok(completion) = read_completion(bytes, "assistant") {
        assert!(!completion.text.trim().is_empty() || !completion.attachments.is_empty());
    }
}

pub fn mail(bytes: &[u8]) {
    let text = text(bytes);
    let header =
        |line| str::strip_prefix(line, "Received:").map_or(("Authentication-Results", line), |hop| ("Received", hop));
    if vouches_for("a.test", "mx.test", &Vec::from_iter(text.split('\n').map(header))) {
        assert!(text.to_ascii_lowercase().contains('='));
    }
    if let Some(mail) = mail_parser::MessageParser::new().parse(bytes) {
        read_mail(&mail, "sender@a.test".into(), Some("hi"));
    }
}

pub fn markdown(bytes: &[u8]) {
    let (text, units) = (text(bytes), |text: &str| text.encode_utf16().count() as u64);
    assert!(split(&text, 200).iter().all(|part| units(part) <= 200));

    let lines = terminal::markdown(&text, 20);
    assert!(!lines.iter().any(|line| line.as_str().contains(terminal::is_unsafe)));

    let slack = for_slack(&text);
    assert!(slack.split('<').skip(1).all(|rest| rest.to_ascii_lowercase().starts_with("http")), "{slack}");
    from_slack(&text);

    let matrix = for_matrix(&text);
    let mut tags = matrix.split('<').skip(1).map(|rest| rest.trim_start_matches('/').split('>').next().unwrap());
    assert!(tags.all(|tag| ["strong", "em", "del", "code", "pre", "br"].contains(&tag)), "{matrix}");

    let (plain, entities) = for_telegram(&text, MessageFormat::MarkdownV2, true);
    let end = |entity: &serde_json::Value| entity["offset"].as_u64().unwrap() + entity["length"].as_u64().unwrap();
    assert!(entities.iter().all(|entity| end(entity) <= units(&plain)));
}

pub fn response(bytes: &[u8]) {
    for reply in demiurge_providers::parsers::replies(bytes).into_iter().flatten() {
        // A provider refuses a history in which results cannot be told apart.
        let ids: std::collections::HashSet<_> = reply.tool_calls.iter().map(|call| &call.id).collect();
        assert!(ids.len() == reply.tool_calls.len() && ids.iter().all(|id| !id.is_empty()));
    }
}

pub fn attachment(bytes: &[u8]) {
    assert!(demiurge_tools::media::plain_text(bytes).is_none_or(|text| !text.contains('\0')));
}

pub fn mention(bytes: &[u8]) {
    let text = text(bytes);
    for name in demiurge_cli::parsers::mentioned(&text) {
        assert!(text.contains(&format!("@{name}")) || text.contains(&format!("@\"{name}\"")));
    }
}
