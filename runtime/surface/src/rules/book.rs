//! All the rules that bear on a turn, and the policy that they give a call.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use demiurge_grants::{Name, Sender};
use serde::Serialize;

use super::{Call, Command, Fit, Footprint, Lifting, Rule, Senders, Touched};
use crate::{ApprovalPolicy, Core, Risk};

/// The rules of a core, of the fallback file, and of the cores whose child it is.
pub struct Rulebook<'a> {
    pub(super) core: &'a Core,
    /// The cores whose turns led to this one.
    pub(super) callers: &'a [Arc<Core>],
    own: &'a [Rule],
}

/// The rules of one file. The first that matches applies.
#[derive(Clone, Copy)]
pub(super) struct List<'a> {
    /// The core whose `agent.yaml` it is; none for the fallback file.
    pub core: Option<&'a str>,
    pub rules: &'a [Rule],
    /// A caller's rules only tighten.
    loosens: bool,
}

/// A rule, and where it stands.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Citation {
    /// The core whose `agent.yaml` holds it; none for the fallback file.
    pub core: Option<String>,
    /// Counted from 1.
    pub number: usize,
    pub rule: Rule,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ruling {
    pub policy: ApprovalPolicy,
    /// The rule that gives it, unless none does.
    pub by: Option<Citation>,
    /// A rule that denies a command, and that this call could be hiding from.
    pub unchecked: Option<Citation>,
}

type Found<'a> = (ApprovalPolicy, Option<(List<'a>, usize)>);

impl List<'_> {
    pub fn cite(&self, index: usize) -> Citation {
        Citation { core: self.core.map(str::to_owned), number: index + 1, rule: self.rules[index].clone() }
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
        write!(f, "rule {} of `approval.rules` in {}, {}", self.number, self.file(), self.rule)
    }
}

impl<'a> Rulebook<'a> {
    pub fn new(core: &'a Core, callers: &'a [Arc<Core>]) -> Self {
        Self { core, callers, own: &core.manifest.approval.rules }
    }

    /// With these in place of the rules that the core was loaded with.
    #[must_use]
    pub fn with_own(self, own: &'a [Rule]) -> Self {
        Self { own, ..self }
    }

    pub(super) fn lists(&self) -> impl Iterator<Item = List<'a>> {
        let core = self.core;
        let own = List { core: Some(&core.id), rules: self.own, loosens: true };
        let fallback = List { core: None, rules: &core.fallback.approval.rules, loosens: true };
        let callers = self.callers.iter().filter(move |caller| caller.id != core.id).map(|caller| List {
            core: Some(&caller.id),
            rules: &caller.manifest.approval.rules,
            loosens: false,
        });
        [own, fallback].into_iter().chain(callers)
    }

    /// Every rule, in the order of its file.
    pub fn citations(&self) -> Vec<Citation> {
        self.lists().flat_map(|list| (0..list.rules.len()).map(move |index| list.cite(index))).collect()
    }

    pub fn rules(&self) -> impl Iterator<Item = &'a Rule> {
        self.lists().flat_map(|list| list.rules)
    }

    /// The policy for a call that would have `usual` without any rule. Each command of a line is judged by itself, and
    /// the strictest of them decides.
    pub fn judge(&self, call: &Call<'_>, usual: ApprovalPolicy) -> Ruling {
        let (mut strictest, mut unchecked): (Found<'a>, _) = ((ApprovalPolicy::Auto, None), None);
        if usual == ApprovalPolicy::Deny {
            return Ruling { policy: usual, by: None, unchecked: None };
        }
        let commands = &call.footprint.commands;
        for command in commands.iter().map(Some).chain(commands.is_empty().then_some(None)) {
            let found = self.judge_part(call, command, usual, &mut unchecked);
            strictest = stricter(strictest, found);
        }
        let cite = |(list, index): (List<'_>, usize)| list.cite(index);
        Ruling { policy: strictest.0, by: strictest.1.map(cite), unchecked: unchecked.map(cite) }
    }

    fn judge_part(
        &self,
        call: &Call<'_>,
        command: Option<&Command>,
        usual: ApprovalPolicy,
        unchecked: &mut Option<(List<'a>, usize)>,
    ) -> Found<'a> {
        let (mut found, mut is_ruled): (Found<'a>, _) = ((ApprovalPolicy::Auto, None), false);
        for list in self.lists() {
            for (index, rule) in list.rules.iter().enumerate() {
                let fit = rule.fit(call, command);
                if fit == Fit::No || self.passes_over(rule, call.sender) {
                    continue;
                }
                if fit == Fit::Unknown && rule.policy == ApprovalPolicy::Deny {
                    unchecked.get_or_insert((list, index));
                }
                let policy = if fit == Fit::Unknown { rule.policy.min(ApprovalPolicy::Prompt) } else { rule.policy };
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
        let call = Call {
            sender: &sender,
            tool: "read_file",
            shared_name: None,
            is_packaged: false,
            uses: footprint.uses().collect(),
            may_use: Vec::new(),
            holds: None,
            workspace,
            footprint: &footprint,
            lifting: Lifting::Any,
        };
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
            is_unattended.unwrap_or(sender.channel == "schedule" && rule.sender == Some(Senders::Others))
        };
        rule.policy == ApprovalPolicy::Prompt && has_nobody()
    }
}

/// Of two equal policies, the one that a rule gives is kept, so that it can be named.
fn stricter<'a>(first: Found<'a>, second: Found<'a>) -> Found<'a> {
    if (second.0, second.1.is_some()) > (first.0, first.1.is_some()) { second } else { first }
}
