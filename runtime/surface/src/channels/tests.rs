use super::*;

fn channels(yaml: &str) -> Channels {
    serde_saphyr::from_str(yaml).unwrap()
}

#[test]
fn each_channel_has_its_own_rule_for_targets() {
    let all = channels(
        "telegram: {allowed_users: [7], allowed_chats: [-9], reply_to_mode: off}
webhook: {delivery_targets: {status: 'https://example.test'}}
slack: {allowed_channels: [C1]}
mattermost:
matrix: {allowed_rooms: ['!a:b']}
email: {allowed_recipients: ['Ann <Ann@Example.test>']}",
    );
    for (channel, good, bad) in [
        ("telegram", "7", "8"),
        ("Telegram", "-9", "x"),
        ("webhook", "status", "other"),
        ("slack", "C1", "C2"),
        ("matrix", "!a:b", "!c:b"),
        ("email", "ann@example.test", "bob@example.test"),
    ] {
        assert_eq!(all.check_target(channel, good), Ok(()));
        assert!(all.check_target(channel, bad).unwrap_err().contains(bad));
    }
    assert_eq!(all.check_target("mattermost", "any"), Ok(()));
    assert!(channels("{}").check_target("slack", "C1").unwrap_err().contains("channels.slack"));
}

#[test]
fn a_block_may_take_its_own_name_and_give_a_type() {
    let named = channels("Ops-Hook: {type: Webhook, enabled: true, port: 9}\nirc: {enabled: false, nick: x}");
    assert!(matches!(named.get("ops_hook"), Some(ChannelSettings::Webhook(settings)) if settings.port == 9));
    assert_eq!(named.iter().count(), 1);
    let error = serde_saphyr::from_str::<Channels>("slak: {enabled: true}").unwrap_err();
    assert!(error.to_string().contains("did you mean `slack`"), "{error}");
}

#[test]
fn credentials_are_not_printed() {
    let printed = format!("{:?}", channels("webhook: {token: hunter2, callback_url: 'https://h.test/hunter2'}"));
    assert!(!printed.contains("hunter2"));
}

#[test]
fn only_a_sole_sender_is_an_operator_unasked() {
    let operators = |yaml| channels(yaml).get("telegram").unwrap().rules().operators();
    assert_eq!(operators("telegram: {allowed_users: [1]}"), ["1"]);
    assert!(operators("telegram: {allowed_users: [1, 2]}").is_empty());
    assert_eq!(operators("telegram: {allowed_users: [1, 2], operators: [2]}"), ["2"]);
}

#[test]
fn email_senders_need_proof_or_explicit_trust() {
    let faults = channels("email: {enabled: true, smtp_host: h, imap_host: h, allowed_senders: [a@b.test]}").faults();
    assert!(matches!(&faults[..], [(_, cause)] if cause.contains("authserv_id")), "{faults:?}");
}

#[test]
fn a_channel_cannot_take_the_terminals_name() {
    assert!(serde_saphyr::from_str::<Channels>("CLI: {type: webhook}").is_err());
}
