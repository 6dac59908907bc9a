//! Fills a preview from loaded cores.

use std::collections::BTreeSet;

use demiurge_grants::flow::Labels;
use demiurge_grants::{Capability, Client, Grants, Lane, Name};
use demiurge_surface::consent::{PackageRecord, TrustLevel};
use demiurge_surface::manifest::Transport;
use demiurge_surface::{ApprovalPolicy, Core, McpServer, Policy};

use super::warnings::Exposure;
use super::*;
use crate::consent::{Cast, code, owns, withholds};
use crate::text::prose;

impl Preview {
    /// Describes what `record` would be allowed. `before` is its entry until now, if it has one, and `budget` its
    /// daily tokens, unless it is to be the operator's own code.
    pub(crate) fn describe(
        &mut self,
        record: &PackageRecord,
        cast: &Cast,
        before: Option<&PackageRecord>,
        budget: Option<u64>,
    ) {
        let (mut held, mut exposure) = (Grants::default(), Exposure::default());
        let caller_tools = cast.own.first().map(tools).unwrap_or_default();
        let least = if record.trust == TrustLevel::Untrusted { ApprovalPolicy::Guarded } else { ApprovalPolicy::Auto };
        for (index, core) in cast.own.iter().enumerate() {
            let shown = |inside: &str| drift::shown(&record.package.core, &format!("{}/{inside}", core.id));
            for (component, asked) in code(record, core) {
                let consented = before.map(|old| old.consents.get(&format!("{}/{}", core.id, component.path)));
                let standing = |grant: &Capability| match consented {
                    _ if record.denied.iter().any(|denied| withholds(denied, grant)) => Standing::Withheld,
                    Some(consent) if !consent.is_some_and(|consent| consent.granted.allows(grant)) => Standing::New,
                    _ => Standing::Asked,
                };
                let configured = core.manifest.capabilities.slots.get(&component.path).filter(|_| index == 0);
                let added = record.added.iter().chain(configured.into_iter().flat_map(|list| &list.0));
                let listed = asked.iter().map(|grant| (grant, standing(grant)));
                let mut grants = Vec::new();
                for (grant, standing) in listed.chain(added.map(|grant| (grant, Standing::Added))) {
                    let reaches = cast.reach(core, grant);
                    if standing != Standing::Withheld {
                        held.insert(grant.clone());
                        exposure.hold(grant, reaches.iter().flatten());
                    }
                    let (capability, meaning) = (inert(&grant.to_string()), inert(&grant.describe()));
                    grants.push(GrantPreview { capability, meaning, standing, reaches });
                }
                let role = component.runs_as(Lane::Serial);
                exposure.conversation |= role.has(Client::Turn);
                let needed = component.as_tool().and_then(|tool| tool.capability.as_ref());
                self.ask_for_default(core, needed.filter(|needed| !core.admits(component, needed)));
                // The core may have a setting for this name from an earlier tool.
                let set = core.manifest.tools.metadata.get(&component.id).filter(|_| index == 0);
                let set = set.and_then(|tool| tool.approval_policy);
                let policy = component.as_tool().map(|tool| set.unwrap_or(tool.approval_policy.max(least)));
                let labels = component.authority.labels.clone().map(|labels| self.labels(&component.id, labels));
                self.code.push(CodePreview {
                    path: shown(&component.path),
                    kind: component.kind(),
                    always: role.row().words,
                    open_to_all: component.as_command().is_some_and(|command| !command.operator_only),
                    grants,
                    auto_approval: policy == Some(ApprovalPolicy::Auto),
                    guarded: policy == Some(ApprovalPolicy::Guarded),
                    labels,
                    fails_the_turn: component.fails_hard(),
                });
            }
            for server in core.mcp_servers.iter().filter(|server| owns(record, core, &server.path)) {
                let needs = [server.connect_capability(), server.call_capability()];
                self.ask_for_default(core, needs.iter().filter(|needed| !core.defaults().allows(needed)));
                exposure.serve(server.manifest.transport);
                self.servers.push(server_preview(server, shown(&server.path), least));
            }
            for skill in core.skills.iter().filter(|skill| owns(record, core, &skill.path)) {
                self.skills.push(SkillPreview { name: prose(&skill.name), description: prose(&skill.description) });
            }
            for schedule in core.schedules.iter().filter(|schedule| owns(record, core, &schedule.path)) {
                self.schedules.push(SchedulePreview {
                    path: shown(&schedule.path),
                    schedule: inert(&schedule.manifest.schedule),
                    prompt: inert(&schedule.manifest.prompt),
                    delivery: schedule.target.as_ref().map(|to| inert(&format!("{} {}", to.channel, to.target))),
                });
            }
            if index > 0 {
                let tools = tools(core).intersection(&caller_tools).cloned().collect();
                let provider = core.manifest.model.provider.as_deref().filter(|id| *id != "auto").map(inert);
                let fallbacks = core.manifest.model.fallbacks().iter().map(|one| inert(&one.to_string())).collect();
                self.cores.push(CorePreview { id: inert(&core.id), tools, provider, fallbacks });
            }
        }
        for usable in record.secrets.iter().map(|secret| secret.under(&held)) {
            let to_a_server = self.servers.iter().any(|server| server.variables.contains(&usable.key));
            if !to_a_server || usable.bound || !usable.hosts.is_empty() {
                let hosts = usable.hosts.iter().map(ToString::to_string).collect();
                self.secrets.push(SecretPreview { option: usable.option, hosts, bound: usable.bound });
            }
        }
        self.daily_tokens = budget.filter(|_| held.holds(Name::ModelCall) || held.holds(Name::ModelEmbed));
        self.warnings.extend(exposure.warnings());
        self.notes.extend(Policy::current().cuts("It", &held).iter().map(|loss| inert(&format!("{loss}."))));
        self.describe_steering(&caller_tools);
        self.describe_sharing(&held);
        if before.is_some_and(|old| old.approved && old.trust == TrustLevel::PredatesMarks && old.trust != record.trust)
        {
            self.notes.push("It was installed before sessions had marks. From now on they bind it.".into());
        }
    }

    /// The labels of the tool `id` that will count.
    fn labels(&mut self, id: &str, asked: Labels) -> Labels {
        if asked.private == Some(false) && self.action != Action::Adopt {
            self.notes.push(inert(&format!(
                "The tool {id} says that its results are not private. Only you can say so, under `tools.metadata`."
            )));
        }
        let recipients = asked.recipients.iter().map(|name| inert(name)).collect();
        Labels { recipients, private: asked.private.filter(|is_private| *is_private), ..asked }
    }

    fn ask_for_default<'a>(&mut self, core: &Core, lacking: impl IntoIterator<Item = &'a Capability>) {
        self.notes.extend(lacking.into_iter().map(|needed| {
            inert(&format!("To use it, add `{needed}: {{}}` under `capabilities.defaults` in {}/agent.yaml.", core.id))
        }));
    }
}

impl Cast {
    /// The tools that a holder of `grant` in `core` can have called, if it is a grant of that sort.
    fn reach(&self, core: &Core, grant: &Capability) -> Option<Vec<String>> {
        let covers = |target: &str| grant.covers(&Capability::named(grant.name(), target));
        let reached: BTreeSet<String> = match grant.name() {
            Name::ToolCall => {
                // An MCP server's tools are known only once it runs, so one that the grant names is taken to exist.
                let named = |server: &str| grant.to_string().starts_with(&format!("tool.call:{server}"));
                let wanted = |tool: &String| covers(tool) || tool.strip_suffix('*').is_some_and(named);
                tools(core).into_iter().filter(wanted).collect()
            }
            Name::AgentsRun | Name::AgentsSpawn => {
                let caller = tools(core);
                let bounded = |child: &Core| tools(child).intersection(&caller).cloned().collect::<Vec<_>>();
                let own = self.own.iter().filter(|child| covers(&child.id)).flat_map(bounded);
                own.chain(self.others.iter().filter(|child| covers(&child.id)).flat_map(tools)).collect()
            }
            _ => return None,
        };
        Some(reached.into_iter().collect())
    }
}

/// The tools that a core offers, with `SERVER__*` for those of an MCP server.
fn tools(core: &Core) -> BTreeSet<String> {
    let enabled = |name: &&str| core.manifest.tools.metadata.get(*name).and_then(|tool| tool.enabled) != Some(false);
    let builtin: Vec<&str> = core.builtin_tools().collect();
    let named = builtin.into_iter().chain(core.tools.iter().map(|tool| tool.id.as_str())).filter(enabled).map(inert);
    let servers = core.mcp_servers.iter().filter(|server| server.manifest.enabled);
    named.chain(servers.map(|server| inert(&format!("{}__*", server.id)))).collect()
}

fn server_preview(server: &McpServer, path: String, least: ApprovalPolicy) -> ServerPreview {
    let manifest = &server.manifest;
    let local = manifest.transport == Transport::Stdio;
    let command: Vec<&String> = manifest.command.iter().chain(&manifest.args).collect();
    let folder = manifest.cwd.iter().map(|cwd| format!("folder {cwd}"));
    let env = manifest.env.iter().map(|(name, value)| format!("variable {name}={value}"));
    let headers = manifest.headers.iter().map(|(name, value)| format!("header {name}: {value}"));
    let settings: Vec<String> = folder.chain(env).chain(headers).collect();
    ServerPreview {
        path,
        variables: manifest.variables().into_iter().map(inert).collect(),
        command: command.into_iter().filter(|_| local).map(|word| inert(word)).collect(),
        url: manifest.url.as_deref().filter(|_| !local).map(inert),
        settings: settings.iter().map(|setting| inert(setting)).collect(),
        auto_approval: manifest.approval_policy.max(least) == ApprovalPolicy::Auto,
        guarded: manifest.approval_policy.max(least) == ApprovalPolicy::Guarded,
    }
}
