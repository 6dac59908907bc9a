//! How a `deny` binds the code of slots and authored tools, whatever it was granted.
//!
//! Code cannot be stopped for a question, so no other policy applies to it. Only a rule that says `auto` for the same
//! kind of thing makes an exception to a later `deny`.

use demiurge_grants::{Ban, Capability, Name, Sender, Target};

use super::book::file_of;
use super::{Fit, Rule, Rulebook, Touched};
use crate::{ApprovalPolicy, Component, Core};

impl Rulebook<'_> {
    /// What `component` may not use in a turn for `sender`. Without a sender, what it may not use for anyone.
    pub fn bans(&self, component: &Component, sender: Option<&Sender>) -> Vec<Ban> {
        // These two are had without a grant of their own name: by the operator's code, and with a package's secret option.
        let concerns = |denied: &Capability| {
            matches!(denied.name(), Name::HistoryTools | Name::SecretUse)
                || component.grants().iter().any(|held| held.name().implies(denied.name()))
        };
        self.bans_of(component.as_tool().map(|_| component.id.as_str()), sender, concerns)
    }

    /// The hosts that are denied to the programs that `tool` starts. Without a sender, those denied for anyone.
    pub fn network_bans(&self, tool: Option<&str>, sender: Option<&Sender>) -> Vec<Ban> {
        self.bans_of(tool, sender, |denied| denied.name() == Name::NetworkFetch)
    }

    fn bans_of(&self, tool: Option<&str>, sender: Option<&Sender>, concerns: impl Fn(&Capability) -> bool) -> Vec<Ban> {
        let mut bans = Vec::from_iter(self.policy.host_lists().filter(|ban| concerns(&ban.capability)).cloned());
        bans.extend(self.denied_capabilities(&concerns));
        for list in self.lists() {
            let mut except = Vec::new();
            for (index, rule) in list.rules.iter().enumerate() {
                if rule.path.is_some() || !rule.binds(tool, sender, None) {
                    continue;
                }
                let Some(capability) = rule.resource().filter(&concerns) else { continue };
                if rule.policy == ApprovalPolicy::Auto {
                    except.push(capability);
                } else {
                    bans.push(Ban { capability, except: except.clone(), setting: list.cite(index).to_string() });
                }
            }
        }
        bans
    }

    /// Whether `name` is denied to all code, for every sender.
    pub fn denies_outright(&self, name: Name) -> bool {
        let whole = Capability::bare(name);
        let outright = Rule { capability: Some(whole.clone()), policy: ApprovalPolicy::Deny, ..Rule::default() };
        !self.denied_capabilities(|denied| *denied == whole).is_empty() || self.rules().any(|rule| *rule == outright)
    }

    /// `component` as it runs for `sender`, if that differs from how it was loaded.
    pub fn bound(&self, component: &Component, sender: &Sender) -> Option<Component> {
        let bans = Some(self.bans(component, Some(sender))).filter(|bans| bans != component.grants().bans())?;
        let mut bound = component.clone();
        bound.authority.grants.set_bans(bans);
        Some(bound)
    }

    /// The setting that keeps `component` from a file, if one does. `needed` is the narrowest grant that opens it, and
    /// `path` is its place if that is in the workspace. With `deep`, all that is in a folder counts too.
    pub fn denies_file(
        &self,
        (component, sender): (&Component, &Sender),
        needed: &Capability,
        path: Option<&Touched>,
        deep: bool,
    ) -> Option<String> {
        let stops = |denied: &Capability| {
            let used = needed.renamed(denied.name());
            needed.name().implies(denied.name()) && (denied.includes(&used) || deep && used.includes(denied))
        };
        if let Some(ban) = self.denied_capabilities(stops).pop() {
            return Some(ban.setting);
        }
        let matches = |rule: &Rule| {
            let denies = rule.policy == ApprovalPolicy::Deny;
            let place = rule.path.as_ref().map(|paths| match path {
                Some(folder) if deep => paths.fit_within(folder),
                Some(file) => paths.fit(file, false),
                None => Fit::No,
            });
            let is_meant = |named: &Capability| if denies { stops(named) } else { named.includes(needed) };
            rule.binds(component.as_tool().map(|_| component.id.as_str()), Some(sender), Some(needed.name()))
                && rule.host.is_none()
                && place.is_none_or(|fit| fit == Fit::Full || denies && fit != Fit::No)
                && rule.capability.as_ref().is_none_or(is_meant)
        };
        self.lists().find_map(|list| {
            let first = list.rules.iter().position(matches)?;
            (list.rules[first].policy == ApprovalPolicy::Deny).then(|| list.cite(first).to_string())
        })
    }

    /// The entries of `approval.capabilities` that say `deny` and matter. A package's core is under its callers' too.
    fn denied_capabilities(&self, matters: impl Fn(&Capability) -> bool) -> Vec<Ban> {
        let callers = self.callers.iter().map(|caller| &**caller).filter(|_| self.core.packaged.is_some());
        let cores = callers.chain([self.core]).map(|core: &Core| (Some(core.id.as_str()), &core.manifest.approval));
        let mut bans = Vec::new();
        for (core, block) in cores.chain([(None, &self.core.fallback.approval)]) {
            let denied =
                block.capabilities.iter().filter(|(key, policy)| **policy == ApprovalPolicy::Deny && matters(key));
            bans.extend(denied.map(|(capability, _)| Ban {
                setting: format!("`{capability}: deny` under `approval.capabilities` in {}", file_of(core)),
                capability: capability.clone(),
                except: Vec::new(),
            }));
        }
        bans
    }
}

impl Rule {
    /// Whether this rule is about what the code of `tool` does, or without one a slot's. `access` is set for a file.
    fn binds(&self, tool: Option<&str>, sender: Option<&Sender>, access: Option<Name>) -> bool {
        let denies = self.policy == ApprovalPolicy::Deny;
        let is_for_sender = || match (&self.sender, sender) {
            (None, _) => true,
            (Some(senders), Some(sender)) => senders.fit(sender) >= if denies { Fit::Partial } else { Fit::Full },
            (Some(_), None) => !denies,
        };
        let is_guarded =
            |guarded: Name| denies && access.is_some_and(|access| access == guarded || guarded == Name::FsRead);
        let is_for_tool = || {
            self.tool.as_ref().is_none_or(|tools| tool.is_some_and(|tool| tools.matches(tool)))
                || self.guards_a_path_from().is_some_and(is_guarded)
        };
        (denies || self.policy == ApprovalPolicy::Auto)
            && self.command.is_none()
            && self.names_a_resource()
            && is_for_tool()
            && is_for_sender()
    }

    /// Its `capability` and its `host` as one capability, unless they have nothing in common.
    pub(crate) fn resource(&self) -> Option<Capability> {
        let host = self.host.as_ref().map(|hosts| Capability::fetch(hosts.0.clone()));
        match (self.capability.clone(), host) {
            (Some(named), Some(host)) if matches!(named.target(), Target::Host(_)) && host.includes(&named) => {
                Some(named)
            }
            (Some(named), Some(host)) => named.includes(&host).then_some(host),
            (named, host) => named.or(host),
        }
    }
}
