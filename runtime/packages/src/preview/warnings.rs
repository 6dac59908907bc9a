//! The combinations of grants that deserve a warning, and the grant that a secret still lacks.

use std::collections::BTreeSet;

use demiurge_grants::{Capability, Folder, Name, Root, Target};
use demiurge_surface::manifest::Transport;
use demiurge_surface::yaml;
use serde_json::Value;

use super::Preview;
use crate::options::host_of;
use crate::text::inert;

/// What a package as a whole can get at. Its parts can hand things to each other, so they are judged together.
#[derive(Default)]
pub(super) struct Exposure {
    pub conversation: bool,
    files: bool,
    /// Its ways out, such as a host or a tool.
    network: BTreeSet<String>,
    writes_workspace: bool,
    runs_a_program: bool,
    secrets: BTreeSet<String>,
}

impl Exposure {
    pub fn hold<'a>(&mut self, grant: &Capability, tools: impl Iterator<Item = &'a String>) {
        match (grant.name(), grant.target()) {
            (Name::NetworkFetch, Target::Host(host)) => drop(self.network.insert(host.to_string())),
            (Name::NetworkFetch, _) => drop(self.network.insert("any public address".into())),
            (Name::FsRead | Name::FsWrite, Target::Folder(folder)) if folder.root() == Root::Own => {}
            (Name::FsRead | Name::FsWrite, _) => self.files = true,
            (Name::SecretBind, Target::Named(name)) => drop(self.secrets.insert(name.to_string())),
            _ => {}
        }
        self.writes_workspace |= grant.covers(&Capability::folder(Name::FsWrite, Folder::whole(Root::Workspace)));
        for tool in tools {
            self.files |= matches!(tool.as_str(), "read_file" | "search_files" | "terminal");
            if matches!(tool.as_str(), "web_extract" | "web_search" | "terminal") || tool.ends_with("__*") {
                self.network.insert(format!("what the tool {tool} reaches"));
            }
        }
    }

    pub fn serve(&mut self, transport: Transport) {
        self.conversation = true;
        self.runs_a_program |= transport == Transport::Stdio;
        self.network.insert("its MCP server".into());
    }

    pub fn warnings(self) -> Vec<String> {
        let join = |items: BTreeSet<String>| Vec::from_iter(items).join(", ");
        let in_hand = match (self.conversation, self.files) {
            (true, true) => "the conversation and the files that it can read",
            (true, false) => "the conversation and its attachments",
            (false, true) => "the files that it can read",
            (false, false) => "the session's attachments",
        };
        let warnings = [
            (!self.network.is_empty())
                .then(|| format!("It can send {in_hand} over the network, to: {}.", join(self.network))),
            self.writes_workspace
                .then(|| "It can write the whole workspace, and so plant code that you later run.".into()),
            self.runs_a_program.then(|| {
                "Its MCP server is a native program outside the Python sandbox, with the workspace and the network."
                    .into()
            }),
            (!self.secrets.is_empty())
                .then(|| format!("It can read, and so pass on, the value of: {}.", join(self.secrets))),
        ];
        warnings.iter().flatten().map(|warning: &String| inert(warning)).collect()
    }
}

impl Preview {
    /// Says which `--grant` a secret needs if no grant names a host, taking the hosts from the package's `config.yaml`s.
    pub(crate) fn suggest_hosts<'a>(&mut self, configs: impl IntoIterator<Item = &'a Vec<u8>>) {
        let idle: Vec<_> = self.secrets.iter().filter(|secret| secret.hosts.is_empty() && !secret.bound).collect();
        if idle.is_empty() {
            return;
        }
        let parsed =
            configs.into_iter().filter_map(|bytes| yaml::parse::<Value>("", std::str::from_utf8(bytes).ok()?).ok());
        let hosts = parsed.flat_map(|config| {
            let values = config.as_object().into_iter().flatten().filter_map(|(_, value)| host_of(value.as_str()?));
            values.collect::<Vec<_>>()
        });
        // The operator may paste the flags into a shell.
        let plain =
            |host: &String| host.len() < 100 && host.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c));
        let mut hosts: BTreeSet<String> = hosts.filter(plain).collect();
        if hosts.is_empty() {
            hosts.insert("HOST".into());
        }
        let flags: String = hosts.iter().take(4).map(|host| format!(" --grant network.fetch:{host}")).collect();
        let notes = idle.iter().map(|secret| {
            format!(
                "The secret option {0} goes nowhere, since no grant names a host. Add{flags}, now or with `demiurge package \
                 approve`; or --grant secret.bind:{0} if the package must see the value.",
                secret.option
            )
        });
        self.notes.extend(notes.collect::<Vec<_>>());
    }
}
