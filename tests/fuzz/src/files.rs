//! What people write in a home.

use std::path::Path;

use demiurge_grants::{Capability, Phase};
use demiurge_packages::Recipe;
use demiurge_packages::lock::LockFile;
use demiurge_revisions::parsers::{fill, mask};
use demiurge_surface::consent::Signature;
use demiurge_surface::manifest::{
    AgentManifest, McpManifest, PipelinesManifest, ScheduleManifest, SlotManifest, ToolManifest,
};
use demiurge_surface::yaml::{self, Document};
use demiurge_surface::{Config, Cron, Env, Skill, edit};
use demiurge_trial::Cases;
use serde_json::Value;

use crate::text;

const FILE: &str = "agent.yaml";

pub fn capability(bytes: &[u8]) {
    let Ok(capability) = text(bytes).parse::<Capability>() else { return };
    assert!(capability.covers(&capability));
    assert_eq!(capability.to_string().parse().ok(), Some(capability));
}

pub fn cron(bytes: &[u8]) {
    let Ok(cron) = text(bytes).parse::<Cron>() else { return };
    assert!(!cron.describe().is_empty());
    // The clocks go forward within the hour.
    let zone = jiff::tz::TimeZone::get("Europe/Berlin").unwrap();
    let now = "2026-03-29T00:30:00Z".parse::<jiff::Timestamp>().unwrap().to_zoned_datetime(zone);
    assert!(cron.next_after(&now).is_none_or(|next| next > now));
}

pub fn env(bytes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let (path, value) = (folder.path().join(".env"), text(bytes));
    std::fs::write(&path, bytes).unwrap();
    if Env::load(&path).is_err() {
        std::fs::remove_file(&path).unwrap();
    }
    if !value.is_empty() && Env::store(&path, "FUZZED", &value).is_ok() {
        assert_eq!(Env::load(&path).unwrap().get("FUZZED"), Some(&*value));
    }
}

pub fn telemetry(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    _ = Env::load(file.path()).map(|env| demiurge_telemetry::Settings::read(&env));
}

pub fn lock(bytes: &[u8]) {
    let Ok(lock) = LockFile::parse(Path::new(FILE), &text(bytes)) else { return };
    LockFile::parse(Path::new(FILE), &serde_json::json!(lock).to_string()).unwrap();
}

pub fn signature(bytes: &[u8]) {
    // The key goes into a list of signers, where it must be two words of one line.
    let key = Signature { statement: String::new(), armored: text(bytes) }.public_key();
    assert!(key.is_none_or(|key| key.matches(char::is_whitespace).count() == 1));
}

pub fn policy(bytes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policy.yaml");
    std::fs::write(&path, bytes).unwrap();
    match demiurge_surface::policy::Layer::check(&path) {
        Ok(layer) => assert!(layer.terms().iter().all(|term| term.contains(": "))),
        Err(faults) => assert!(faults.to_string().contains("policy.yaml")),
    }
}

pub fn manifest(bytes: &[u8]) {
    let (path, text) = (Path::new(FILE), text(bytes));
    _ = Skill::parse("skill", path, &text);
    let Ok(document) = Document::parse(path, &text) else { return };
    let faults = [
        document.value::<AgentManifest>().err(),
        document.value::<Cases>().err(),
        document.value::<McpManifest>().err(),
        document.value::<PipelinesManifest>().err(),
        document.value::<ScheduleManifest>().err(),
        document.value::<SlotManifest>().err(),
        document.value::<ToolManifest>().err(),
        Config::parse(path, &text).err(),
        Recipe::parse(path, &text).err(),
    ];
    assert!(faults.into_iter().flatten().all(|faults| faults.to_string().contains(FILE)));
}

pub fn edit(bytes: &[u8]) {
    let (path, text) = (Path::new(FILE), text(bytes));
    let read = |text: &str| yaml::parse::<Value>(path, text);
    if let Ok(edited) = edit::set(path, &text, &["model", "model_name"], &"a: b") {
        assert_eq!(read(&edited).unwrap()["model"]["model_name"], "a: b");
    }
    if let Ok(edited) = edit::remove(path, &text, &["model", "provider"]) {
        assert!(read(&edited).unwrap()["model"].get("provider").is_none());
    }
    if let Ok(edited) = edit::remove_slot(path, &text, Phase::Input, "base_input") {
        read(&edited).unwrap();
    }
}

pub fn secrets(bytes: &[u8]) {
    let Some(masked) = mask(FILE, bytes).filter(|masked| masked.certain) else { return };
    // The masked text has nothing left to take, and takes back what was taken.
    assert!(mask(FILE, masked.text.as_bytes()).is_none_or(|again| again.values.is_empty()));
    let filled = text(&fill(FILE, masked.text.as_bytes(), |place| masked.values.get(place).map(String::as_str)));
    assert!(masked.values.values().all(|value| filled.contains(value)), "{filled}");
}
