//! What follows from a part of a core being a package's: its standing, and the settings that it may not make.

use std::collections::HashMap;

use demiurge_grants::Name;

use super::ways_out::Cores;
use super::{Loader, Loading};
use crate::consent::{Origin, PackageRecord, PackageRef, TrustLevel};
use crate::manifest::{Approval, ApprovalPolicy};
use crate::yaml::Document;
use crate::{Core, Role, Trust};

/// The path that stands for a core as a whole.
pub(super) const WHOLE_CORE: &str = "agent.yaml";

impl Loading<'_> {
    /// A packaged core's `agent.yaml` is the package's own text, so it keeps only the approvals that tighten.
    pub(super) fn drop_operators_settings(&mut self, document: &Document) {
        let Some(package) = &self.core.packaged else { return };
        let written = std::mem::take(&mut self.core.manifest.approval);
        let Approval { default, tools, capabilities, risks, schedules, .. } = written.clone();
        let is_old = self.consent.record(WHOLE_CORE).is_some_and(|record| record.trust == TrustLevel::PredatesMarks);
        let schedules = if is_old { schedules } else { Default::default() };
        let kept = Approval { default, tools, capabilities, risks, schedules, ..Approval::default() };
        if kept != written {
            let message = format!("this core belongs to the package `{}`, and only the operator approves", package.id);
            let hint = "remove `rules`, `known` and `schedules`, which are ignored";
            self.core.problems.push(document.fault(&["approval"], message).hint(hint));
        }
        self.core.manifest.approval = kept;
    }

    /// Gives every part of the core the standing of its package. `loader` reads any other core that a grant leads to.
    pub(super) fn settle_trust(&mut self, loader: Loader<'_>) {
        let (by_path, watches) = {
            let (core, consent) = (&self.core, &self.consent);
            let (cores, mut known) = (Cores::new(loader, core), HashMap::new());
            let code = core.components().map(|component| match component.origin() {
                Origin::Operator => (component.path.as_str(), None),
                Origin::Package(package) => (component.path.as_str(), Some(package.clone())),
            });
            let skills = core.skills.iter().map(|skill| skill.folder.as_ref().unwrap_or(&skill.path));
            let texts = skills.chain(core.schedules.iter().map(|schedule| &schedule.path));
            let parts = code
                .chain(texts.map(|path| (path.as_str(), consent.owner(path))))
                .chain(core.mcp_servers.iter().map(|server| (server.path.as_str(), server.package.clone())))
                .chain([(WHOLE_CORE, core.packaged.clone())]);
            let mut by_path = HashMap::new();
            for (path, package) in parts.filter_map(|(path, package)| Some((path, package?))) {
                let record = consent.record(path);
                let trust = known.entry((package.clone(), record.is_some()));
                by_path.insert(
                    path.to_owned(),
                    trust.or_insert_with(|| trust_of_package(&cores, core, package, record)).clone(),
                );
            }
            (by_path, cores.into_watches())
        };
        if by_path.is_empty() {
            return;
        }
        let (core, trust_of) = (&mut self.core, |path: &str| by_path.get(path).cloned().unwrap_or_default());
        watches.into_iter().for_each(|watch| core.watch.absorb(watch));
        core.trust = trust_of(WHOLE_CORE);
        core.change_components(|component| {
            component.trust = trust_of(&component.path);
            if let Role::Tool(tool) = &mut component.role {
                guard(&mut tool.approval_policy, &component.trust);
            }
        });
        for server in &mut core.mcp_servers {
            server.trust = trust_of(&server.path);
            guard(&mut server.manifest.approval_policy, &server.trust);
        }
        for skill in &mut core.skills {
            skill.trust = trust_of(skill.folder.as_ref().unwrap_or(&skill.path));
        }
        for schedule in &mut core.schedules {
            schedule.trust = trust_of(&schedule.path);
        }
    }
}

/// A package's content that has no record here is untrusted, whichever repository it names.
fn trust_of_package(cores: &Cores<'_>, core: &Core, package: PackageRef, record: Option<&PackageRecord>) -> Trust {
    // The operator can also give the grant to one part, under `capabilities.slots`.
    let mut parts = core.components().filter(|one| matches!(one.origin(), Origin::Package(owner) if *owner == package));
    let holds_private = record.is_some_and(|record| record.grants().holds(Name::ConversationPrivate))
        || parts.any(|part| part.grants().holds(Name::ConversationPrivate));
    let holds_private =
        holds_private && !crate::rules::Rulebook::new(core, &[]).denies_outright(Name::ConversationPrivate);
    let way_out = cores.way_out(&package, record);
    Trust::of(package, record.map_or(TrustLevel::Untrusted, |record| record.trust), way_out, holds_private)
}

/// An untrusted package that asks for `auto` gets `guarded`. The operator's settings are applied later, and can undo that.
fn guard(policy: &mut ApprovalPolicy, trust: &Trust) {
    if trust.untrusted_package().is_some() {
        *policy = (*policy).max(ApprovalPolicy::Guarded);
    }
}
