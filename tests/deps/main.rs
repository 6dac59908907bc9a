//! `demiurge deps`, against a local index.

mod index;
mod locked;
mod native;
mod packaged;
#[allow(dead_code, reason = "the tests of packages use the rest")]
#[path = "../packages/publishing.rs"]
mod publishing;
mod real;
mod resolver;
mod snapshots;

use demiurge_harness::{Home, json, tree};
use index::{Index, wheel};

fn installed(home: &Home) -> Vec<String> {
    let list = home.json(&["deps", "list"]);
    let release =
        |pin: &serde_json::Value| format!("{} {}", pin["name"].as_str().unwrap(), pin["version"].as_str().unwrap());
    list["packages"].as_array().unwrap().iter().map(release).collect()
}

#[test]
fn a_library_comes_with_what_it_needs_and_goes_with_it() {
    let mut home = Home::new();
    let index = Index::of(&mut home);
    let requires = ["Helper.Lib<2", "windows; sys_platform == 'win32'", "plus; extra == 'more'", "PyYAML"];
    index.publish(&home, "top-1.0", &requires).publish(&home, "plus-1.0", &["top"]);
    index.publish(&home, "helper_lib-1.5", &[]).publish(&home, "helper_lib-2.0", &[]);
    assert_eq!(home.ok(&["deps", "add", "Top"]), "+ helper-lib 1.5\n+ top 1.0\n");
    let body = "import top, helper_lib; return [top.VERSION, helper_lib.VERSION, os.path.exists(top.__spec__.cached)]";
    assert_eq!(home.probe(body, &[]).value(), json!(["1.0", "1.5", true]));
    home.probe("import top; open(top.__file__, 'w')", &["fs.write"]).error("OSError");
    assert_eq!(home.ok(&["deps", "add", "top[more]"]), "+ plus 1.0\n");

    let asked = index.server.count();
    assert!(home.refused(&["deps", "remove", "helper_lib"]).contains("is there for top"));
    home.ok(&["deps", "remove", "top"]);
    assert!(installed(&home).is_empty() && index.server.count() == asked);
    home.probe("import top", &[]).error("ModuleNotFoundError");
}

#[test]
fn versions_stay_pinned_until_an_upgrade_or_a_requirement_moves_them() {
    let mut home = Home::new();
    let index = Index::of(&mut home);
    index.publish(&home, "base-1.0", &[]);
    home.ok(&["deps", "add", "base"]);
    index.publish(&home, "base-2.0", &[]).publish(&home, "easy-1.0", &["base"]).publish(
        &home,
        "strict-1.0",
        &["base<2"],
    );
    assert_eq!(home.ok(&["deps", "add", "easy"]), "+ easy 1.0\n");
    assert_eq!(home.ok(&["deps", "add", "base", "--upgrade"]), "- base 1.0\n+ base 2.0\n");
    home.ok(&["deps", "add", "strict"]);
    assert_eq!(installed(&home), ["base 1.0", "easy 1.0", "strict 1.0"]);
    let said = home.refused(&["deps", "add", "base==2.0"]);
    publishing::assert_says(&said, &["base==2.0 is asked for", "strict 1.0 needs base<2"]);
}

#[test]
fn both_forms_of_index_pass_over_what_is_yanked_unreleased_or_for_another_python() {
    for form in ["simple", "html"] {
        let mut home = Home::new();
        let index = Index::of(&mut home);
        index.publish(&home, "lib-1.0", &[]).publish(&home, "lib-2.0", &[]).with("yanked", json!(true));
        index.publish(&home, "lib-3.0", &[]).with("requires-python", json!(">=3.99")).publish(&home, "lib-4.0rc1", &[]);
        assert_eq!(
            home.ok(&["deps", "add", "lib", "--index-url", &format!("{}/{form}/", index.server.url)]),
            "+ lib 1.0\n"
        );
    }
}

#[test]
fn what_cannot_be_trusted_or_run_is_refused_with_the_reason_and_changes_nothing() {
    let mut home = Home::new();
    let index = Index::of(&mut home);
    index.publish(&home, "good-1.0", &[]).publish(&home, "needy-1.0", &["fast"]);
    index.publish_files(&home, "fast-1.0-cp314-cp314-linux_x86_64.whl", &[], json!({"fast/_speedups.so": ""}));
    index.publish_files(&home, "sly-1.0-py3-none-any.whl", &[], json!({"sly/libsly.so.1": ""}));
    index.publish_files(&home, "climber-1.0-py3-none-any.whl", &[], json!({"../climbed.py": ""}));
    index.publish_files(&home, "rival-1.0-py3-none-any.whl", &[], json!({"good/__init__.py": "other"}));
    index.publish(&home, "forged-1.0", &[]).with("hashes", json!({"sha256": "0".repeat(64)}));
    index.publish(&home, "source-1.0", &[]).with("filename", json!("source-1.0.tar.gz"));
    home.ok(&["deps", "add", "good"]);
    let before = tree(home.path.join("runtime"));
    let reasons = [
        ("needy", "fast 1.0 needs native code"),
        ("needy", "needy 1.0 needs fast"),
        ("sly", "native code (sly/libsly.so.1)"),
        ("climber", "outside the package"),
        ("rival", "a different file at good/__init__.py"),
        ("forged", "SHA-256"),
        ("source", "only as source"),
        ("absent", "has no package absent"),
        ("good[nope]", "no extra `nope`"),
        ("good=1", "is not a requirement"),
    ];
    for (requirement, reason) in reasons {
        let said = home.refused(&["deps", "add", requirement]);
        assert!(said.contains(reason), "{said}");
    }
    assert!(tree(home.path.join("runtime")) == before);
}

#[test]
fn a_local_wheel_installs_without_python_and_without_running_on_the_host_or_its_optional_native_part() {
    let mut home = Home::new();
    let marker = home.workspace.join("ran");
    let run = format!("import os; open({marker:?}, 'w')");
    let module = "try:\n    from ._c import WAY\nexcept ImportError:\n    WAY = 'python'\n";
    let files = json!({"mine/__init__.py": module, "mine/_c.abi3.so": "", "mine.pth": run, "sitecustomize.py": run, "mine/old.py": "print 1"});
    let (path, _) = wheel(&home, "mine-1.0-cp311-abi3-linux_x86_64.whl", &[], files);
    assert!(home.env("PATH", "").ok(&["deps", "add", path.to_str().unwrap()]).contains("without its optional native"));
    assert_eq!(home.probe("import mine; return mine.WAY", &["fs.write"]).value(), "python");
    assert!(!marker.exists() && !tree(&home.path).keys().any(|name| name.ends_with(".so")));
}
