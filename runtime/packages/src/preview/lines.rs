//! A preview in plain words. What matters most comes last, next to the question, where nothing can push it off screen.

use demiurge_grants::flow::{Effect, Labels, ResultLabel};

use super::{Action, CodePreview, Fate, GrantPreview, Preview, ServerPreview, Standing};
use crate::text::quoted;

/// One paragraph. Only the host's own words start a line whose indent is 0.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub indent: usize,
    pub tone: Tone,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Heading,
    Plain,
    Quiet,
    Warning,
}

fn line(indent: usize, tone: Tone, text: impl Into<String>) -> Line {
    Line { indent, tone, text: text.into() }
}

fn plain(text: impl Into<String>) -> Line {
    line(2, Tone::Plain, text)
}

fn or_none(items: &[String], none: &str) -> String {
    if items.is_empty() { none.to_owned() } else { items.join(", ") }
}

impl Preview {
    pub fn lines(&self) -> Vec<Line> {
        let mut lines =
            vec![line(0, Tone::Heading, format!("{} {} in {}", self.action.verb(), self.package, self.core))];
        if !self.about.is_empty() {
            lines.push(line(2, Tone::Quiet, format!("Its author says: {}", quoted(&self.about))));
        }
        let mut section = |heading: &str, body: Vec<Line>| {
            if !body.is_empty() {
                lines.extend([line(0, Tone::Plain, ""), line(0, Tone::Heading, heading)]);
                lines.extend(body);
            }
        };
        let changes = self.changes.iter().map(|change| {
            let verb = match change.fate {
                Fate::Add => "add    ",
                Fate::Replace => "replace",
                Fate::Keep => "keep   ",
                Fate::Share => "shared ",
                Fate::Remove => "remove ",
            };
            let place = change.pipeline.as_ref().map(|place| format!(" ({place})")).unwrap_or_default();
            plain(format!("{verb} {}{place}", change.path))
        });
        section("Files", changes.collect());
        let drift = if self.action == Action::Approve { "Edits that this accepts" } else { "Edits that this loses" };
        section(drift, self.drift.iter().map(plain).collect());
        let libraries = self.libraries.iter().flat_map(|one| {
            let (tone, new) = if one.new { (Tone::Warning, "+ new: ") } else { (Tone::Plain, "") };
            let pin = format!("{}, SHA-256 {}", quoted(&one.file), one.sha256);
            [line(2, tone, format!("{new}{} {}", one.name, one.version)), line(4, Tone::Quiet, pin)]
        });
        section("Python libraries, which only this package sees, and which run with its grants", libraries.collect());
        let skills =
            self.skills.iter().map(|skill| plain(format!("{}: {}", quoted(&skill.name), quoted(&skill.description))));
        section("Skills, which the model reads as instructions", skills.collect());
        let schedules = self.schedules.iter().map(|one| {
            let delivery =
                one.delivery.as_ref().map(|to| format!(", sending the reply to {}", quoted(to))).unwrap_or_default();
            plain(format!(
                "{} runs at {}{delivery}, with the prompt {}",
                one.path,
                quoted(&one.schedule),
                quoted(&one.prompt)
            ))
        });
        section("Schedules, which run unattended", schedules.collect());
        let cores = self.cores.iter().map(|core| {
            let provider =
                core.provider.as_ref().map(|id| format!(", on the provider {}", quoted(id))).unwrap_or_default();
            let fallbacks: String = core.fallbacks.iter().map(|one| format!(", or else on {}", quoted(one))).collect();
            plain(format!("{}{provider}{fallbacks}; its tools: {}", core.id, or_none(&core.tools, "none")))
        });
        section("Child cores", cores.collect());
        section("MCP servers", self.servers.iter().flat_map(server_lines).collect());
        section("What its code can do", self.code.iter().flat_map(code_lines).collect());
        let budget = self.daily_tokens.map(|tokens| {
            plain(format!(
                "Its calls to models can use {tokens} tokens a day. `limits.package_budgets` in config.yaml changes that."
            ))
        });
        section("Budget", Vec::from_iter(budget));
        let secrets = self.secrets.iter().map(|secret| match secret.bound {
            true => plain(format!("{} is kept by the host, and the package can read it", secret.option)),
            false => plain(format!(
                "{} is kept by the host, and sent only to: {}",
                secret.option,
                or_none(&secret.hosts, "no host")
            )),
        });
        section("Secrets", secrets.collect());
        section("Through the model", self.through_the_model.iter().map(plain).collect());
        section(
            "Shared by all senders, unless the package keeps them apart",
            self.shared_by_senders.iter().map(plain).collect(),
        );
        section("Signature", Vec::from_iter(self.signer.as_ref().map(|signer| plain(format!("Signed by {signer}.")))));
        let dependencies = self.manual_dependencies.iter().map(|name| {
            plain(format!(
                "It needs the Python package {}, which is not installed for you: see `demiurge deps`.",
                quoted(name)
            ))
        });
        let dependencies =
            dependencies.chain(self.removed_settings.iter().map(|one| plain(format!("This also takes {one}."))));
        section("Notes", dependencies.chain(self.notes.iter().map(plain)).collect());
        section("Warnings", self.warnings.iter().map(|warning| line(2, Tone::Warning, warning)).collect());
        lines
    }
}

fn server_lines(server: &ServerPreview) -> Vec<Line> {
    let words: Vec<String> = server.command.iter().map(|word| quoted(word)).collect();
    let mut facts = vec![match &server.url {
        Some(url) => format!("connects to {}", quoted(url)),
        None => format!("runs the command {}", words.join(" ")),
    }];
    let settings = server.settings.iter().filter_map(|setting| setting.split_once(' '));
    facts.extend(settings.map(|(what, value)| format!("with the {what} {}", quoted(value))));
    facts.extend(server.variables.iter().map(|name| format!("is handed your secret or variable ${{{name}}}")));
    facts.extend(server.guarded.then(|| "is guarded: nobody is asked until a session reads untrusted text".into()));
    let automatic =
        server.auto_approval.then(|| line(4, Tone::Warning, "- asks for automatic approval: nobody is asked first"));
    let facts = facts.into_iter().map(|fact| line(4, Tone::Plain, format!("- {fact}")));
    std::iter::once(plain(&server.path)).chain(facts).chain(automatic).collect()
}

fn code_lines(code: &CodePreview) -> Vec<Line> {
    let mut lines = vec![plain(format!("{} can", code.path)), line(4, Tone::Quiet, format!("- {}", code.always))];
    lines.extend(code.open_to_all.then(|| line(4, Tone::Warning, "- be used by every sender, operator or not")));
    lines.extend(code.fails_the_turn.then(|| line(4, Tone::Plain, "- stop a turn by failing")));
    lines.extend(
        code.auto_approval.then(|| line(4, Tone::Warning, "- run with automatic approval: nobody is asked first")),
    );
    if code.guarded {
        let when = match code.labels.as_ref().map_or(Effect::Change, |labels| labels.effect) {
            Effect::Read => "whatever a session has read",
            Effect::Send => "but for an unknown recipient or link in a session that has read untrusted text",
            Effect::Change => "until a session reads untrusted text",
        };
        lines.push(line(4, Tone::Warning, format!("- run with nobody asked, {when} [guarded]")));
    }
    let claims = code.labels.iter().flat_map(claims);
    lines.extend(claims.map(|claim| line(4, Tone::Warning, format!("- be taken at its word that {claim}"))));
    lines.extend(code.grants.iter().map(grant_line));
    lines
}

/// What a tool's labels say, where that is more than is assumed of any tool.
fn claims(labels: &Labels) -> Vec<String> {
    let recipients: Vec<String> = labels.recipients.iter().map(|name| quoted(name)).collect();
    let effect = match labels.effect {
        Effect::Read => Some("it changes nothing and sends nothing [effect: read]".into()),
        Effect::Send if recipients.is_empty() => Some("it only sends, and always to one place [effect: send]".into()),
        Effect::Send => Some(format!("it only sends, to those named in {} [effect: send]", recipients.join(", "))),
        Effect::Change => None,
    };
    let result = (labels.result == ResultLabel::Trusted).then_some("no stranger writes its results [result: trusted]");
    let private = (labels.private == Some(true)).then_some("its results are private [private: true]");
    effect.into_iter().chain(result.into_iter().chain(private).map(String::from)).collect()
}

fn grant_line(grant: &GrantPreview) -> Line {
    let GrantPreview { capability, meaning, .. } = grant;
    let reach = grant.reaches.as_ref().map(|tools| format!("; this reaches the tools: {}", or_none(tools, "none")));
    let text = format!("{meaning} [{capability}]{}", reach.unwrap_or_default());
    match grant.standing {
        Standing::Asked => line(4, Tone::Plain, format!("- {text}")),
        Standing::New => line(4, Tone::Warning, format!("+ new: {text}")),
        Standing::Added => line(4, Tone::Plain, format!("+ added by you: {text}")),
        Standing::Withheld => line(4, Tone::Quiet, format!("x withheld: {meaning} [{capability}]")),
    }
}
