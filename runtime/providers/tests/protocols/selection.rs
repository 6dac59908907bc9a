//! Which provider, model and key are chosen.

use demiurge_providers::{Overrides, PRESETS};
use demiurge_surface::{config::BUILTIN_PROVIDERS, manifest::ModelSettings};
use serde_json::json;

use crate::server::*;

fn flag(provider: &str) -> Overrides {
    Overrides { provider: Some(provider.into()), ..Overrides::default() }
}

#[test]
fn the_flag_comes_before_the_core_and_the_core_before_the_hosts_default() {
    let core =
        ModelSettings { provider: Some("zai".into()), model_name: Some("mine".into()), ..ModelSettings::default() };
    let chosen = |default, flags, core: &ModelSettings| {
        let (provider, model) = providers(json!({"default": default}), flags).choice(core);
        format!("{provider} {}", model.unwrap())
    };
    assert_eq!(chosen(Some("openai"), flag(" MiniMax_CN"), &core), "minimax-cn mine");
    assert_eq!(chosen(Some("openai"), flag("auto"), &core), "zai mine");
    assert_eq!(chosen(Some("openai"), Overrides::default(), &ModelSettings::default()), "openai gpt-5.5");
    assert_eq!(chosen(None, Overrides::default(), &ModelSettings::default()), "fake fake/demo");
    assert_eq!(
        chosen(None, Overrides { fake_script: Some("s.json".into()), ..Overrides::default() }, &core),
        "fake mine"
    );
}

#[test]
fn what_is_missing_is_named() {
    let local = json!({"custom": {"local": {"base_url": "http://127.0.0.1:1"}}});
    let error = |id| providers(local.clone(), flag(id)).model(&ModelSettings::default()).err().unwrap().to_string();
    assert!(error("opnai").ends_with("did you mean `openai`?"));
    assert!(error("deepseek").contains("set DEEPSEEK_API_KEY"));
    assert!(error("local").contains("pass --model"));
}

#[tokio::test]
async fn a_local_server_needs_no_key() {
    let server = Server::playing([saying("ok")]).await;
    greet(&*provider("local", json!({"custom": {"local": {"base_url": server.url}}}))).await.unwrap();
    assert!(!server.seen.lock()[0].headers.contains_key("authorization"));
}

#[test]
fn the_loader_knows_every_preset() {
    assert_eq!(PRESETS.each_ref().map(|preset| preset.id), BUILTIN_PROVIDERS);
}
