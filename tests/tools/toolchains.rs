//! The user's name in Git and the toolchains on their `PATH`, in a confined command.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use demiurge_harness::{CANARY, Home, json, skip};

use crate::{assert_has, results};

fn run(home: &Home, command: &str) -> String {
    let [told] = results(home, &["--approve", "terminal"], [("terminal", json!({"command": command}))]);
    told
}

/// Writes a file in the user's home folder.
fn file(home: &Home, path: &str, text: &str) {
    home.write(home.root.join("user").join(path), text);
}

fn program(home: &Home, path: &str, script: &str) {
    file(home, path, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(home.root.join("user").join(path), fs::Permissions::from_mode(0o755)).unwrap();
}

fn put_on_path(home: &mut Home, folders: &[&str]) {
    let folders: String = folders.iter().map(|folder| format!("{}/user/{folder}:", home.root.display())).collect();
    home.env("PATH", folders + "/usr/local/bin:/usr/bin:/bin");
}

/// What `doctor` says of a subject.
fn findings(home: &Home, subject: &str) -> String {
    let report = home.cli(&["doctor", "--json"]).json();
    let about = report["findings"].as_array().unwrap().iter().filter(|one| one["subject"] == subject);
    about.map(ToString::to_string).collect()
}

fn has_landlock(home: &Home) -> bool {
    let has_it = !findings(home, "confinement").contains("no Landlock");
    if !has_it {
        skip("this kernel has no Landlock");
    }
    has_it
}

#[test]
fn git_commits_as_the_user_would_in_that_repository_and_sees_no_token() {
    let home = Home::new();
    let settings = format!(
        "[user]\nname = \"Q \\\"Q\\\" Quince\"\nemail = home@a.test\n[commit]\ngpgsign = true\n\
         [github]\ntoken = {CANARY}\n[includeIf \"gitdir:{}/\"]\npath = work\n",
        home.workspace.display()
    );
    file(&home, ".gitconfig", &settings);
    file(&home, "work", "[user]\nemail = work@a.test\n");
    file(&home, ".config/git/ignore", "*.swp\n");
    assert!(home.program("git").arg("init").arg(&home.workspace).output().unwrap().status.success());
    let told = run(&home, "touch a a.swp; git add -A; git commit -qm x && git log --stat; git config --list");
    assert_has(&told, "Q \"Q\" Quince <work@a.test>");
    assert!(!told.contains("a.swp") && !told.contains(CANARY), "{told}");
    let own = run(&home, "git config user.name Own; git commit -q --allow-empty -m y; git log -1");
    assert_has(&own, "Own <work@a.test>");
}

#[test]
fn the_toolchains_on_the_path_run_and_their_credentials_stay_closed() {
    let mut home = Home::new();
    program(&home, ".pyenv/shims/python3", r#"exec "$PYENV_ROOT/versions/$(cat "$PYENV_ROOT/version")/bin/python3""#);
    file(&home, ".pyenv/version", "3.99");
    program(&home, ".pyenv/versions/3.99/bin/python3", "echo from pyenv");
    program(&home, ".cargo/bin/rustup", r#"exec "$RUSTUP_HOME/toolchains/stable/bin/cargo""#);
    symlink("rustup", home.root.join("user/.cargo/bin/cargo")).unwrap();
    program(&home, ".rustup/toolchains/stable/bin/cargo", r#"touch "$CARGO_HOME/x" && cat "$CARGO_HOME/config.toml""#);
    file(&home, ".cargo/config.toml", "# from rustup\n");
    program(&home, ".nvm/versions/node/v99/bin/node", "echo from nvm");
    program(&home, ".local/bin/uv", r#"exec "$UV_PYTHON_INSTALL_DIR/cpython/bin/python""#);
    program(&home, ".local/share/uv/python/cpython/bin/python", "echo from uv");
    let credentials = [
        ".cargo/credentials.toml",
        ".pyenv/versions/3.99/pip.conf",
        ".nvm/versions/node/v99/etc/npmrc",
        ".nvm/.npmrc",
        ".local/share/uv/credentials/credentials.toml",
        ".local/bin/token.txt",
    ];
    credentials.iter().for_each(|path| file(&home, path, CANARY));
    put_on_path(&mut home, &[".pyenv/shims", ".cargo/bin", ".nvm/versions/node/v99/bin", ".local/bin"]);

    assert_has(&run(&home, "python3; cargo; node; uv"), "from pyenv\n# from rustup\nfrom nvm\nfrom uv");
    assert!(!findings(&home, "PATH").contains("/user/"));
    if has_landlock(&home) {
        let user = home.root.join("user").display().to_string();
        let told = run(&home, &format!("cd {user}; cat {}; echo x >> .pyenv/version", credentials.join(" ")));
        assert!(!told.contains(CANARY) && told.matches("Permission denied").count() >= credentials.len(), "{told}");
        assert_eq!(home.read(home.root.join("user/.pyenv/version")).trim(), "3.99");
    }
}

#[test]
fn a_conda_environment_runs_with_its_own_certificates_and_no_key() {
    let mut home = Home::new();
    let needs = "ssl/openssl.cnf ssl/cert.pem compiler_compat/ld";
    program(&home, "conda/web/bin/quincer", &format!(r#"cd "${{0%/bin/*}}" && cat {needs}"#));
    file(&home, "conda/web/ssl/openssl.cnf", "settings\n");
    file(&home, "conda/web/ssl/cacert.pem", "certificates\n");
    file(&home, "conda/web/compiler_compat/ld", "linker\n");
    symlink("cacert.pem", home.root.join("user/conda/web/ssl/cert.pem")).unwrap();
    let mut closed = vec!["web/.condarc", "web/conda-meta/state", "web/ssl/own.pem", "old/ssl/own.pem"];
    closed.iter().for_each(|path| file(&home, &format!("conda/{path}"), CANARY));
    program(&home, "conda/old/bin/python", "");
    file(&home, "conda/old/conda-meta/history", "");
    symlink("own.pem", home.root.join("user/conda/old/ssl/cacert.pem")).unwrap();
    closed.push("old/ssl/cacert.pem");
    put_on_path(&mut home, &["conda/web/bin", "conda/old/bin"]);

    assert_has(&run(&home, "quincer"), "settings\ncertificates\nlinker");
    if has_landlock(&home) {
        let told = run(&home, &format!("cd ../user/conda; cat {}", closed.join(" ")));
        assert!(!told.contains(CANARY) && told.matches("Permission denied").count() == closed.len(), "{told}");
    }
}

#[test]
fn doctor_names_what_is_out_of_reach_until_it_is_opened() {
    let mut home = Home::new();
    program(&home, "odd/bin/quincer", "echo ran");
    program(&home, ".cargo/bin/cargo", "cat \"$CARGO_HOME/config.toml\"");
    file(&home, ".cargo/config.toml", &format!("[registry]\ntoken = \"{CANARY}\"\n"));
    put_on_path(&mut home, &["odd/bin", ".cargo/bin"]);
    let said = findings(&home, "PATH");
    assert!(said.contains("quincer in") && said.contains("config.toml seems to hold a credential"), "{said}");
    assert!(!run(&home, "cargo").contains(CANARY));

    home.config(|config| config["confinement"] = json!({"read": ["~/odd"]}));
    assert!(!findings(&home, "PATH").contains("quincer"));
    assert_has(&run(&home, "quincer"), "ran");
}

#[test]
fn what_a_command_can_write_opens_nothing_more() {
    let mut home = Home::new();
    file(&home, "private/pyvenv.cfg", "");
    program(&home, "private/bin/python", "");
    file(&home, "private/lib/note", CANARY);
    home.write(home.workspace.join("env/pyvenv.cfg"), "");
    fs::create_dir(home.workspace.join("env/bin")).unwrap();
    symlink(home.root.join("user/private/bin/python"), home.workspace.join("env/bin/python")).unwrap();
    symlink(home.root.join("user/private/bin"), home.workspace.join("linked")).unwrap();
    let path = format!("{0}/env/bin:{0}/linked:/usr/bin:/bin", home.workspace.display());
    home.env("PATH", path);
    if has_landlock(&home) {
        assert_has(&run(&home, "cat ../user/private/lib/note"), "Permission denied");
    }
}
