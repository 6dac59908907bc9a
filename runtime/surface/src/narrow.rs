//! A core with less authority than its files give it, for trying code that nobody has approved yet.

use std::sync::Arc;

use demiurge_grants::Capability;

use crate::Core;

impl Core {
    /// This core without MCP servers, without grants for its model, and with only those grants of its slots and tools
    /// that `keep` accepts.
    #[must_use]
    pub fn narrowed(mut self, keep: impl Fn(&Capability) -> bool) -> Self {
        self.mcp_servers.clear();
        self.manifest.capabilities = Default::default();
        let in_pipelines =
            self.pipelines.iter_mut().flat_map(|pipeline| pipeline.serial.iter_mut().chain(&mut pipeline.parallel));
        for component in self.slots.iter_mut().chain(&mut self.tools).chain(in_pipelines) {
            let authority = &mut Arc::make_mut(component).authority;
            authority.grants.retain(&keep);
            authority.secrets.clear();
        }
        self
    }
}
