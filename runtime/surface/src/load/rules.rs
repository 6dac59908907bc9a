//! `approval` beyond its types: rules that cannot match, and settings that cannot do what they seem to.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use demiurge_grants::{Capability, Name, Sender};

use super::{Loader, Loading};
use crate::channels::KINDS;
use crate::manifest::Approval;
use crate::rules::{Rule, Rulebook, Senders, Tools, edit};
use crate::yaml::{Document, MOST_FAULTS};
use crate::{ApprovalPolicy, Core, Fault, Faults, McpServer, Toolset};

const RULES: [&str; 2] = ["approval", "rules"];
/// Finding the hidden rules compares each with those before it.
const MOST_RULES: usize = 2000;

/// The built-in tools that ask unless a rule says otherwise, with the capability that each needs.
const ASKING: [(&str, Name); 9] = [
    ("write_file", Name::FsWrite),
    ("patch", Name::FsWrite),
    ("skill_manage", Name::FsWrite),
    ("terminal", Name::TerminalExec),
    ("web_extract", Name::NetworkFetch),
    ("session_search", Name::SessionRead),
    ("schedule_manage", Name::ScheduleManage),
    ("evolve_core", Name::ToolCall),
    ("rollback_core", Name::ToolCall),
];

impl Loading<'_> {
    /// A rule that cannot match is a problem, and the core still runs, since removing a tool can leave one behind.
    pub(super) fn check_approval(&mut self, document: &Document) {
        let core = &mut self.core;
        self.faults.extend(too_many(document, &core.manifest.approval));
        // What failed to load would be reported as missing, and a rule without its faulty condition as too wide.
        if !self.faults.is_empty() {
            return;
        }
        let problems = unmatchable(document, &core.manifest.approval.rules, &[&*core]);
        core.problems.extend(problems);
        let idle =
            [without_effect(document, &core.manifest.approval, Some(core)), metadata_without_effect(document, core)];
        core.warnings.extend(idle.concat());
    }

    /// Binds each slot and tool by what is denied to every sender, so that whatever looks at its grants sees that.
    pub(super) fn apply_bans(&mut self) {
        let book = Rulebook::new(&self.core, &[]);
        let bans = self.core.components().map(|component| (component.path.clone(), book.bans(component, None)));
        let bans: HashMap<_, _> = bans.filter(|(_, bans)| !bans.is_empty()).collect();
        if !bans.is_empty() {
            self.core.change_components(|component| {
                component.authority.grants.set_bans(bans.get(&component.path).cloned().unwrap_or_default());
            });
        }
    }
}

impl Loader<'_> {
    /// The rules in `text` that could not match, if it were the `agent.yaml` at `path`: that of `core`, or the fallback.
    pub fn check_rules(&self, core: Option<&str>, path: &Path, text: &str) -> Result<Vec<Fault>, Faults> {
        let ids = core.map_or_else(|| self.core_ids(), |id| vec![id.to_owned()]);
        let cores = ids.iter().map(|id| Ok(self.read_files(id)?.0)).collect::<Result<Vec<_>, Faults>>()?;
        if let Some(package) = cores.iter().find_map(|one| one.packaged.as_ref()).filter(|_| core.is_some()) {
            let fault =
                Fault::new(path, format!("this core belongs to the package `{}`, so it has no rules", package.id));
            return Err(fault.hint("add the rule for all cores, with --all-cores").into());
        }
        Ok(unmatchable(&Document::parse(path, text)?, &edit::rules_in(path, text)?, &cores.iter().collect::<Vec<_>>()))
    }

    /// A rule of the fallback file has to match in one core only, so judging it takes all of them. `checked` are loaded.
    pub(super) fn fallback_rule_faults(&self, checked: &[Core]) -> Vec<Fault> {
        let rules = checked.first().map(|core| &core.fallback.approval.rules).filter(|rules| !rules.is_empty());
        let (Some(rules), Ok(document)) = (rules, Document::read(&self.agents.join("agent.yaml"))) else {
            return Vec::new();
        };
        let others = self.core_ids().into_iter().filter(|id| checked.iter().all(|core| core.id != *id));
        let others: Vec<Core> = others.filter_map(|id| Some(self.read_files(&id).ok()?.0)).collect();
        unmatchable(&document, rules, &checked.iter().chain(&others).collect::<Vec<_>>())
    }
}

pub(super) fn too_many(document: &Document, block: &Approval) -> Option<Fault> {
    let count = block.rules.len();
    (count > MOST_RULES)
        .then(|| document.fault(&RULES, format!("there are {count} rules, and the limit is {MOST_RULES}")))
}

/// The faults of those of `rules` that no call in any of `cores` can match.
fn unmatchable(document: &Document, rules: &[Rule], cores: &[&Core]) -> Vec<Fault> {
    let channels = || cores.iter().flat_map(|core| core.manifest.channels.iter());
    let is_unattended = channels().any(|(_, channel)| channel.rules().operators().is_empty());
    let fault = |(index, rule): (usize, &Rule)| {
        let fault = |why: String| document.fault_of_item(&RULES, index, format!("this rule cannot match, since {why}"));
        if let Some(Senders::One(id)) = &rule.sender
            && let Some((channel, _)) = id.split_once(':').filter(|(channel, _)| !channel.starts_with(['@', '!']))
        {
            let built_in = Sender::built_in();
            let names = channels().map(|(name, _)| name).chain(KINDS.iter().copied()).chain([Sender::SCHEDULE_CHANNEL]);
            let names: BTreeSet<&str> = names.chain(built_in.iter().map(|sender| sender.channel.as_str())).collect();
            if !names.contains(channel.to_lowercase().as_str()) {
                return Some(fault(format!("there is no channel `{channel}`")).suggest(channel, names));
            }
        }
        if let Some(tools) = rule.tool.as_ref().filter(|tools| !cores.iter().any(|core| has_tool(core, rule, tools))) {
            let names: BTreeSet<&str> = cores.iter().copied().flat_map(tool_names).collect();
            let (written, fault) = (tools.to_string(), fault(format!("there is no tool `{tools}`")));
            return Some(match written.contains("__") {
                true => fault.hint("an MCP tool is named `SERVER__TOOL`, as `demiurge mcp list` shows"),
                false => fault.suggest(&written, names),
            });
        }
        if let Some(why) = contradiction(rule, cores) {
            return Some(fault(why));
        }
        // Where nobody can be asked, a rule that prompts is passed over, and those after it are reached.
        let hides =
            |earlier: &Rule| earlier.hides(rule) && !(is_unattended && earlier.policy == ApprovalPolicy::Prompt);
        let earlier = rules[..index].iter().position(hides)?;
        let why = format!("rule {}, {}, comes first for each of its calls", earlier + 1, rules[earlier]);
        Some(fault(why).hint("move it above that rule, or take it out"))
    };
    rules.iter().enumerate().filter_map(fault).take(MOST_FAULTS).collect()
}

fn tool_names(core: &Core) -> impl Iterator<Item = &str> {
    let builtin = Toolset::ALL.iter().flat_map(|set| set.tools()).map(|name| &**name);
    builtin.chain(core.tools.iter().map(|tool| tool.id.as_str()))
}

/// An MCP server's tools are known only once it runs, so any name with its prefix counts.
fn has_tool(core: &Core, rule: &Rule, tools: &Tools) -> bool {
    let serves = |server: &McpServer| {
        tools.may_start_with(&McpServer::tool_prefix(&server.id))
            || rule.tool_name() == Some(&server.connect_capability().to_string())
    };
    let is_left_out = |problem: &Fault| problem.path.starts_with(core.root.join(&core.roots.mcp));
    tool_names(core).any(|name| tools.matches(name))
        || core.mcp_servers.iter().any(serves)
        || tools.to_string().contains("__") && core.problems.iter().any(is_left_out)
}

/// Why no one call can meet all of the rule's conditions, if none can.
fn contradiction(rule: &Rule, cores: &[&Core]) -> Option<String> {
    let name = rule.capability.as_ref().map(Capability::name);
    let is_for_commands =
        |name: Name| name.implies(Name::FsRead) || matches!(name, Name::TerminalExec | Name::SecretBind);
    if rule.command.is_some() && (rule.host.is_some() || name.is_some_and(|name| !is_for_commands(name))) {
        return Some(
            "a command has no such capability or host; `confinement.network` in config.yaml limits its hosts".into(),
        );
    }
    if rule.command.is_some() && rule.tool.as_ref().is_some_and(|tools| !tools.matches("terminal")) {
        return Some("only `terminal` has a command".into());
    }
    if rule.host.is_some() && rule.path.is_some() {
        return Some("nothing has both a `host` and a `path`, which is a file's; write two rules".into());
    }
    let tool = rule.tool_name()?;
    let authored: Vec<_> = cores.iter().filter_map(|core| core.tool(tool)).collect();
    let reaches = |access: Name| match Toolset::of(tool).filter(|_| authored.is_empty()) {
        Some(_) => rule.suits(tool),
        None => authored.iter().flat_map(|tool| tool.grants()).any(|held| held.name().implies(access)),
    };
    let mut conditions =
        [("path", rule.path.is_some(), Name::FsRead), ("host", rule.host.is_some(), Name::NetworkFetch)].into_iter();
    let (field, ..) = conditions.find(|(_, is_set, access)| *is_set && !reaches(*access))?;
    Some(format!("no call of `{tool}` has a {field} that the host can see"))
}

/// Warns of each entry of `approval` that looks as if it let calls run, since those entries only tighten.
pub(super) fn without_effect(document: &Document, block: &Approval, core: Option<&Core>) -> Vec<Fault> {
    // An entry of `auto` does have a use ahead of a stricter one, from which it exempts its calls.
    let exempts = |later: Vec<&ApprovalPolicy>| {
        later.into_iter().chain(&block.default).any(|policy| *policy > ApprovalPolicy::Auto)
    };
    let is_idle = |policy: ApprovalPolicy, own: ApprovalPolicy, later| {
        policy < own.min(ApprovalPolicy::Prompt) || policy == ApprovalPolicy::Auto && !exempts(later)
    };
    let asks = |is_so: bool| if is_so { ApprovalPolicy::Prompt } else { ApprovalPolicy::Auto };
    let by_capability = || block.capabilities.values().chain(block.risks.values()).collect::<Vec<_>>();
    let mut idle = Vec::new();
    for (tool, &policy) in &block.tools {
        let authored = core.and_then(|core| {
            let set = core.manifest.tools.metadata.get(tool).and_then(|set| set.approval_policy);
            Some(set.unwrap_or(core.tool(tool)?.as_tool()?.approval_policy))
        });
        let own = authored.unwrap_or(asks(ASKING.iter().any(|(name, _)| name == tool)));
        if is_idle(policy, own, by_capability()) {
            idle.push((vec!["tools".to_owned(), tool.clone()], format!("tool: {tool}, policy: {policy}")));
        }
    }
    for (capability, &policy) in &block.capabilities {
        if is_idle(policy, asks(ASKING.iter().any(|(_, name)| *name == capability.name())), by_capability()) {
            let rule = format!("capability: \"{capability}\", policy: {policy}");
            idle.push((vec!["capabilities".into(), capability.to_string()], rule));
        }
    }
    let is_auto = |policy: &ApprovalPolicy| *policy == ApprovalPolicy::Auto;
    let risks = block.risks.iter().filter(|(_, policy)| is_auto(policy) && !exempts(Vec::new()));
    let others = risks.map(|(risk, _)| vec!["risks".into(), risk.to_string()]);
    let others = others.chain(block.default.filter(is_auto).map(|_| vec!["default".to_owned()]));
    idle.extend(others.map(|keys| (keys, "tool: NAME, policy: auto".to_owned())));
    let warning = |(keys, rule): (Vec<String>, String)| {
        let keys: Vec<&str> = ["approval"].into_iter().chain(keys.iter().map(String::as_str)).collect();
        only_tightens(document, &keys, &rule)
    };
    idle.into_iter().take(MOST_FAULTS).map(warning).collect()
}

fn metadata_without_effect(document: &Document, core: &Core) -> Vec<Fault> {
    let warning = |(tool, _): &(&str, Name)| {
        let set = core.manifest.tools.metadata.get(*tool).filter(|_| core.tool(tool).is_none())?;
        let policy = set.approval_policy.filter(|policy| *policy < ApprovalPolicy::Prompt)?;
        let keys = ["tools", "metadata", tool, "approval_policy"];
        Some(only_tightens(document, &keys, &format!("tool: {tool}, policy: {policy}")))
    };
    ASKING.iter().filter_map(warning).collect()
}

fn only_tightens(document: &Document, keys: &[&str], rule: &str) -> Fault {
    let message = format!("`{}` lets no call run unasked, since this setting can only tighten", keys.join("."));
    document.fault(keys, message).hint(format!("to loosen, add `{{{rule}}}` to `approval.rules`"))
}
