//! A core with less authority than its files give it, for trying code that nobody has approved yet.

use demiurge_grants::Capability;

use crate::Core;

impl Core {
    /// This core without MCP servers, without grants for its model, and with only those grants of its slots and tools
    /// that `keep` accepts.
    #[must_use]
    pub fn narrowed(mut self, keep: impl Fn(&Capability) -> bool) -> Self {
        self.mcp_servers.clear();
        self.manifest.capabilities = Default::default();
        self.change_components(|component| {
            component.authority.grants.retain(&keep);
            component.authority.secrets.clear();
        });
        self
    }
}
