//! `docs/organisation.md`, and the files under `deploy/`.

use std::fs;

use demiurge_harness::*;

use crate::{can_confine, machine_has, webhook};

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// The machine's folders become scratch ones, and its model the mock. The blocks that change the system are left out.
#[test]
fn the_page_for_organisations_works_as_written() {
    let mut home = Home::empty();
    if !can_confine(&Home::new()) || !machine_has("ssh-keygen", "command -v ssh-keygen") {
        return;
    }
    let page = read("docs/organisation.md");
    let pieces = Vec::from_iter(page.split("```"));
    let kept = pieces.chunks_exact(2).filter(|piece| !piece[1].starts_with("console"));
    let mut page: String = kept.map(|piece| format!("{}```{}```", piece[0], piece[1])).collect();
    for (real, scratch) in [("/etc/demiurge", "machine"), ("/var/lib/demiurge", "state"), ("/srv/packages", "packages")]
    {
        fs::create_dir(home.root.join(scratch)).unwrap();
        page = page.replace(real, home.root.join(scratch).to_str().unwrap());
    }
    page = page.replace("/var/cache/demiurge", cache_dir().to_str().unwrap());
    page = page.replace("https://models.corp.example", &home.model.url);
    let mut words = page.split("```").skip(1).step_by(2).flat_map(|block| block.split([' ', '=', '\n']));
    assert_eq!(words.find(|word| word.starts_with("/etc")), None);
    let policy = home.root.join("machine/policy.yaml");
    // The policy is written part-way down the page, and a file that the variable names must exist.
    fs::write(&policy, "{}").unwrap();
    follow_page(home.env("DEMIURGE_POLICY", policy), &page);
    assert!(home.model.count() > 0);
}

#[test]
fn systemd_accepts_the_unit_and_finds_it_hardened() {
    if !machine_has("systemd-analyze 250 or newer", "systemd-analyze --help | grep -e --offline") {
        return;
    }
    let home = Home::empty();
    let unit = read("deploy/demiurge.service").replace("/usr/local/bin/demiurge", binary().to_str().unwrap());
    let unit = home.write(home.root.join("demiurge.service"), &unit);
    let analyze = |args: &[&str]| Running::start(home.program("systemd-analyze").args(args).arg(&unit)).finish();
    let verified = analyze(&["verify"]);
    assert!(verified.code == 0 && !verified.printed().contains("demiurge.service"), "{verified}");
    let rated = analyze(&["security", "--offline=true", "--threshold=30"]);
    assert_eq!(rated.code, 0, "{rated}");
}

#[test]
fn the_commands_of_the_unit_and_the_container_start_a_gateway() {
    let (unit, container) = (read("deploy/demiurge.service"), read("deploy/Containerfile"));
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let list = container.lines().find_map(|line| line.strip_prefix("CMD ")).unwrap();
    let mut home = Home::new();
    webhook(home.env("DEMIURGE_WEBHOOK_TOKEN", CANARY));
    for words in [Vec::from_iter(line.split(' ').skip(1)), serde_json::from_str(list).unwrap()] {
        let port = free_port();
        let address = format!("127.0.0.1:{port}");
        let words = Vec::from_iter(words.iter().map(|word| if word.ends_with(":8770") { &*address } else { *word }));
        let mut gateway = home.spawn(&words);
        gateway.wait_until("health", |_| listening(port) && http(port, "GET /health", &[], "").status == 200);
        assert_eq!(gateway.terminate().code, 0);
    }
}
