//! How far one rule matches one call.
//!
//! A rule loosens a call only if it matches all of it, and tightens one as soon as it matches any of it. So
//! `touch a; rm b` is not allowed by a rule on `touch`, and is denied by one on `rm`.

use demiurge_grants::{Capability, Grants, Name, Root, Target};

use super::{Call, Command, Hosts, Lifting, Paths, Rule, Tools, Touched};
use crate::ApprovalPolicy;

/// The later is the closer match. A rule fits a call as well as its worst condition does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// The call's text does not show what it will run.
    Unknown,
    /// The call gets at least the rule's policy, and later rules are still tried.
    Partial,
    /// The call gets the rule's policy.
    Full,
}

impl Fit {
    pub fn when(holds: bool) -> Self {
        if holds { Self::Full } else { Self::No }
    }

    /// Full if all of `fits` are, and partial if any matches at all.
    fn of_each(fits: impl Iterator<Item = Self>) -> Self {
        fits.reduce(|all, next| if all == next { all } else { Self::Partial }).unwrap_or(Self::No)
    }

    fn at_most_partial(self) -> Self {
        self.min(Self::Partial)
    }
}

impl Rule {
    /// `command` is the one command of the call's line that is being judged.
    pub(super) fn fit(&self, call: &Call<'_>, command: Option<&Command>) -> Fit {
        let ceiling = match call.lifting {
            Lifting::Any => Fit::Full,
            Lifting::ByPath if self.path.is_some() => Fit::Full,
            // A rule that asks or denies decides such a call as it would any other.
            _ if self.policy >= ApprovalPolicy::Prompt => Fit::Full,
            _ => Fit::Partial,
        };
        let conditions: [&dyn Fn() -> Option<Fit>; 6] = [
            &|| Some(self.tool_fit(self.tool.as_ref()?, call)),
            &|| Some(self.sender.as_ref()?.fit(call.sender)),
            &|| self.command.as_ref().map(|wanted| command.map_or(Fit::No, |command| wanted.fit(command))),
            &|| Some(self.host_fit(self.host.as_ref()?, call)),
            &|| Some(self.path_fit(self.path.as_ref()?, call)),
            &|| Some(self.capability_fit(self.capability.as_ref()?, call)),
        ];
        let mut fits = conditions.iter().filter_map(|condition| condition());
        fits.try_fold(ceiling, |worst, fit| (fit != Fit::No).then_some(worst.min(fit))).unwrap_or(Fit::No)
    }

    /// Whether this rule could decide some call of the tool by this sender.
    pub(super) fn may_fit(&self, call: &Call<'_>) -> bool {
        let is_for = |tools: &Tools| self.tool_fit(tools, call) == Fit::Full;
        let is_needed = |wanted: &Capability| {
            let mut known = call.uses.iter().chain(call.holds.into_iter().flatten());
            known.any(|used| used.name() == wanted.name()) || (call.tool == "terminal" && wanted.name() == Name::FsRead)
        };
        self.tool.as_ref().is_none_or(is_for)
            && self.sender.as_ref().is_none_or(|senders| senders.fit(call.sender) == Fit::Full)
            && self.capability.as_ref().is_none_or(is_needed)
            && self.suits(call.tool)
    }

    fn tool_fit(&self, tools: &Tools, call: &Call<'_>) -> Fit {
        if tools.matches(call.tool) {
            // A package could otherwise name its tool so as to fall under a pattern that was meant for others.
            return if call.is_packaged && tools.name().is_none() { Fit::Partial } else { Fit::Full };
        }
        let goes_there =
            |access| call.footprint.may(access) || call.holds.is_some_and(|grants: &Grants| grants.holds(access));
        let is_akin = call.shared_name.is_some_and(|name| tools.matches(name));
        Fit::when(is_akin || self.guards_a_path_from().is_some_and(goes_there)).at_most_partial()
    }

    fn host_fit(&self, Hosts(hosts): &Hosts, call: &Call<'_>) -> Fit {
        let Some(grants) = call.holds else {
            return Fit::when(call.footprint.host.as_ref().is_some_and(|host| hosts.covers(host)));
        };
        let wanted = Capability::fetch(hosts.clone());
        let held = grants.iter().filter(|held| held.name() == Name::NetworkFetch);
        self.of_grants(Fit::of_each(held.map(|held| overlap(&wanted, held))))
    }

    fn path_fit(&self, paths: &Paths, call: &Call<'_>) -> Fit {
        if let Some(grants) = call.holds {
            let folders = grants.iter().filter_map(folder_in_workspace);
            let whole = |below: &[String]| call.workspace.join(below.join("/"));
            let fits = folders.map(|below| paths.fit_within(&Touched::new(call.workspace, whole(below))));
            return self.of_grants(Fit::of_each(fits));
        }
        let must_name = call.lifting == Lifting::ByPath;
        let opened = Fit::of_each(call.footprint.paths.iter().map(|path| paths.fit(path, must_name)));
        let is_named = || call.footprint.named.iter().any(|path| paths.fit(path, false) != Fit::No);
        if opened == Fit::No && is_named() { Fit::Partial } else { opened }
    }

    fn capability_fit(&self, wanted: &Capability, call: &Call<'_>) -> Fit {
        let used = call.uses.iter().filter(|used| used.name() == wanted.name());
        let used = Fit::of_each(used.map(|used| Fit::when(wanted.includes(used))));
        let possible = Fit::when(call.may_use.iter().any(|used| wanted.includes(used))).at_most_partial();
        let held = call.holds.into_iter().flatten().map(|held| match held.target() {
            // A tool's own folder and the core's data are not what an operator means by reading files.
            Target::Folder(folder) if folder.root() != Root::Workspace && *wanted.target() == Target::Bare => Fit::No,
            _ if held.name() == wanted.name() => self.of_grants(overlap(wanted, held)),
            _ if held.name().implies(wanted.name()) => {
                self.of_grants(overlap(wanted, &held.renamed(wanted.name()))).at_most_partial()
            }
            _ => Fit::No,
        });
        used.max(possible).max(Fit::of_each(held))
    }

    /// An authored tool cannot be asked about part-way, so a rule on part of a grant holds for the whole call. A `deny`
    /// need not, since it binds the code itself.
    fn of_grants(&self, fit: Fit) -> Fit {
        if self.policy == ApprovalPolicy::Deny && fit != Fit::Full { Fit::No } else { fit }
    }
}

fn overlap(wanted: &Capability, held: &Capability) -> Fit {
    Fit::when(wanted.includes(held)).max(Fit::when(held.includes(wanted)).at_most_partial())
}

/// The names below the workspace of the folder that a grant opens there, if it opens one.
fn folder_in_workspace(grant: &Capability) -> Option<&[String]> {
    match grant.target() {
        _ if !grant.name().implies(Name::FsRead) => None,
        Target::Folder(folder) => (folder.root() == Root::Workspace).then(|| folder.below()),
        _ => Some(&[]),
    }
}
