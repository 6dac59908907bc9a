//! Signed packages, with the real `ssh-keygen`, and what a policy admits.

use demiurge_harness::*;

use crate::publishing::*;

/// A home whose repository has the package `note`, and two keys.
fn setup() -> (Home, SigningKey, SigningKey) {
    let home = Home::new();
    home.publish_probe("note", "return 1", &[]);
    let [ours, theirs] = ["ours", "theirs"].map(|name| SigningKey::new(&home, name));
    (home, ours, theirs)
}

fn allow(home: &mut Home, lines: &str) {
    home.write(home.root.join("signers"), lines);
    home.package_policy(json!({"signers": "signers"}));
}

#[test]
fn ssh_keygen_accepts_a_signature_and_a_preview_names_its_key() {
    let (home, ours, _) = setup();
    assert_says(&home.preview("note", &[]), &["It is not signed"]);
    assert_says(&ours.sign(&home), &["Signed note", &ours.fingerprint]);
    home.write(home.root.join("signers"), &ours.line(""));
    let statement = home.root.join("repository/signatures/note.json");
    let mut verify = home.program("ssh-keygen");
    verify.args(["-Y", "verify", "-f", "signers", "-I", "ours@a.test", "-n", "demiurge-package", "-s"]);
    verify.arg(statement.with_extension("json.sig")).stdin(std::fs::File::open(&statement).unwrap());
    assert!(verify.output().unwrap().status.success());
    assert_says(&home.preview("note", &[]), &[&format!("Signed by the key {}", ours.fingerprint)]);
}

#[test]
fn only_what_a_listed_key_signed_is_installed() {
    let (mut home, ours, theirs) = setup();
    allow(&mut home, &ours.line(""));
    assert_says(&home.refused_install("note", &[]), &["not signed", "policy.yaml"]);
    theirs.sign(&home);
    assert_says(&home.refused_install("note", &[]), &[&theirs.fingerprint, "does not allow", "policy.yaml"]);
    ours.sign(&home);
    assert_says(&home.install("note", &[]), &["Signed by ours@a.test"]);
    assert_eq!(home.probed().value(), 1);
    home.install("context_reseed", &[]);

    let entries = audited(&home, "package.install");
    assert_says(&entries[0], &["note denied", "not signed"]);
    assert_says(&entries[2], &["local/note allowed", "signed by ours@a.test"]);
}

#[test]
fn the_options_of_an_allowed_signers_file_hold() {
    let (mut home, ours, _) = setup();
    ours.sign(&home);
    for (options, cause) in [("namespaces=\"git\"", "namespace"), ("valid-before=\"20200101\"", "expired")] {
        allow(&mut home, &ours.line(options));
        assert_says(&home.refused_install("note", &[]), &["line 1", cause]);
    }
    let two_lines = format!("\u{feff}# Ours\ngit@a.test namespaces=\"git\" {}{}", ours.public, ours.line(""));
    allow(&mut home, &two_lines.replace('\n', "\r\n"));
    assert_says(&home.preview("note", &[]), &["Signed by ours@a.test"]);
}

#[test]
fn a_certificate_is_accepted_by_its_authority_until_that_revokes_it() {
    let (mut home, ours, authority) = setup();
    home.ssh_keygen(&["-q", "-s", "theirs", "-I", "one", "-n", "dev@a.test", "ours.pub"]);
    home.ok(&["package", "sign", "local", "--key", "ours-cert.pub"]);
    home.write(home.root.join("signers"), &format!("*@a.test cert-authority {}", authority.public));
    home.write(home.root.join("revoked"), &SigningKey::new(&home, "other").public);
    home.package_policy(json!({"signers": "signers", "revoked": "revoked"}));
    assert_says(&home.preview("note", &[]), &["Signed by dev@a.test", &ours.fingerprint]);
    home.ssh_keygen(&["-q", "-k", "-f", "revoked", "ours-cert.pub"]);
    assert_says(&home.refused_install("note", &[]), &["is revoked"]);
}

#[test]
fn any_change_after_signing_is_refused_and_named() {
    let (home, ours, _) = setup();
    home.publish_probe("other", "return 2", &[]);
    ours.sign(&home);
    let at = |path: &str| home.root.join("repository").join(path);
    let signed = tree(at(""));
    let grow = |path: &str| drop(home.write(at(path), &(home.read(at(path)) + " \n")));
    let copy = |end: &str| std::fs::copy(at(&format!("signatures/other.{end}")), at(&format!("signatures/note.{end}")));
    let changes: [(&dyn Fn(), &str); 7] = [
        (&|| grow("output/note/module.py"), "output/note/module.py was changed"),
        (&|| grow("packages/note.yaml"), "its recipe was changed"),
        (&|| grow("signatures/note.json"), "its signature is not valid"),
        (&|| drop(home.write(at("signatures/note.json.sig"), "nonsense")), "its signature is not valid"),
        (&|| std::fs::remove_file(at("signatures/note.json.sig")).unwrap(), "note.json.sig"),
        (&|| copy("json").and(copy("json.sig")).map(drop).unwrap(), "made for another package"),
        (&|| drop(home.write(at("output/note/extra.py"), "")), "output/note/extra.py was added"),
    ];
    for (change, cause) in changes {
        signed.iter().for_each(|(path, content)| std::fs::write(at(path), content).unwrap());
        change();
        assert_says(&home.refused_install("note", &[]), &[cause]);
    }
    home.install("other", &[]);
}

#[test]
fn another_signer_or_none_needs_a_new_yes_even_from_a_trusted_repository() {
    let (home, ours, theirs) = setup();
    home.config(|config| config["packages"]["repositories"]["local"]["trusted"] = json!(true));
    ours.sign(&home);
    home.ok(&["package", "install", "note"]);
    home.ok(&["package", "upgrade", "note"]);

    theirs.sign(&home);
    assert_says(&home.refused(&["package", "upgrade", "note"]), &["signer has changed", &ours.fingerprint, "--yes"]);
    home.ok(&["package", "uninstall", "note"]);
    assert_says(&home.refused(&["package", "install", "note"]), &["signer has changed"]);
    assert_says(&home.refused_install("note", &["--signer", &ours.fingerprint]), &["`--signer` names"]);
    home.ok(&["package", "install", "note", "--signer", &theirs.fingerprint]);

    std::fs::remove_dir_all(home.root.join("repository/signatures")).unwrap();
    assert_says(&home.refused(&["package", "upgrade", "note"]), &["now it is not signed"]);
    home.ok(&["package", "upgrade", "note", "--yes"]);
    home.ok(&["package", "upgrade", "note"]);
}

#[test]
fn a_revoked_key_stops_its_packages_and_no_others() {
    let (mut home, ours, theirs) = setup();
    home.source("tool/peek/tool.yaml", "description: Peeks.\n");
    home.source("tool/peek/module.py", "def execute(ctx, args): return 'seen'\n");
    home.source("lib/shared/__init__.py", "");
    let parts = ["tool", "lib"].into_iter().zip(["peek", "shared"]);
    let mut parts: Vec<Value> = parts.map(|(kind, id)| json!({"id": id, "kind": kind, "source": id})).collect();
    parts.push(home.output_source("doomed", IDLE, &[]));
    home.recipe("doomed", json!({"components": parts}));
    ours.sign(&home);
    home.ok(&["package", "sign", "local", "--key", "theirs", "--package", "doomed"]);
    let both = ours.line("") + &theirs.line("");
    allow(&mut home, &both);
    home.install("note", &[]);
    home.install("doomed", &[]);
    let has_tool = |home: &Home| home.model.tools(-1).contains(&"peek".to_owned());
    assert!(home.run("hello").slot("doomed").status == "ok" && has_tool(&home));

    home.write(home.root.join("plain"), &theirs.line(""));
    home.ssh_keygen(&["-q", "-k", "-f", "binary", "theirs.pub"]);
    home.write(home.root.join("without"), &ours.line(""));
    home.write(home.root.join("marked"), &format!("{both}@revoked * {}", theirs.public));
    for packages in [
        json!({"signers": "without"}),
        json!({"signers": "marked"}),
        json!({"revoked": "plain"}),
        json!({"signers": "signers", "revoked": "binary"}),
    ] {
        home.package_policy(packages);
        let turn = home.run("hello");
        assert_says(&turn.slot("doomed").error, &["`local/doomed` is stopped", &theirs.fingerprint, "policy.yaml"]);
        assert!(Probe::of(&turn).value() == 1 && !has_tool(&home));
        assert_says(&home.refused(&["init", "--check"]), &["is stopped"]);
        assert_says(&home.ok(&["package", "list"]), &["stopped doomed"]);
        for action in ["approve", "adopt", "upgrade"] {
            assert_says(&home.refused(&["package", action, "doomed", "--yes"]), &["policy.yaml"]);
        }
    }
    ours.sign(&home);
    home.ok(&["package", "upgrade", "doomed", "--yes"]);
    assert!(home.run("hello").slot("doomed").status == "ok" && has_tool(&home));
}

#[test]
fn a_revocation_reaches_a_process_that_is_running_and_doctor_checks_the_rest() {
    let (mut home, ours, theirs) = setup();
    ours.sign(&home);
    allow(&mut home, &ours.line(""));
    home.install("note", &[]);
    let mut chat = home.spawn(&home.turn_flags());
    chat.send("one\n");
    chat.wait_for_text("probed:");
    home.write(home.root.join("signers"), &theirs.line(""));
    chat.send("two\n");
    chat.close_input();
    let printed = chat.finish().printed();
    assert!(printed.contains("is stopped") && printed.matches("probed:").count() == 1, "{printed}");
    let findings = home.refused(&["doctor"]);
    assert!(findings.contains("is stopped") && !findings.contains("not checked"), "{findings}");
}

#[test]
fn a_stopped_guard_still_guards_and_a_stopped_library_cannot_be_imported() {
    let (mut home, ours, _) = setup();
    home.source("before_tool/guard/slot.yaml", "capabilities: ['tool.observe:*']\n");
    home.source("before_tool/guard/module.py", IDLE);
    home.source("lib/shared/__init__.py", "VALUE = 7\n");
    let guard = json!({"id": "guard", "kind": "before_tool", "source": "guard", "pipeline": {"group": "serial", "append": true}});
    home.recipe("guard", json!({"components": [guard, {"id": "shared", "kind": "lib", "source": "shared"}]}));
    home.install("guard", &[]);
    home.write(home.workspace.join("a.txt"), "quince");
    let read = |home: &Home| {
        home.model.call("read_file", json!({"path": "a.txt"}));
        home.run("read it");
        home.model.tool_result()
    };
    let import = |home: &Home| home.probe("import shared; return shared.VALUE", &["lib.use:shared"]);
    assert!(read(&home).contains("quince") && import(&home).value() == 7);
    allow(&mut home, &ours.line(""));
    assert!(!read(&home).contains("quince"));
    assert_says(&import(&home).message, &["shared"]);
}

#[test]
fn under_a_list_of_signers_an_edit_stops_a_package_and_cannot_be_approved() {
    let (mut home, ours, _) = setup();
    ours.sign(&home);
    allow(&mut home, &ours.line(""));
    home.install("note", &[]);
    home.write("agent/output/note/module.py", &Probe::module("return 2"));
    assert_says(&home.run("hello").slot("note").error, &["not the ones that were signed"]);
    assert_says(&home.refused(&["package", "approve", "note", "--yes"]), &["cannot be approved"]);
    home.ok(&["package", "upgrade", "note", "--yes", "--force-drift"]);
    assert_eq!(home.probed().value(), 1);
}

#[test]
fn a_repository_that_is_not_listed_is_neither_fetched_nor_installed_from_nor_run() {
    let (mut home, ..) = setup();
    home.install("note", &[]);
    home.package_policy(json!({"repositories": ["builtin"]}));
    let server = Server::pong();
    let said = home.refused(&["package", "repo", "add", &format!("{}/packages.git", server.url)]);
    assert!(said.contains("`packages.repositories`") && server.count() == 0, "{said}");
    assert_says(&home.run("hello").slot("note").error, &["`packages.repositories`"]);
    home.ok(&["package", "uninstall", "note"]);
    for name in ["note", "local/note"] {
        assert_says(&home.refused_install(name, &[]), &["`packages.repositories`", "policy.yaml"]);
    }
    home.package_policy(json!({"repositories": [home.root.join("repository")]}));
    home.install("note", &[]);
    assert_eq!(home.probed().value(), 1);
}

#[test]
fn signing_with_a_bad_key_or_a_broken_recipe_writes_nothing() {
    let (mut home, ..) = setup();
    let sign = |home: &Home, more: &[&str]| home.refused(&[&["package", "sign", "repository", "--key"], more].concat());
    assert_says(&sign(&home, &["absent"]), &["absent"]);
    assert_says(&sign(&home, &["repository/repository.yaml"]), &["could not sign"]);
    assert_says(&sign(&home, &["ours", "--package", "not"]), &["no package `not`", "`note`"]);
    home.source("packages/broken.yaml", "id: [");
    assert_says(&sign(&home, &["ours"]), &["broken.yaml"]);
    assert_says(&sign(home.env("PATH", ""), &["ours", "--package", "note"]), &["install OpenSSH"]);
    assert!(!home.root.join("repository/signatures").exists());
}
