//! All the rules that bear on a turn, and the policy that they give a call.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use demiurge_grants::{Capability, Name, Sender};
use serde::Serialize;

use super::{Call, Command, Fit, Footprint, Hosts, Rule, Senders, Touched};
use crate::{ApprovalPolicy, Core, Policy, Risk};

/// The rules of the policy, of a core, of the fallback file, and of the cores whose child it is.
pub struct Rulebook<'a> {
    pub(super) core: &'a Core,
    /// The cores whose turns led to this one.
    pub(super) callers: &'a [Arc<Core>],
    own: &'a [Rule],
    /// As it now is, which may be newer than the core.
    pub(super) policy: Arc<Policy>,
}

/// The rules of one file, of which the first that matches applies; or one rule of the policy, where all do.
#[derive(Clone, Copy)]
pub(super) struct List<'a> {
    /// The core whose `agent.yaml` it is; none for the fallback file.
    pub core: Option<&'a str>,
    pub rules: &'a [Rule],
    /// A caller's rules only tighten.
    loosens: bool,
    /// For a rule of the policy, where it was written.
    floor: Option<&'a str>,
}

/// A rule, and where it stands.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Citation {
    /// The core whose `agent.yaml` holds it; none for the fallback file.
    pub core: Option<String>,
    /// Counted from 1.
    pub number: usize,
    pub rule: Rule,
    /// For a rule of the policy, where it was written, in words. It then has no core, and its number means nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ruling {
    pub policy: ApprovalPolicy,
    /// The rule that gives it, unless none does.
    pub by: Option<Citation>,
    /// A rule that denies a command, and that this call could be hiding from.
    pub unchecked: Option<Citation>,
    /// The least that the machine's policy demands of the call. No flag and no earlier yes passes it.
    pub floor: ApprovalPolicy,
}

type Found<'a> = (ApprovalPolicy, Option<(List<'a>, usize)>);

impl Ruling {
    /// A sentence that names the rule which gives it, if one does.
    pub fn grounds(&self) -> Option<String> {
        self.by.as_ref().map(|rule| format!("This follows from {rule}."))
    }
}

impl List<'_> {
    pub fn cite(&self, index: usize) -> Citation {
        let (core, floor) = (self.core.map(str::to_owned), self.floor.map(str::to_owned));
        Citation { core, number: index + 1, rule: self.rules[index].clone(), floor }
    }
}

/// A core's `agent.yaml`, or the fallback file, as a person would find it from the home.
pub(super) fn file_of(core: Option<&str>) -> String {
    core.map_or_else(|| "agents/agent.yaml".into(), |id| format!("agents/{id}/agent.yaml"))
}

impl Citation {
    pub fn file(&self) -> String {
        file_of(self.core.as_deref())
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.floor {
            Some(setting) => f.write_str(setting),
            None => write!(f, "rule {} of `approval.rules` in {}, {}", self.number, self.file(), self.rule),
        }
    }
}

impl<'a> Rulebook<'a> {
    pub fn new(core: &'a Core, callers: &'a [Arc<Core>]) -> Self {
        Self { core, callers, own: &core.manifest.approval.rules, policy: Policy::current() }
    }

    /// With these in place of the rules that the core was loaded with.
    #[must_use]
    pub fn with_own(self, own: &'a [Rule]) -> Self {
        Self { own, ..self }
    }

    /// The policy's come first, so that of two equal rules it is the one that is named.
    pub(super) fn lists(&self) -> impl Iterator<Item = List<'_>> {
        let floors = self.policy.floors().map(|floor| List {
            core: None,
            rules: std::slice::from_ref(&floor.rule),
            loosens: false,
            floor: Some(&floor.setting),
        });
        let core = self.core;
        let own = List { core: Some(&core.id), rules: self.own, loosens: true, floor: None };
        let fallback = List { core: None, rules: &core.fallback.approval.rules, loosens: true, floor: None };
        let callers = self.callers.iter().filter(move |caller| caller.id != core.id).map(|caller| List {
            core: Some(&caller.id),
            rules: &caller.manifest.approval.rules,
            loosens: false,
            floor: None,
        });
        floors.chain([own, fallback]).chain(callers)
    }

    /// Every rule of the home, in the order of its file.
    pub fn citations(&self) -> Vec<Citation> {
        let lists = self.lists().filter(|list| list.floor.is_none());
        lists.flat_map(|list| (0..list.rules.len()).map(move |index| list.cite(index))).collect()
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.lists().flat_map(|list| list.rules)
    }

    /// The policy for a call that would have `usual` without any rule. Each command of a line is judged by itself, and
    /// the strictest of them decides.
    pub fn judge(&self, call: &Call<'_>, usual: ApprovalPolicy) -> Ruling {
        let (mut strictest, mut unchecked): (Found<'_>, _) = ((ApprovalPolicy::Auto, None), None);
        let (mut floor, unlisted) = (ApprovalPolicy::Auto, self.unlisted_host(call));
        if usual == ApprovalPolicy::Deny || unlisted.is_some() {
            return Ruling { policy: ApprovalPolicy::Deny, by: unlisted, unchecked: None, floor };
        }
        let commands = &call.footprint.commands;
        for command in commands.iter().map(Some).chain(commands.is_empty().then_some(None)) {
            let found = self.judge_part(call, command, usual, &mut unchecked, &mut floor);
            strictest = stricter(strictest, found);
        }
        let cite = |(list, index): (List<'_>, usize)| list.cite(index);
        Ruling { policy: strictest.0, by: strictest.1.map(cite), unchecked: unchecked.map(cite), floor }
    }

    /// Egress would refuse a host that the policy closes, so nobody is asked about it first.
    fn unlisted_host(&self, call: &Call<'_>) -> Option<Citation> {
        let host = call.footprint.host.as_ref()?;
        let ban = self.policy.ban_on(&Capability::fetch(host.clone()))?;
        let rule = Rule { host: Some(Hosts(host.clone())), policy: ApprovalPolicy::Deny, ..Rule::default() };
        Some(Citation { core: None, number: 1, rule, floor: Some(ban.setting.clone()) })
    }

    fn judge_part<'s>(
        &'s self,
        call: &Call<'_>,
        command: Option<&Command>,
        usual: ApprovalPolicy,
        unchecked: &mut Option<(List<'s>, usize)>,
        floor: &mut ApprovalPolicy,
    ) -> Found<'s> {
        let (mut found, mut is_ruled): (Found<'s>, _) = ((ApprovalPolicy::Auto, None), false);
        for list in self.lists() {
            for (index, rule) in list.rules.iter().enumerate() {
                let fit = rule.fit(call, command);
                let is_exempt = || self.passes_over(rule, call.sender) || spares_attachment(rule, call);
                if fit == Fit::No || (list.floor.is_none() && is_exempt()) {
                    continue;
                }
                if fit == Fit::Unknown && rule.policy == ApprovalPolicy::Deny {
                    unchecked.get_or_insert((list, index));
                }
                let policy = if fit == Fit::Unknown { rule.policy.min(ApprovalPolicy::Prompt) } else { rule.policy };
                if list.floor.is_some() {
                    *floor = policy.max(*floor);
                }
                let decides = fit == Fit::Full && list.loosens;
                if decides || policy > ApprovalPolicy::Auto {
                    found = stricter(found, (policy, Some((list, index))));
                }
                is_ruled |= decides;
                if fit == Fit::Full {
                    break;
                }
            }
        }
        if is_ruled { found } else { stricter(found, (usual, None)) }
    }

    /// Whether someone who is not an operator can have the workspace read with nobody being asked.
    pub fn lets_others_read(&self) -> bool {
        let (sender, workspace) = (Sender::default(), Path::new("/"));
        let footprint = Footprint::of_file(Name::FsRead, Touched::new(workspace, workspace.join("file")));
        let call = Call::of_read_file(&sender, workspace, &footprint);
        let blocks = [&self.core.manifest.approval, &self.core.fallback.approval];
        let set = blocks.iter().filter_map(|block| block.policy(call.tool, call.uses.first(), Risk::Low)).max();
        self.core.defaults().holds(Name::FsRead)
            && self.judge(&call, set.unwrap_or(ApprovalPolicy::Auto)).policy < ApprovalPolicy::Prompt
    }

    /// The rule that denies this sender every call of the tool, if one does. `call` has no footprint.
    pub fn closes(&self, call: &Call<'_>) -> Option<Citation> {
        self.lists().find_map(|list| {
            let denies = |rule: &Rule| rule.policy == ApprovalPolicy::Deny;
            let first = list.rules.iter().position(|rule| denies(rule) && rule.fit(call, None) != Fit::No)?;
            let opens = |rule: &Rule| !denies(rule) && rule.may_fit(call) && !self.passes_over(rule, call.sender);
            (!list.rules[..first].iter().any(opens)).then(|| list.cite(first))
        })
    }

    /// A rule that prompts does not apply on a channel that has no operator, where it could only refuse. A schedule is
    /// not one of the people whom a rule on `others` is about.
    fn passes_over(&self, rule: &Rule, sender: &Sender) -> bool {
        let has_nobody = || {
            let cores = self.callers.iter().map(|caller| &**caller).chain([self.core]);
            let channels = cores.filter_map(|core| core.manifest.channels.get(&sender.channel));
            let is_unattended =
                channels.map(|channel| channel.rules().operators().is_empty()).reduce(|all, next| all && next);
            is_unattended.unwrap_or(sender.is_schedule() && rule.sender == Some(Senders::Others))
        };
        rule.policy == ApprovalPolicy::Prompt && has_nobody()
    }
}

/// A rule that asks before others use a capability is there for the operator's files, not for one that they sent themselves.
fn spares_attachment(rule: &Rule, call: &Call<'_>) -> bool {
    call.footprint.is_attachment
        && rule.policy == ApprovalPolicy::Prompt
        && rule.sender == Some(Senders::Others)
        && rule.capability.is_some()
}

/// Of two equal policies, the one that a rule gives is kept, so that it can be named.
fn stricter<'a>(first: Found<'a>, second: Found<'a>) -> Found<'a> {
    if (second.0, second.1.is_some()) > (first.0, first.1.is_some()) { second } else { first }
}
