//! Adding, syncing and removing repositories.

use demiurge_harness::*;

use crate::publishing::*;

#[test]
fn a_git_repository_follows_its_ref_and_changes_nothing_until_an_upgrade() {
    let home = Home::new();
    home.publish_probe("news", "return 1", &[]);
    let origin = home.root.join("origin");
    std::fs::create_dir(&origin).unwrap();
    std::fs::rename(home.root.join("repository"), origin.join("inner")).unwrap();
    home.ok(&["package", "repo", "remove", "local"]);
    git(&home, &origin, &["init", "-b", "main"]);
    commit(&home, &origin);
    git(&home, &origin, &["tag", "v1"]);

    let url = format!("file://{}", origin.display());
    home.ok(&["package", "repo", "add", &url, "--subdir", "inner", "--alias", "latest"]);
    home.ok(&["package", "repo", "add", &url, "--subdir", "inner", "--alias", "pinned", "--ref", "v1"]);
    assert_says(&home.refused_install("news", &[]), &["`latest/news`, `pinned/news`"]);
    home.install("latest/news", &[]);

    home.write(origin.join("inner/output/news/module.py"), &Probe::module("return 2"));
    commit(&home, &origin);
    let synced = home.json(&["package", "repo", "sync"]);
    assert_ne!(synced["repositories"][1]["commit"], synced["repositories"][2]["commit"]);
    assert_eq!(home.probed().value(), 1);
    home.ok(&["package", "upgrade", "news", "--yes"]);
    assert_eq!(home.probed().value(), 2);
    assert_eq!(home.yaml("packages.yaml")["installed"][0]["repository_commit"], synced["repositories"][1]["commit"]);

    assert_says(&home.refused(&["package", "repo", "add", &url, "--ref", "v9"]), &["no branch, tag or commit `v9`"]);
    std::fs::remove_dir_all(&origin).unwrap();
    assert_says(&home.refused(&["package", "repo", "sync", "latest"]), &["cannot fetch"]);
    assert_says(&home.ok(&["package", "list", "--repo", "latest"]), &["latest/news"]);
    home.ok(&["package", "repo", "remove", "pinned"]);
    assert!(!home.path.join("package-repositories/pinned").exists());
}

#[test]
fn a_token_in_a_git_address_is_not_shown() {
    let (home, server) = (Home::new(), Server::new(|_| Reply::new(404, "")));
    let said = home.refused(&["package", "repo", "add", &format!("http://user:{CANARY}@{}/x.git", server.address)]);
    assert!(said.contains("cannot fetch") && !said.contains(CANARY), "{said}");
}

#[test]
fn a_repository_with_installed_packages_is_removed_only_by_force() {
    let home = Home::new();
    let config = home.path.join("config.yaml");
    home.write(&config, &format!("# my settings\n{}", home.read(&config)));
    home.publish_probe("kept", "return 1", &[]);
    home.install("kept", &[]);
    assert_says(&home.refused(&["package", "repo", "remove", "local"]), &["`kept` in assistant", "--force"]);
    assert_says(&home.refused(&["package", "repo", "remove", "builtin"]), &["cannot be removed"]);
    home.ok(&["package", "repo", "remove", "local", "--force"]);
    assert!(home.read(&config).starts_with("# my settings\n"));
    assert_eq!(home.probed().value(), 1);
    home.ok(&["package", "uninstall", "kept"]);
}

#[test]
fn what_is_not_a_repository_or_has_a_taken_name_is_not_added() {
    let home = Home::new();
    let repository = home.source("repository.yaml", "schema_version: 1\nid: builtin\n");
    let (folder, before) = (repository.parent().unwrap().to_str().unwrap(), home.read(home.path.join("config.yaml")));
    assert_says(&home.refused(&["package", "repo", "add", "workspace"]), &["repository.yaml"]);
    assert_says(&home.refused(&["package", "repo", "add", folder]), &["already a repository `builtin`"]);
    assert_says(&home.refused(&["package", "repo", "add", folder, "--alias", "../x"]), &["--alias", "letters, digits"]);
    assert_says(
        &home.refused(&["package", "repo", "add", folder, "--subdir", "../repository"]),
        &["inside the repository"],
    );
    assert_eq!(home.read(home.path.join("config.yaml")), before);
}

#[test]
fn the_list_is_filtered_by_tag_and_survives_a_missing_repository() {
    let home = Home::new();
    home.publish_probe("gone", "pass", &[]);
    std::fs::remove_dir_all(home.root.join("repository")).unwrap();
    let listed = home.json(&["package", "list", "--tag", "STT"]);
    assert_eq!(listed["packages"].as_array().unwrap().iter().map(|one| &one["id"]).collect::<Vec<_>>(), ["stt_openai"]);
    assert_eq!(home.json(&["package", "repo", "list"])["repositories"][1]["ready"], false);
}
