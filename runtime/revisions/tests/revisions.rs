//! Revisions and proposals on a real home, with the real `git`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use demiurge_revisions::{Error, Proposal, Revisions, Run};
use demiurge_surface::{Home, Templates};
use tempfile::TempDir;

const SOUL: &str = "assistant/agent/SOUL.md";
const MANIFEST: &str = "assistant/agent.yaml";

struct Scene {
    home: Home,
    revisions: Revisions,
    _folder: TempDir,
}

impl Scene {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::at(folder.path());
        home.create_from(&Templates::builtin()).unwrap();
        let revisions = Revisions::of(&home);
        revisions.save(Some("First")).unwrap().unwrap();
        Self { home, revisions, _folder: folder }
    }

    fn live(&self) -> PathBuf {
        self.home.agents_dir()
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.live().join(path)).unwrap()
    }

    fn save(&self) {
        self.revisions.save(None).unwrap().unwrap();
    }

    fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").args(["-c", "user.name=t", "-c", "user.email=t@localhost"]);
        let output =
            git.arg("--git-dir").arg(self.revisions.git_dir()).args(args).current_dir(self.live()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn candidate(&self, change: impl FnOnce(&Path)) -> (Run, Proposal) {
        let run = self.revisions.start_run("assistant", "A goal").unwrap();
        change(&self.revisions.candidate_dir(&run));
        let proposal = self.revisions.propose_run(&run).unwrap();
        (run, proposal)
    }
}

fn write(root: &Path, path: &str, text: &str) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), text).unwrap();
}

fn replace(root: &Path, path: &str, old: &str, new: &str) {
    let text = fs::read_to_string(root.join(path)).unwrap();
    assert!(text.contains(old), "{path} lacks {old}");
    write(root, path, &text.replacen(old, new, 1));
}

fn slot(root: &Path, id: &str, capabilities: &str) {
    write(root, &format!("assistant/agent/input/{id}/module.py"), "def process(ctx): pass\n");
    write(root, &format!("assistant/agent/input/{id}/slot.yaml"), &format!("capabilities: [{capabilities}]\n"));
}

fn add_token(root: &Path, token: &str) {
    replace(root, MANIFEST, "channels: {}", &format!("channels:\n  telegram:\n    bot_token: {token} # mine"));
}

#[test]
fn an_edit_is_saved_once_under_the_expected_refs() {
    let scene = Scene::new();
    let first = scene.revisions.current().unwrap();
    assert_eq!(scene.revisions.save(None).unwrap(), None);
    write(&scene.live(), "assistant/agent/skills/说明 \"x\".md", "Hello.\n");
    let saved = scene.revisions.save(None).unwrap().unwrap();
    assert_eq!(
        scene.git(&["rev-parse", "refs/demiurge/live", "HEAD", "refs/demiurge/previous"]),
        format!("{0}\n{0}\n{first}\n", saved.id)
    );
    scene.git(&["fsck", "--strict"]);
    scene.git(&["pack-refs", "--all"]);
    assert_eq!(scene.revisions.current(), Some(saved.id));
    assert!(scene.revisions.edits().unwrap().changes.is_empty());
    assert_eq!(scene.revisions.versions(9).unwrap().len(), 2);
}

#[test]
fn a_history_made_with_a_work_tree_opens_and_its_data_stays_out() {
    let scene = Scene::new();
    write(&scene.live(), "assistant/memory/notes.md", "old");
    write(&scene.live(), SOUL, "Theirs.\n");
    scene.git(&["--work-tree=.", "add", "-A"]);
    scene.git(&["--work-tree=.", "commit", "-m", "Theirs"]);
    scene.git(&["update-ref", "refs/demiurge/live", "HEAD"]);
    assert_eq!(scene.revisions.save(None).unwrap(), None);

    write(&scene.live(), "assistant/memory/notes.md", "new");
    write(&scene.live(), SOUL, "Ours.\n");
    scene.save();
    scene.revisions.propose_rollback("previous").unwrap().apply(None, None).unwrap();
    assert_eq!((scene.read(SOUL), scene.read("assistant/memory/notes.md")), ("Theirs.\n".into(), "new".into()));
    assert_eq!(scene.git(&["--work-tree=.", "status", "--porcelain"]), "?? assistant/memory/\n");
}

#[test]
fn discarding_edits_leaves_data_and_sensitive_files_alone() {
    let scene = Scene::new();
    let soul = scene.read(SOUL);
    for path in [SOUL, "assistant/agent/lib/new/x.py", "assistant/data/x", "assistant/Context/x", "assistant/.env"] {
        write(&scene.live(), path, "edited");
    }
    assert_eq!(scene.revisions.discard_edits().unwrap().len(), 2);
    assert_eq!(scene.read(SOUL), soul);
    assert!(!scene.live().join("assistant/agent/lib/new").exists());
    for kept in ["assistant/data/x", "assistant/Context/x", "assistant/.env"] {
        assert_eq!(scene.read(kept), "edited");
    }
}

#[test]
fn a_secret_never_enters_git_or_a_candidate_and_outlasts_every_switch() {
    let scene = Scene::new();
    add_token(&scene.live(), "123:HUSH");
    write(&scene.live(), "assistant/.env", "KEY=HUSH");
    assert!(!scene.revisions.edits().unwrap().diff.contains("HUSH"));
    scene.save();
    let (_, proposal) = scene.candidate(|root| {
        assert!(!fs::read_to_string(root.join(MANIFEST)).unwrap().contains("HUSH"));
        replace(root, MANIFEST, "max_model_steps: 90", "max_model_steps: 9");
    });
    proposal.apply(None, None).unwrap();
    assert!(scene.read(MANIFEST).contains("bot_token: 123:HUSH # mine") && scene.read(MANIFEST).contains("steps: 9\n"));

    write(&scene.live(), MANIFEST, "broken: [\nbot_token: 123:HUSH\n");
    assert!(matches!(scene.revisions.save(None), Err(Error::Unmaskable(_))));
    scene.revisions.discard_edits().unwrap();
    assert!(scene.read(MANIFEST).contains("bot_token: 123:HUSH # mine"));
    assert!(!scene.git(&["cat-file", "--batch-all-objects", "--batch"]).contains("HUSH"));
}

#[test]
fn the_repositorys_hooks_do_not_run() {
    use std::os::unix::fs::PermissionsExt;
    let scene = Scene::new();
    let mark = scene.home.root().join("hooked");
    write(scene.revisions.git_dir(), "hooks/reference-transaction", &format!("#!/bin/sh\n: > '{}'\n", mark.display()));
    fs::set_permissions(
        scene.revisions.git_dir().join("hooks/reference-transaction"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    write(&scene.live(), SOUL, "New.\n");
    scene.save();
    assert!(!mark.exists());
    scene.git(&["update-ref", "refs/heads/control", "HEAD"]);
    assert!(mark.exists());
}

#[test]
fn a_candidate_keeps_to_the_authored_surface() {
    let scene = Scene::new();
    let refusal = |change: &dyn Fn(&Path)| scene.candidate(change).1.apply(None, None).unwrap_err().to_string();
    for (path, text, reason) in [
        ("agent.yaml", "{}", "only the operator changes the fallback"),
        ("assistant/notes.txt", "x", "outside the core's authored surface"),
        ("stray/x.py", "x", "stray has no agent.yaml"),
        ("assistant/memory/x", "x", "holds no data folder"),
        ("assistant/agent/.env", "x", "sensitive name"),
        ("assistant/agent/lib/Requirements.txt", "x", "adds no dependency"),
        ("assistant/agent/lib/config.yaml", "api_key: abc", "writes no secret"),
        ("assistant/agent/lib/config.yaml", "word: withheld-secret", "the live file has no secret"),
        ("assistant/agent/pipelines.yaml", "input: {serial: [nowhere]}", "check: assistant/agent/pipelines.yaml:1"),
    ] {
        let message = refusal(&|root| write(root, path, text));
        assert!(message.contains(reason), "{path}: {message}");
    }
    assert!(
        refusal(&|root| std::os::unix::fs::symlink("SOUL.md", root.join("assistant/agent/x")).unwrap())
            .contains("no links")
    );
    assert!(refusal(&|root| fs::remove_dir_all(root.join("evolver")).unwrap()).contains("removes a core"));
    assert!(refusal(&|_| ()).contains("changes nothing"));
    assert_eq!(scene.revisions.versions(9).unwrap().len(), 1);
}

#[test]
fn each_kind_of_authority_is_listed_and_needs_the_token() {
    let scene = Scene::new();
    slot(&scene.live(), "granted", "fs.read");
    scene.save();
    let listed = |topic: &str, words: &str, change: &dyn Fn(&Path)| {
        let (_, proposal) = scene.candidate(change);
        let review = &proposal.review;
        assert!(
            review.authority.iter().any(|one| one.topic == topic && one.text.contains(words)),
            "{words}: {review:#?}"
        );
        assert!(matches!(proposal.admit(None), Err(Error::TokenNeeded)), "{review:#?}");
    };
    listed("capabilities", "it can send HTTP requests to any public address", &|root| {
        slot(root, "new", "network.fetch")
    });
    for (topic, words, old, new) in [
        ("capabilities", "model of assistant gains secret.bind:X", "fs.read: {}", "fs.read: {}\n    secret.bind:X: {}"),
        ("capabilities", "agent/input/later gains fs.write", "  slots: {}", "  slots: {agent/input/later: [fs.write]}"),
        ("approval", "approval.default is set to \"auto\"", "default: null", "default: auto"),
        ("channels", "channels.webhook.port", "channels: {}", "channels: {webhook: {port: 1}}"),
        ("workspace", "runtime.workspace", "workspace: null", "workspace: /"),
        ("provider", "from \"auto\" to \"fake\"", "provider: auto", "provider: fake"),
        ("dependencies", "allow_additional", "dependencies: false", "dependencies: true"),
        ("settings", "slots.tools", "tools: agent/tools", "tools: agent/others"),
    ] {
        listed(topic, words, &|root| replace(root, MANIFEST, old, new));
    }
    for (topic, words, path, text) in [
        ("mcp", "command is set to \"server\"", "agent/mcp/x.yaml", "command: server"),
        ("schedules", "schedule daily is new", "agent/schedules/daily.yaml", "{schedule: '0 9 * * *', prompt: Hi}"),
        ("packages", "packages.yaml", "packages.yaml", "{schema_version: 1, installed: []}"),
        ("dependencies", "jinja2", "manual-dependencies.txt", "jinja2 for templates"),
        ("code", "runs with fs.read", "agent/input/granted/module.py", "def process(ctx): ..."),
        ("code", "agent/lib/words.py", "agent/lib/words.py", "X = 1"),
    ] {
        listed(topic, words, &|root| write(root, &format!("assistant/{path}"), text));
    }
    listed("code", "takes a new place", &|root| {
        replace(root, "assistant/agent/pipelines.yaml", "- base_input", "- granted\n    - base_input")
    });
    listed("approval", "runs without asking", &|root| {
        write(root, "assistant/agent/tools/t/module.py", "def execute(ctx, args): pass\n");
        write(root, "assistant/agent/tools/t/tool.yaml", "approval_policy: auto\n");
    });
}

#[test]
fn a_change_without_authority_needs_no_token() {
    let scene = Scene::new();
    let (run, proposal) = scene.candidate(|root| {
        slot(root, "plain", "");
        replace(root, "assistant/agent/pipelines.yaml", "- base_input", "- plain\n    - base_input");
        write(root, SOUL, "Be brief.\n");
    });
    assert_eq!(proposal.token().unwrap(), None);
    assert!(scene.git(&["show", &format!("refs/demiurge/runs/{}:{SOUL}", run.run_id)]).contains("Be brief."));
    assert_eq!(proposal.apply(None, None).unwrap().summary, "Evolve assistant: A goal");
    assert_eq!(scene.read(SOUL), "Be brief.\n");
    assert!(scene.revisions.runs().is_empty());
}

#[test]
fn a_token_holds_for_one_content_only() {
    let scene = Scene::new();
    let (run, reviewed) = scene.candidate(|root| slot(root, "new", "fs.read"));
    let token = reviewed.token().unwrap().unwrap();
    write(&scene.revisions.candidate_dir(&run), "assistant/agent/input/new/module.py", "def process(ctx): 'other'\n");
    assert!(matches!(scene.revisions.propose_run(&run).unwrap().apply(Some(&token), None), Err(Error::WrongToken)));
    reviewed.apply(Some(&token), None).unwrap();
    assert_eq!(scene.read("assistant/agent/input/new/module.py"), "def process(ctx): pass\n");
}

#[test]
fn a_stale_candidate_changes_nothing() {
    let scene = Scene::new();
    let (run, proposal) = scene.candidate(|root| write(root, SOUL, "Candidate.\n"));
    write(&scene.live(), SOUL, "Mine.\n");
    assert!(matches!(proposal.apply(None, None), Err(Error::Stale)));
    assert!(matches!(scene.revisions.propose_run(&run), Err(Error::Unsaved)));
    scene.save();
    assert!(matches!(scene.revisions.propose_run(&run), Err(Error::Stale)));
    assert_eq!(scene.read(SOUL), "Mine.\n");
}

#[test]
fn a_rollback_needs_the_token_only_to_restore_authority() {
    let scene = Scene::new();
    slot(&scene.live(), "granted", "network.fetch");
    scene.save();
    scene.revisions.propose_rollback("previous").unwrap().apply(None, None).unwrap();
    assert!(!scene.live().join("assistant/agent/input/granted").exists());

    let restoring = scene.revisions.propose_rollback("previous").unwrap();
    assert!(matches!(restoring.admit(None), Err(Error::TokenNeeded)));
    let token = restoring.token().unwrap();
    restoring.apply(token.as_deref(), None).unwrap();
    assert!(scene.live().join("assistant/agent/input/granted/slot.yaml").exists());
}

#[test]
fn a_rollback_reaches_only_what_has_been_live() {
    let scene = Scene::new();
    let (run, _) = scene.candidate(|root| write(root, SOUL, "Ungated.\n"));
    for target in [&format!("refs/demiurge/runs/{}", run.run_id), "--all", "previous", "nonsense"] {
        assert!(matches!(scene.revisions.propose_rollback(target), Err(Error::UnknownRevision(_))), "{target}");
    }
    assert!(matches!(scene.revisions.run("../evolve"), Err(Error::UnknownRun(_))));
}
