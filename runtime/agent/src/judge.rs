//! What the operator's rules and settings make of a call, short of asking anyone. The gate and `approvals explain` share it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use demiurge_grants::flow::Effect;
use demiurge_grants::{Ban, Name, Sender, Target};
use demiurge_surface::manifest::approved_ahead;
use demiurge_surface::rules::{Call, Citation, Footprint, Lifting, Rule, Rulebook, Ruling, Touched};
use demiurge_surface::{ApprovalPolicy, Core};
use demiurge_tools::{Ask, CatalogEntry, Needs, Screen, ToolError};

use crate::approvals::{Decision, Outcome};
use crate::catalog::{Catalog, Entry};

/// A rule that is longer than this would not be read, so it is neither offered nor named.
const LONGEST_RULES: usize = 600;

/// The rules that hold for one sender's turn.
#[derive(Clone)]
pub(crate) struct Judge {
    pub core: Arc<Core>,
    pub callers: Vec<Arc<Core>>,
    /// The core's own rules, as they now are.
    pub rules: Arc<Vec<Rule>>,
    pub sender: Sender,
    pub workspace: PathBuf,
}

/// A call that has been prepared and has not run: its tool, the catalog that the tool is in, and what the call needs.
#[derive(Clone, Copy)]
pub(crate) struct PendingCall<'a> {
    pub catalog: &'a Catalog,
    pub entry: &'a Entry,
    pub needs: &'a Needs,
}

pub(crate) struct Assessment {
    pub ruling: Ruling,
    pub next: Next,
}

pub(crate) enum Next {
    Decided(Decision),
    Ask(Question),
}

pub(crate) struct Question {
    /// Whole sentences on why it is asked, beyond what the tool says of the call.
    pub reasons: Vec<String>,
    /// Whether `guarded` would ask too.
    pub is_concerning: bool,
    /// Whether only a person's answer to this very call will do.
    pub is_forced: bool,
}

/// Rules that would let a call run, and where among the core's own they have to go.
#[derive(Clone)]
pub(crate) struct Addition {
    pub rules: Vec<Rule>,
    /// The rule that they go ahead of; without one they go last.
    pub before: Option<Citation>,
}

impl Addition {
    pub fn place_in(&self, rules: &[Rule]) -> usize {
        let before = self.before.as_ref().and_then(|before| rules.iter().position(|rule| *rule == before.rule));
        before.unwrap_or(rules.len())
    }

    pub fn applied_to(&self, rules: &[Rule]) -> Vec<Rule> {
        let (earlier, later) = rules.split_at(self.place_in(rules));
        [earlier, &self.rules[..], later].concat()
    }

    /// It completes "To allow it, …".
    pub fn in_words(&self, core: &Core) -> String {
        let rules = self.rules.iter().map(Rule::to_string).collect::<Vec<_>>().join(" and ");
        let place = self.before.as_ref().map(|rule| format!(", above rule {}", rule.number)).unwrap_or_default();
        format!("add {rules} to `approval.rules` in agents/{}/agent.yaml{place}", core.id)
    }
}

impl Judge {
    fn book(&self) -> Rulebook<'_> {
        Rulebook::new(&self.core, &self.callers).with_own(&self.rules)
    }

    fn call<'a>(&'a self, entry: &'a Entry, needs: &'a Needs) -> Call<'a> {
        // The paths say exactly which files are used, where a grant's name may only say that some are.
        let further = needs.capabilities.iter().filter(|needed| !needed.name().implies(Name::FsRead));
        let mut uses: Vec<_> = needs.footprint.uses().chain(further.cloned()).collect();
        for usual in &entry.uses {
            if *usual.target() != Target::Bare || uses.iter().all(|used| used.name() != usual.name()) {
                uses.push(usual.clone());
            }
        }
        Call {
            sender: &self.sender,
            tool: entry.name(),
            shared_name: entry.tool.spec().shared_name.as_deref(),
            is_packaged: entry.component.as_ref().is_some_and(|component| component.is_packaged()),
            uses,
            may_use: [needs.footprint.may_use(), entry.may_use.clone()].concat(),
            holds: entry.component.as_ref().map(|component| component.grants()),
            workspace: &self.workspace,
            footprint: &needs.footprint,
            lifting: match needs.ask {
                Ask::ByPolicy | Ask::Harmless => Lifting::Any,
                Ask::Unusual => Lifting::ByPath,
                Ask::Always => Lifting::Never,
            },
        }
    }

    pub fn ruling(&self, PendingCall { catalog, entry, needs }: PendingCall<'_>) -> Ruling {
        self.book().judge(&self.call(entry, needs), catalog.policy(entry, needs))
    }

    /// The policy of a `read_file` of this file of the workspace, whether or not the core has that tool.
    pub fn reading(&self, path: &Path) -> ApprovalPolicy {
        let (ruling, is_granted) = self.ruling_on_reading(path);
        if is_granted { ruling.policy } else { ApprovalPolicy::Deny }
    }

    /// What the rules make of that call, and whether the core has the grant for it.
    pub fn ruling_on_reading(&self, path: &Path) -> (Ruling, bool) {
        let footprint = Footprint::of_file(Name::FsRead, Touched::new(&self.workspace, path.to_owned()));
        let call =
            Call { may_use: footprint.may_use(), ..Call::of_read_file(&self.sender, &self.workspace, &footprint) };
        let is_granted = call.uses.iter().all(|used| self.core.defaults().allows(used));
        (self.book().judge(&call, ApprovalPolicy::Auto), is_granted)
    }

    /// `approved` names the tools that were approved ahead, `question` is a hook's, and `concern` says why `guarded`
    /// would ask.
    pub fn assess(
        &self,
        call: PendingCall<'_>,
        approved: &[String],
        question: Option<&str>,
        concern: impl FnOnce() -> Result<Option<String>, ToolError>,
    ) -> Result<Assessment, ToolError> {
        let (PendingCall { entry, needs, .. }, ruling) = (call, self.ruling(call));
        let concern = match ruling.policy {
            ApprovalPolicy::Guarded | ApprovalPolicy::Prompt => concern()?,
            ApprovalPolicy::Auto | ApprovalPolicy::Deny => None,
        };
        let is_held_by_floor = match ruling.floor {
            ApprovalPolicy::Auto => false,
            ApprovalPolicy::Guarded => concern.is_some(),
            ApprovalPolicy::Prompt | ApprovalPolicy::Deny => true,
        };
        let is_forced = question.is_some() || ruling.unchecked.is_some() || is_held_by_floor;
        let ahead = approved.iter().map(|written| approved_ahead(written)).filter(|(tool, _)| *tool == entry.name());
        let ahead = ahead.map(|(_, policy)| policy).min();
        let passes_guarded = concern.is_none() && matches!(needs.ask, Ask::ByPolicy | Ask::Harmless);
        let decision = match (ruling.policy, ahead) {
            (ApprovalPolicy::Deny, _) => Some(Outcome::Forbidden.because(ruling.grounds())),
            _ if is_forced => None,
            (ApprovalPolicy::Auto | ApprovalPolicy::Guarded, _) if concern.is_none() => {
                Some(Outcome::Automatic.because(ruling.grounds()))
            }
            (_, Some(ApprovalPolicy::Auto)) => Some(Outcome::ApprovedAhead.into()),
            (_, Some(_)) if passes_guarded => Some(Outcome::ApprovedAhead.into()),
            _ => None,
        };
        let next = decision.map(Next::Decided).unwrap_or_else(|| {
            let by_rule = match (&ruling.unchecked, &ruling.by) {
                (Some(rule), _) => Some(format!("Its text does not show what it runs, so it may be denied by {rule}.")),
                (None, Some(rule)) if ruling.policy == ApprovalPolicy::Prompt || is_held_by_floor => {
                    Some(format!("It asks because of {rule}."))
                }
                _ => None,
            };
            let allows_commands = |rule: &Rule| rule.command.is_some() && rule.policy < ApprovalPolicy::Prompt;
            let is_involved = needs.footprint.commands.iter().any(|command| command.words.is_none());
            let unmatched = (is_involved && !is_forced && self.book().rules().any(allows_commands)).then(|| {
                "The rules that allow commands hold only without expansions, assignments, redirections and `env`."
                    .into()
            });
            let is_concerning = concern.is_some();
            let floor =
                is_held_by_floor.then(|| "Under the policy, only a person's yes to this very call will do.".into());
            let reasons =
                [question.map(str::to_owned), by_rule, floor, unmatched, concern].into_iter().flatten().collect();
            Next::Ask(Question { reasons, is_concerning, is_forced })
        });
        Ok(Assessment { ruling, next })
    }

    /// The rules that would give this call `policy`. There are none if that would take lifting a `deny`, or changing
    /// another file, or if the core is a package's.
    pub fn addition(
        &self,
        PendingCall { catalog, entry, needs }: PendingCall<'_>,
        policy: ApprovalPolicy,
    ) -> Option<Addition> {
        let (call, usual) = (self.call(entry, needs), catalog.policy(entry, needs));
        let (wanted, own) = (Rule::for_calls_like(&call, policy), self.rules.as_slice());
        let length: usize = wanted.iter().map(|rule| rule.to_string().len()).sum();
        if self.core.packaged.is_some() || length > LONGEST_RULES {
            return None;
        }
        let mut addition = Addition { rules: Vec::new(), before: None };
        loop {
            let (earlier, later) = own.split_at(addition.place_in(own));
            addition.rules.clear();
            for rule in &wanted {
                if !earlier.iter().chain(&addition.rules).any(|other| other.policy <= policy && other.hides(rule)) {
                    addition.rules.push(rule.clone());
                }
            }
            let overrides = |old: &Rule| {
                addition
                    .rules
                    .iter()
                    .any(|new| new.hides(old) || old.policy == ApprovalPolicy::Deny && new.overlaps(old))
            };
            if addition.rules.is_empty() || later.iter().any(overrides) {
                return None;
            }
            let tried = addition.applied_to(own);
            let ruling = self.book().with_own(&tried).judge(&call, usual);
            if ruling.policy <= policy {
                return Some(addition);
            }
            let is_ahead = |rule: &Citation| rule.core.as_ref() == Some(&self.core.id) && rule.number <= earlier.len();
            addition.before = Some(ruling.by.filter(is_ahead)?);
        }
    }

    /// What would let a call run that has to ask, in whole sentences.
    pub fn remedy(&self, call: PendingCall<'_>, question: &Question) -> Option<String> {
        if question.is_forced {
            return None;
        }
        let is_send = call.entry.labels.effect == Effect::Send;
        let policy = if is_send && !question.is_concerning { ApprovalPolicy::Guarded } else { ApprovalPolicy::Auto };
        let rule = self.addition(call, policy).map(|addition| addition.in_words(&self.core));
        let known = (is_send && question.is_concerning && self.ruling(call).policy == ApprovalPolicy::Guarded)
            .then(|| "list the recipient or the link under `approval.known`".to_owned());
        let ways: Vec<String> = known.into_iter().chain(rule).collect();
        (!ways.is_empty()).then(|| format!("To allow it, the operator can {}.", ways.join(", or ")))
    }

    /// `catalog` without the tools that the rules deny this sender altogether.
    pub fn offer(&self, catalog: Arc<Catalog>) -> Arc<Catalog> {
        let book = self.book();
        if !book.rules().any(|rule| rule.policy == ApprovalPolicy::Deny && self.is_for_sender(rule)) {
            return catalog;
        }
        let any_call = Needs::new("");
        let closed = catalog.entries().filter(|entry| book.closes(&self.call(entry, &any_call)).is_some());
        let closed: Vec<&str> = closed.map(Entry::name).collect();
        if closed.is_empty() {
            return catalog;
        }
        let mut offered = Catalog::clone(&catalog);
        offered.withhold(|entry| closed.contains(&entry.name()));
        Arc::new(offered)
    }

    /// A tool as it is listed, with the policy of a call that no rule on commands, paths or hosts matches.
    pub fn listed(&self, catalog: &Catalog, entry: &Entry) -> CatalogEntry {
        let policy = self.ruling(PendingCall { catalog, entry, needs: &Needs::new("") }).policy;
        // A tool that is offered has some calls that are not denied.
        entry.listed(if entry.is_offered { policy.min(ApprovalPolicy::Prompt) } else { ApprovalPolicy::Deny })
    }

    pub fn screen(self, catalog: &Catalog, entry: &Entry) -> Option<Screen> {
        let restricts = |rule: &Rule| rule.policy >= ApprovalPolicy::Prompt && self.is_for_sender(rule);
        if !self.book().rules().any(restricts) && !catalog.denies_a_capability() {
            return None;
        }
        let (catalog, entry) = (catalog.clone(), entry.clone());
        Some(Box::new(move |footprint| {
            let needs = Needs { footprint, ..Needs::new("") };
            let usual = if catalog.denies_use(&entry, &needs) { ApprovalPolicy::Deny } else { ApprovalPolicy::Auto };
            self.book().judge(&self.call(&entry, &needs), usual).policy
        }))
    }

    pub fn network_bans(&self, tool: &str) -> Vec<Ban> {
        self.book().network_bans(Some(tool), Some(&self.sender))
    }

    fn is_for_sender(&self, rule: &Rule) -> bool {
        rule.sender.as_ref().is_none_or(|senders| senders.may_be(&self.sender))
    }
}
