//! Libraries that a slot or tool imports, and that its environment lacks.

use std::sync::Arc;

use demiurge_surface::consent::Origin;
use demiurge_surface::{Component, Core, Fault};

use crate::error::Error;
use crate::runner::Runner;

impl Runner {
    /// Imports each entrypoint in an instance without grants, and gives a fault for each that lacks a library.
    pub async fn missing_libraries(&self, core: &Arc<Core>) -> Result<Vec<Fault>, Error> {
        let mut missing = Vec::new();
        for component in core.components() {
            let prepared = match self.0.programs.of(&self.0.sandbox, core, component).await {
                // Files that cannot be read are for `build` to report.
                Err(Error::Files(_)) => continue,
                prepared => prepared?,
            };
            missing.extend(self.check(core, component, prepared).await?.filter(is_missing_library));
        }
        Ok(missing)
    }
}

/// Adds what to do, if the fault is that of a missing library.
pub(crate) fn with_remedy(fault: Fault, component: &Component) -> Fault {
    if !is_missing_library(&fault) {
        return fault;
    }
    fault.hint(match (component.origin(), &component.authority.environment) {
        (Origin::Package(package), Some(_)) => format!(
            "the package's recipe must list that library under `dependencies`; `demiurge package upgrade {} --core {}` \
             installs them",
            package.id, package.core
        ),
        _ => "if that is a library, add it with `demiurge deps add`".to_owned(),
    })
}

/// Python's own report of a top-level module that nothing has.
fn is_missing_library(fault: &Fault) -> bool {
    let name =
        fault.message.strip_prefix("ModuleNotFoundError: No module named '").and_then(|rest| rest.strip_suffix('\''));
    name.is_some_and(|name| !name.contains('.'))
}
