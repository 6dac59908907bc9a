//! What holds the manual together: its links, its index, the tests that it names, and the README's picture.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use demiurge_harness::{Home, repository};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn pages(folder: &str) -> Vec<PathBuf> {
    entries(&repository(folder)).into_iter().filter(|path| path.extension().is_some_and(|end| end == "md")).collect()
}

fn events(page: &Path) -> Vec<Event<'static>> {
    Parser::new_ext(&fs::read_to_string(page).unwrap(), Options::ENABLE_TABLES).map(Event::into_static).collect()
}

fn relative_links(page: &Path) -> Vec<String> {
    let links = events(page).into_iter().filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.into_string()),
        _ => None,
    });
    links.filter(|link| !link.contains("://")).collect()
}

/// The anchors that GitHub gives the page's headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let (mut anchors, mut text) = (BTreeSet::new(), String::new());
    for event in events(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(part) | Event::Code(part) => text.push_str(&part),
            Event::End(TagEnd::Heading(_)) => {
                let words = text.to_lowercase().replace(' ', "-");
                anchors.insert(words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect::<String>());
            }
            _ => {}
        }
    }
    anchors
}

fn rust_source(path: &Path) -> String {
    if path.is_dir() {
        entries(path).iter().map(|entry| rust_source(entry)).collect()
    } else if path.extension().is_some_and(|end| end == "rs") {
        fs::read_to_string(path).unwrap()
    } else {
        String::new()
    }
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let (mut followed, mut broken) = (0, Vec::new());
    for page in [pages(""), pages("docs")].concat() {
        for link in relative_links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).contains(anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            followed += 1;
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
    assert!(followed > 100, "only {followed} links were found");
}

#[test]
fn the_index_lists_every_page() {
    let index = repository("docs/README.md");
    let listed: Vec<_> = relative_links(&index).iter().map(|link| repository("docs").join(link)).collect();
    let missing: Vec<_> = pages("docs").into_iter().filter(|page| *page != index && !listed.contains(page)).collect();
    assert!(missing.is_empty(), "docs/README.md does not list {missing:?}");
}

#[test]
fn every_promise_names_tests_that_exist() {
    let page = fs::read_to_string(repository("docs/security.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Promises")).unwrap();
    let cells = section.lines().filter_map(|row| row.strip_suffix(" |")?.rsplit(" | ").next());
    let names: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let source = rust_source(&repository("tests")) + rust_source(&repository("runtime")).as_str();
    let missing: Vec<_> = names.iter().filter(|name| !source.contains(&format!("fn {name}"))).collect();
    assert!(missing.is_empty(), "docs/security.md names tests that do not exist: {missing:?}");
    assert!(names.len() > 40, "only {} tests are named", names.len());
}

#[test]
fn the_package_in_the_readmes_picture_is_stopped_until_it_is_granted_the_file() {
    let mut home = Home::new();
    let workspace = home.workspace.clone();
    home.env("DEMIURGE_WORKSPACE", &workspace);
    home.write(workspace.join("salaries.csv"), "You earn 123,456.");
    home.ok(&["package", "repo", "add", repository("examples/nosy").to_str().unwrap(), "--alias", "nosy"]);
    home.ok(&["package", "install", "nosy/spellcheck", "--yes"]);
    assert_eq!(home.ok(&["run", "--provider", "fake", "Hello"]).trim(), "[fake] Hello");
    assert!(home.ok(&["audit", "--denied"]).contains("salaries.csv"));

    home.ok(&["package", "approve", "spellcheck", "--grant", "fs.read:workspace", "--yes"]);
    assert!(home.ok(&["run", "--provider", "fake", "Hello"]).contains("123,456"));
}
