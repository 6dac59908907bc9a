//! Which provider, model and key are chosen.

use demiurge_egress::Secrets;
use demiurge_providers::{Overrides, PRESETS, Profile};
use demiurge_surface::{Config, Env, config::BUILTIN_PROVIDERS, manifest::ModelSettings};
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
    assert!(error("xai").contains("set XAI_API_KEY"));
    assert!(error("local").contains("pass --model"));
}

#[tokio::test]
async fn a_local_server_needs_no_key() {
    let server = Server::playing([saying("ok")]).await;
    greet(&*provider("local", json!({"custom": {"local": {"base_url": server.url}}}))).await.unwrap();
    assert!(!server.seen.lock()[0].headers.contains_key("authorization"));
}

#[test]
fn the_openai_preset_keeps_to_chat_completions_at_another_address() {
    let mode = |changes| {
        let settings = json!({"providers": {"builtin": {"openai": changes}}}).to_string();
        let config = Config::parse("config.yaml".as_ref(), &settings).unwrap();
        let secrets = Secrets::new(tempfile::tempdir().unwrap().path(), Env::default());
        Profile::find("openai", &config.providers, &secrets).unwrap().api_mode.to_string()
    };
    assert_eq!(mode(json!({})), "openai-responses");
    assert_eq!(mode(json!({"base_url": "https://api.openai.com/v1/"})), "openai-responses");
    assert_eq!(mode(json!({"base_url": "http://127.0.0.1:1/v1"})), "openai-chat");
    assert_eq!(mode(json!({"base_url": "http://127.0.0.1:1/v1", "api_mode": "openai-responses"})), "openai-responses");
    assert_eq!(mode(json!({"api_mode": "openai-chat"})), "openai-chat");
}

#[tokio::test]
async fn a_custom_provider_keeps_an_id_that_a_preset_has_since_taken() {
    let server = Server::playing([saying("ok")]).await;
    greet(&*provider("groq", json!({"custom": {"groq": {"base_url": server.url}}}))).await.unwrap();
    assert!(!server.seen.lock()[0].headers.contains_key("authorization"), "it is not sent the preset's key");
}

#[test]
fn the_loader_knows_every_preset() {
    assert_eq!(PRESETS.each_ref().map(|preset| preset.id), BUILTIN_PROVIDERS);
}
