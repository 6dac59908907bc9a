//! Reads the folders that hold one YAML file for each thing: schedules and MCP servers.

use std::collections::HashMap;

use super::Loading;
use crate::consent::ServerRequest;
use crate::manifest::McpManifest;
use crate::{Fault, FaultKind, Faults, McpServer, Schedule, Trust, names};

impl Loading<'_> {
    /// A faulty schedule is left out, so that it stops no other.
    pub(super) fn read_schedules(&mut self) {
        for found in self.declarations(self.core.roots.schedules.clone()) {
            match found.map_err(Faults::from).and_then(|(_, path, text)| Schedule::parse(&self.core, &path, &text)) {
                Ok(schedule) => self.core.schedules.push(schedule),
                Err(faults) => self.core.problems.extend(faults),
            }
        }
    }

    /// A faulty server is left out, and the core runs without its tools.
    pub(super) fn read_mcp_servers(&mut self) {
        for found in self.declarations(self.core.roots.mcp.clone()) {
            let Some((id, path, text)) = self.keep(found) else { continue };
            let manifest = match McpManifest::parse(&self.core.root.join(&path), &text) {
                Ok(manifest) => manifest,
                Err(faults) => {
                    self.core.problems.extend(faults);
                    continue;
                }
            };
            let request =
                ServerRequest { variables: manifest.variables(), settings: manifest.settings().values().collect() };
            match self.consent.admit_server(&path, &request) {
                Ok(()) => {
                    let package = self.consent.owner(&path);
                    self.core.mcp_servers.push(McpServer { id, package, path, manifest, trust: Trust::default() });
                }
                Err(problem) => {
                    let fault = Fault::new(self.core.root.join(problem.path), problem.message);
                    self.core.problems.push(fault.kind(FaultKind::NeedsConsent));
                }
            }
        }
    }

    /// The id, the path and the text of each YAML file in `folder`.
    fn declarations(&mut self, folder: String) -> Vec<Result<(String, String, String), Fault>> {
        let (mut found, mut taken) = (Vec::new(), HashMap::new());
        for name in self.list(&folder) {
            let is_yaml = |extension: &str| ["yaml", "yml"].contains(&extension.to_lowercase().as_str());
            let Some((id, _)) = name.rsplit_once('.').filter(|(_, extension)| is_yaml(extension)) else { continue };
            let path = names::join(&folder, &name);
            found.push(match taken.insert(id.to_owned(), path.clone()) {
                Some(first) => Err(Fault::new(self.core.root.join(path), format!("the id `{id}` is taken by {first}"))
                    .hint("rename one of the two files")),
                None => self.read_text(&path).map(|text| (id.to_owned(), path, text)),
            });
        }
        found
    }
}
