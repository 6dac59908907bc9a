//! Stops the packages that the policy does not admit, such as one whose signer's key has been revoked.

use std::collections::BTreeMap;
use std::path::Path;

use super::Loading;
use super::packages::WHOLE_CORE;
use crate::consent::{Libraries, PackageRecord};
use crate::{Fault, names};

impl Loading<'_> {
    /// A stopped package's slots stay in their pipelines and fail, so that a hook which guards something goes on
    /// guarding it. Its other parts are left out, and a child core of its does not load.
    pub(super) fn stop_packages(&mut self, agents: &Path) {
        if !self.core.policy.restricts_packages() {
            return;
        }
        let lib = self.core.roots.lib.clone();
        let libraries = self.list(&lib);
        let core = &self.core;
        // The operator's own slot can have its entrypoint in a package's library.
        let code = core.components().flat_map(|one| [one.path.clone(), one.entrypoint.file.clone()]);
        let paths = code
            .chain(core.skills.iter().map(|skill| skill.folder.as_ref().unwrap_or(&skill.path).clone()))
            .chain(core.schedules.iter().map(|schedule| schedule.path.clone()))
            .chain(core.mcp_servers.iter().map(|server| server.path.clone()))
            .chain(libraries.iter().map(|name| names::join(&lib, name)));
        let whole = core.packaged.as_ref().map(|_| WHOLE_CORE.to_owned());

        let (mut verdicts, mut stopped, mut faults) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for path in whole.into_iter().chain(paths) {
            let Some(package) = self.consent.owner(&path) else { continue };
            let record = self.consent.record(&path);
            let verdict = verdicts.entry((package.clone(), record.is_some())).or_insert_with(|| {
                let stray = PackageRecord { edited: true, ..PackageRecord::unapproved(package.clone(), Vec::new()) };
                let cause = core.policy.admit_installed(record.unwrap_or(&stray), agents).err()?;
                let message = format!("the package `{package}` is stopped, since {cause}");
                let (id, owner) = (&package.id, &package.core);
                let hint = format!("run `demiurge package upgrade {id} --core {owner}`, or uninstall it");
                faults.push(Fault::new(core.root.join(&path), &message).hint(hint));
                Some(message)
            });
            stopped.extend(verdict.clone().map(|message| (path, message)));
        }
        if stopped.is_empty() {
            return;
        }

        let core = &mut self.core;
        if stopped.contains_key(WHOLE_CORE) { &mut self.faults } else { &mut core.problems }.extend(faults);
        core.tools.retain(|tool| !stopped.contains_key(&tool.path));
        core.commands.retain(|command| !stopped.contains_key(&command.path));
        core.skills.retain(|skill| !stopped.contains_key(skill.folder.as_ref().unwrap_or(&skill.path)));
        core.schedules.retain(|schedule| !stopped.contains_key(&schedule.path));
        core.mcp_servers.retain(|server| !stopped.contains_key(&server.path));
        let is_stopped = |name: &String| stopped.contains_key(&names::join(&lib, name));
        core.change_components(|one| {
            one.stopped = stopped.get(&one.path).or_else(|| stopped.get(&one.entrypoint.file)).cloned();
            match &mut one.authority.libraries {
                Libraries::AllBut(hidden) => hidden.extend(libraries.iter().filter(|name| is_stopped(name)).cloned()),
                Libraries::Only(visible) => visible.retain(|name| !is_stopped(name)),
            }
        });
    }
}
