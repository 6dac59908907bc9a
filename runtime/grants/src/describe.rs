//! What each capability opens, in plain words, for a person who is deciding whether to allow it.

use crate::tables::Takes;
use crate::{Capability, Folder, HostPattern, Pattern, Root, Target};

impl Capability {
    /// A phrase that completes "It can …".
    pub fn describe(&self) -> String {
        let target = match (self.name().takes(), self.target()) {
            (_, Target::Folder(folder)) => place(folder),
            (_, Target::Host(host)) => address(host),
            (_, Target::Secret { name, host }) => format!("the secret {name} in requests to {}", address(host)),
            (Takes::Key, Target::Named(Pattern::Exact(key))) => format!("the key {key}"),
            (Takes::Key, Target::Named(Pattern::Prefix(start))) => format!("the keys starting with {start}"),
            (Takes::Key | Takes::Nothing, _) => "all".into(),
            (Takes::NameOf(noun) | Takes::OptionalNameOf(noun), target) => which(noun, target),
            (Takes::Model, Target::Bare) => "the turn's own model".into(),
            (Takes::Model, target) => which("model", target),
            (Takes::Secret | Takes::SecretAtHost, target) => which("secret", target),
            (Takes::Folder, _) => EVERY_FOLDER.into(),
            (Takes::Host, _) => "any public address".into(),
        };
        self.name().words().replace("{}", &target)
    }
}

const EVERY_FOLDER: &str = "the whole workspace, the session's folder and the core's data folders";

fn which(noun: &str, target: &Target) -> String {
    match target {
        Target::Named(Pattern::Exact(name)) => format!("the {noun} {name}"),
        Target::Named(Pattern::Prefix(start)) if !start.is_empty() => {
            format!("any {noun} whose name starts with {start}")
        }
        _ => format!("any {noun}"),
    }
}

fn place(folder: &Folder) -> String {
    let below = folder.below().join("/");
    match (folder.root(), below.is_empty()) {
        (Root::Workspace, true) => "the whole workspace".into(),
        (Root::Workspace, false) => format!("the folder {below} of the workspace"),
        (Root::Core, true) => "the core's data folders".into(),
        (Root::Core, false) => format!("the core's {below} folder"),
        (Root::Session, true) => "the session's folder".into(),
        (Root::Session, false) => format!("the folder {below} of the session"),
        (Root::Own, _) => "a lasting folder of its own".into(),
    }
}

fn address(host: &HostPattern) -> String {
    let text = host.to_string();
    text.strip_prefix("*.").map_or_else(|| text.clone(), |domain| format!("any host under {domain}"))
}
