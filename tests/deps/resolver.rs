//! Which release and which wheel are chosen, and what the operator is told of it.

use demiurge_harness::{Home, Value, json};

use crate::index::{Index, wheel};
use crate::installed;
use crate::publishing::assert_says;

const LINUX: &str = "cp314-cp314-manylinux_2_28_x86_64.whl";
const EMSCRIPTEN: &str = "cp314-cp314-pyemscripten_2026_0_wasm32.whl";

fn home_and_index() -> (Home, Index) {
    let mut home = Home::new();
    let index = Index::of(&mut home);
    (home, index)
}

/// A release for Linux that cannot do without its native module.
fn publish_native(home: &Home, index: &Index, release: &str) {
    let name = release.split('-').next().unwrap();
    let files = json!({format!("{name}/__init__.py"): "from ._c import *", format!("{name}/_c.so"): ""});
    index.publish_files(home, &format!("{release}-{LINUX}"), &[], files);
}

fn add(home: &Home, requirement: &str) -> Value {
    home.json(&["deps", "add", requirement])
}

fn downloads(index: &Index) -> usize {
    index.server.requests().iter().filter(|request| request.path.starts_with("/files/")).count()
}

#[test]
fn a_conflict_leads_back_to_the_release_that_fits() {
    let (home, index) = home_and_index();
    index.publish(&home, "base-1.0", &[]).publish(&home, "base-2.0", &[]).publish(&home, "old-1.0", &["base<2"]);
    index.publish(&home, "new-1.0", &["base"]).publish(&home, "new-2.0", &["base>=2"]);
    index.publish(&home, "top-1.0", &["new[more]", "old"]);
    let report = add(&home, "top");
    assert_eq!(installed(&home), ["base 1.0", "new 1.0", "old 1.0", "top 1.0"]);
    assert_eq!(
        report["notes"],
        json!(["new 1.0 is not the newest release: 2.0 needs base>=2, which cannot be had here."])
    );
    let said = home.refused(&["deps", "add", "new>=2"]);
    assert_says(&said, &["cannot all be met", "new>=2 is asked for", "new 2.0 needs base>=2", "old 1.0 needs base<2"]);
}

#[test]
fn a_pin_that_is_in_the_way_moves_and_no_other_does() {
    let (home, index) = home_and_index();
    index.publish(&home, "base-1.0", &[]).publish(&home, "strict-1.0", &["base<2"]).publish(&home, "apart-1.0", &[]);
    home.ok(&["deps", "add", "strict", "apart"]);
    index.publish(&home, "base-2.0", &[]).publish(&home, "strict-2.0", &["base"]).publish(&home, "apart-2.0", &[]);
    add(&home, "base>=2");
    assert_eq!(installed(&home), ["apart 1.0", "base 2.0", "strict 2.0"]);
}

#[test]
fn an_extra_may_need_other_extras_of_its_own_library() {
    let (home, index) = home_and_index();
    index.publish(&home, "top-1.0", &["top[inner]; extra == 'more'", "leaf; extra == 'inner'", "top"]);
    index.publish(&home, "leaf-1.0+local", &[]);
    add(&home, "top[more]");
    assert_eq!(installed(&home), ["leaf 1.0+local", "top 1.0"]);
}

#[test]
fn only_a_webassembly_wheel_of_our_abi_is_taken() {
    let (home, index) = home_and_index();
    let ours = [EMSCRIPTEN, "cp310-abi3-pyemscripten_2026_0_wasm32.whl", "cp314-cp314-wasi_0_0_0_wasm32.whl"];
    let others = [LINUX, "cp313-cp313-pyemscripten_2025_0_wasm32.whl", "cp315-abi3-pyemscripten_2026_0_wasm32.whl"];
    for (number, tags) in ours.iter().enumerate() {
        for tags in others.iter().chain([tags]) {
            index.publish_files(&home, &format!("lib{number}-1.0-{tags}"), &[], json!({}));
        }
        assert_eq!(add(&home, &format!("lib{number}"))["added"][0]["file"], format!("lib{number}-1.0-{tags}"));
    }
    assert_eq!(downloads(&index), ours.len());
}

#[test]
fn a_pre_release_is_taken_where_only_it_can_run_and_that_is_said() {
    let (home, index) = home_and_index();
    index.publish(&home, "arrays-0.9", &[]);
    publish_native(&home, &index, "arrays-1.0");
    index.publish_files(&home, &format!("arrays-2.0rc1-{EMSCRIPTEN}"), &[], json!({}));
    index.publish(&home, "top-1.0", &["arrays>=0.5"]);
    assert_says(&home.cli(&["deps", "add", "top"]).printed(), &["+ arrays 2.0rc1", "arrays 2.0rc1 is a pre-release"]);
}

#[test]
fn a_placeholder_is_never_taken_and_an_old_pure_release_is_not_taken_in_silence() {
    let (home, index) = home_and_index();
    index.publish(&home, "core-0.0.1", &[]).publish(&home, "once-1.0", &[]);
    for release in ["core-2.0", "core-2.1", "core-2.2", "once-2.0"] {
        publish_native(&home, &index, release);
    }
    let said = home.refused(&["deps", "add", "core"]);
    assert_says(&said, &["core 2.2 needs native code", "build a WASI wheel"]);
    assert!(!said.contains("manylinux") && downloads(&index) == 1, "{said}");

    index.publish(&home, "models-1.0", &[]).publish(&home, "models-2.0", &["core"]);
    let said = home.cli(&["deps", "add", "once", "models"]).printed();
    assert_says(
        &said,
        &[
            "once 1.0 is not the newest release: 2.0 needs native",
            "models 1.0 is not the newest release: 2.0 needs core",
        ],
    );
    assert_eq!(installed(&home), ["models 1.0", "once 1.0"]);
}

#[test]
fn a_yanked_release_is_taken_only_by_its_exact_version() {
    let (home, index) = home_and_index();
    index.publish(&home, "lib-1.0", &[]).with("yanked", json!("broken"));
    assert_says(&home.refused(&["deps", "add", "lib"]), &["has been yanked", "lib==1.0"]);
    assert_says(&add(&home, "lib==1.0")["notes"].to_string(), &["has been yanked"]);
}

#[test]
fn the_search_of_older_releases_is_bounded() {
    let (home, index) = home_and_index();
    // Writing a wheel starts Python, so one is listed under many names.
    let mut listed = index.publish(&home, "long-1.0", &["absent"]).files.lock().unwrap()[0].clone();
    for minor in 1..65 {
        listed["filename"] = json!(format!("long-1.{minor}-py3-none-any.whl"));
        index.files.lock().unwrap().push(listed.clone());
    }
    assert_says(&home.refused(&["deps", "add", "long"]), &["has no package absent", "limit of 60 releases of long"]);
    assert_eq!(downloads(&index), 60);
}

#[test]
fn a_native_module_with_a_python_twin_is_left_out() {
    let (home, index) = home_and_index();
    let files = json!({"fuzzy/match_cpp_avx2.so": "", "fuzzy/match_py.py": "WAY = 'python'"});
    index.publish_files(&home, &format!("fuzzy-1.0-{LINUX}"), &[], files);
    assert_eq!(add(&home, "fuzzy")["added"][0]["left_out"], json!(["fuzzy/match_cpp_avx2.so"]));
    assert_eq!(home.probe("from fuzzy import match_py; return match_py.WAY", &[]).value(), "python");
}

#[test]
fn a_module_that_is_not_sound_webassembly_is_refused_by_its_library() {
    let home = Home::new();
    let files = json!({"bad/__init__.py": "from ._c import *", "bad/_c.abi3.so": "\0asm\u{1}\0\0\0\u{1}\u{7f}"});
    let (path, _) = wheel(&home, "bad-1.0-cp314-cp314-wasi_0_0_0_wasm32.whl", &[], files);
    assert_says(&home.refused(&["deps", "add", path.to_str().unwrap()]), &["bad 1.0 cannot be used", "bad/_c.abi3.so"]);
    assert!(installed(&home).is_empty());
}

#[test]
fn an_install_that_is_killed_changes_nothing_and_the_next_one_works() {
    let (home, index) = home_and_index();
    index.publish(&home, "good-1.0", &[]).publish(&home, "later-1.0", &[]);
    index.publish_files(&home, "slow-1.0-py3-none-any.whl", &[], json!({"slow/__init__.py": "while True: pass"}));
    add(&home, "good");
    let mut adding = home.spawn(&["deps", "add", "slow"]);
    adding.wait_until("the new folder", |_| home.path.join("runtime/site-packages.next/demiurge-lock.json").exists());
    adding.kill();
    assert_eq!(installed(&home), ["good 1.0"]);
    assert!(home.probe("import good, slow", &[]).error("ModuleNotFoundError").contains("slow"));
    add(&home, "later");
    assert_eq!(installed(&home), ["good 1.0", "later 1.0"]);
}
