//! Compiles a core's code ahead of its first use.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use demiurge_grants::{Denial, Grants, Lane, Role};
use demiurge_sandbox::{CORE, Ending};
use demiurge_surface::{Component, Core, Fault};

use crate::call::{Call, TurnInfo};
use crate::clients;
use crate::code::{Prepared, compile_below, in_guest};
use crate::error::Error;
use crate::guest::Guest;
use crate::runner::Runner;

#[derive(Debug, Default)]
pub struct Build {
    /// The Python files that were compiled.
    pub modules: usize,
    /// The slots and tools whose entrypoints were checked.
    pub components: usize,
    pub faults: Vec<Fault>,
}

impl Runner {
    /// Compiles every slot, tool, command and library, then confirms in instances without grants that each entrypoint exists.
    pub async fn build(&self, core: &Arc<Core>) -> Result<Build, Error> {
        self.build_only(core, &core.components().cloned().collect::<Vec<_>>()).await
    }

    /// As [`Runner::build`], for these components and the libraries.
    pub async fn build_only(&self, core: &Arc<Core>, components: &[Arc<Component>]) -> Result<Build, Error> {
        let (sandbox, lib) = (&self.0.sandbox, core.root.join(&core.roots.lib));
        let mut build = Build { components: components.len(), ..Build::default() };
        let mut files = BTreeMap::new();
        if lib.is_dir() {
            files = build.note(compile_below(sandbox, &lib, &in_guest(&core.roots.lib)).await)?.unwrap_or_default();
        }
        for component in components {
            let Some(prepared) = build.note(self.0.programs.of(sandbox, core, component).await)? else { continue };
            files.extend(prepared.files.clone());
            build.faults.extend(self.check(core, component, prepared).await?);
            // So that the first turn finds its component in the cache.
            sandbox.imports(clients::interfaces(component, usual_role(core, component))).await?;
        }
        // And what the checks have imported in its snapshot.
        sandbox.update_snapshots().await;
        build.modules = files.len();
        for (path, code) in files {
            let Some(syntax) = code.fault() else { continue };
            let file = core.root.join(Path::new(&path).strip_prefix(CORE).unwrap_or(Path::new(&path)));
            build
                .faults
                .push(Fault { line: syntax.line.map(|line| line as usize), ..Fault::new(file, &syntax.message) });
        }
        build.faults.sort_by(|a, b| (&a.path, a.line).cmp(&(&b.path, b.line)));
        build.faults.dedup_by(|a, b| (&a.path, a.line, &a.message) == (&b.path, b.line, &b.message));
        Ok(build)
    }

    /// The machine code that a first turn of this core needs, for a program to carry.
    pub async fn portable_code(&self, core: &Arc<Core>) -> Result<Vec<u8>, Error> {
        self.build(core).await?;
        Ok(self.0.sandbox.portable_code().await?)
    }

    pub(crate) async fn check(
        &self,
        core: &Arc<Core>,
        component: &Component,
        prepared: Arc<Prepared>,
    ) -> Result<Option<Fault>, Error> {
        let mut bare = component.clone();
        bare.authority.grants = Grants::default();
        let (role, turn) = (usual_role(core, component), Arc::new(TurnInfo::default()));
        let call =
            Call { core, component: &bare, role, turn: &turn, text: "", response: "", arguments: None, nesting: 0 };
        let guest = Guest::new(self.0.clone(), &call, prepared.clone(), Vec::new(), Default::default(), None);
        let job = self.job(&call, &prepared, guest, None);
        let finished = self
            .0
            .sandbox
            .check(job, prepared.program.clone(), if matches!(role, Role::Slot(..)) { 1 } else { 2 })
            .await?;
        let (Ending::Raised(report) | Ending::Timeout(report) | Ending::OutOfMemory(report)) = finished.ending else {
            return Ok(None);
        };
        let cause = report.lines().last().unwrap_or_default();
        // A syntax error is reported from the file that has it. Code that uses a grant while it is imported cannot be
        // followed any further here, and that is no fault where the grant is held.
        let has_syntax_fault = prepared.files.values().filter_map(|code| code.fault()).any(|one| one.message == cause);
        let is_denial = cause.contains(Denial::OPENING) && !component.grants().is_empty();
        if has_syntax_fault || is_denial {
            return Ok(None);
        }
        let (file, line) =
            last_frame(&report).map_or((component.entrypoint.file.as_str(), None), |(file, line)| (file, Some(line)));
        Ok(Some(crate::missing::with_remedy(Fault { line, ..Fault::new(core.root.join(file), cause) }, component)))
    }
}

impl Build {
    /// A file that cannot be read is one more fault, and no reason to stop.
    fn note<T>(&mut self, step: Result<T, Error>) -> Result<Option<T>, Error> {
        match step {
            Err(Error::Files(faults)) => self.faults.extend(faults.0),
            step => return step.map(Some),
        }
        Ok(None)
    }
}

fn usual_role(core: &Core, component: &Component) -> Role {
    component.runs_as(core.lane(component).unwrap_or(Lane::Serial))
}

fn last_frame(report: &str) -> Option<(&str, usize)> {
    report.lines().rev().find_map(|line| {
        let (file, rest) = line.strip_prefix("  File \"")?.split_once("\", line ")?;
        Some((file, rest.split(',').next()?.parse().ok()?)).filter(|_| !file.starts_with(['/', '<']))
    })
}
