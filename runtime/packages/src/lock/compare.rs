//! How a home differs from a lock. It reads no repository and fetches nothing.

use std::collections::{BTreeMap, BTreeSet};

use demiurge_surface::config::{Repository as Settings, RepositoryKind};
use demiurge_surface::consent::{PackageRecord, PackageRef, WheelRecord};
use demiurge_surface::{Home, Policy};
use serde_json::{Value, json};

use super::{LockFile, LockedPackage, commit_of, portable, repositories_of, title};
use crate::error::Result;
use crate::operation::current_ledger;
use crate::repository::location;
use crate::text::inert;
use crate::wheels::{Environment, lost_environments};
use crate::{Action, drift};

/// What a home lacks, or has too much of.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Differences {
    /// All of it in words.
    pub lines: Vec<String>,
    /// The aliases that are to be added, changed or removed.
    pub repositories: Vec<String>,
    pub extra: Vec<PackageRef>,
    /// The packages to install or upgrade, by their places in the lock.
    pub wanted: Vec<(usize, Action)>,
    pub libraries: bool,
}

impl LockFile {
    /// How `home` differs from it, in words. There are none if it matches.
    pub fn differences(&self, home: &Home) -> Result<Vec<String>> {
        Ok(self.compare(home)?.lines)
    }

    pub(super) fn compare(&self, home: &Home) -> Result<Differences> {
        let (mut found, present) = (Differences::default(), repositories_of(home)?);
        let locked: BTreeMap<String, Settings> =
            self.repositories.iter().map(|(alias, settings)| (alias.clone(), portable(home, settings))).collect();
        for alias in present.keys().chain(locked.keys()).collect::<BTreeSet<_>>() {
            let line = match (present.get(alias), locked.get(alias)) {
                (own, wanted) if own == wanted => continue,
                (Some(own), Some(wanted)) => format!("is {}, and the lock has {}", json!(own), json!(wanted)),
                (None, Some(wanted)) => format!("is not in this home, and the lock has {}", json!(wanted)),
                (_, None) => "is not in the lock".to_owned(),
            };
            found.lines.push(format!("the repository {alias} {line}"));
            found.repositories.push(alias.clone());
        }

        let (ledger, lost, policy) = (current_ledger(home)?, lost_environments(home), Policy::load()?);
        let is_locked = |package: &&PackageRef| self.packages.iter().any(|one| one.package() == **package);
        found.extra = ledger.packages.iter().map(|one| &one.package).filter(|one| !is_locked(one)).cloned().collect();
        found.lines.extend(found.extra.iter().map(|package| format!("{} is not in the lock", title(package))));
        for (index, one) in self.packages.iter().enumerate() {
            let package = one.package();
            let Some(record) = ledger.find(&package) else {
                found.lines.push(format!("{} is not installed", title(&package)));
                found.wanted.push((index, Action::Install));
                continue;
            };
            let mut lines = flaws(home, record, &locked);
            lines.extend(one.mismatches(&LockedPackage::of(home, record)));
            lines.extend(lost.contains(&package).then(|| "its libraries are gone".to_owned()));
            let stopped = policy.admit_installed(record, &home.agents_dir()).err();
            lines.extend(stopped.map(|cause| format!("it is stopped, since {cause}")));
            // How far a package is trusted is settled when it is installed.
            lines.extend(found.repositories.contains(&one.repository).then(|| "its repository differs".to_owned()));
            found.wanted.extend((!lines.is_empty()).then_some((index, Action::Upgrade)));
            found.lines.extend(lines.iter().map(|line| format!("{}: {line}", title(&package))));
        }

        let kept: Vec<&PackageRecord> = ledger.packages.iter().filter(|one| is_locked(&&one.package)).collect();
        found.lines.extend(self.pipelines.compare(home, &kept)?.into_iter().flat_map(|disorder| disorder.lines));

        let own = Environment::of(home).lock()?;
        let mut lines = wheel_mismatches(&self.libraries.wheels, &own.records());
        if BTreeSet::from_iter(&own.requested) != BTreeSet::from_iter(&self.libraries.requested) {
            lines.push(format!(
                "{} were asked for, and the lock has {}",
                json!(own.requested),
                json!(self.libraries.requested)
            ));
        }
        found.libraries = !lines.is_empty();
        found.lines.extend(lines.iter().map(|line| format!("your libraries: {line}")));
        found.lines = found.lines.iter().map(|line| inert(line)).collect();
        Ok(found)
    }
}

/// What keeps an installed package from being the one that its repository, among `repositories`, would give.
pub(super) fn flaws(home: &Home, record: &PackageRecord, repositories: &BTreeMap<String, Settings>) -> Vec<String> {
    let (mut flaws, alias) = (drift::of(home, record), &record.package.repository);
    flaws.extend((!record.approved).then(|| "it has not been approved".to_owned()));
    flaws.extend(record.edited.then(|| "its files were approved as they were found".to_owned()));
    flaws.extend(match repositories.get(alias) {
        None => Some(format!("there is no repository `{alias}`")),
        Some(now) if record.source.as_ref().is_some_and(|then| then.location != location(home, now)) => {
            Some(format!("it was installed from another place than the repository `{alias}`"))
        }
        Some(now) if now.kind == RepositoryKind::Git && commit_of(home, record).is_none() => {
            Some("its commit was not recorded".to_owned())
        }
        Some(_) => None,
    });
    flaws
}

impl LockedPackage {
    /// How `found` departs from this. A commit, a recipe or a signer that this does not name can be any.
    pub(super) fn mismatches(&self, found: &Self) -> Vec<String> {
        let facts = |one: &Self| {
            [
                ("commit", json!(one.commit)),
                ("recipe's hash", json!(one.recipe)),
                ("signer", json!(one.signer)),
                ("list of secret options", json!(one.secrets)),
                ("list of added grants", json!(one.added)),
                ("list of denied grants", json!(one.denied)),
            ]
        };
        let mut lines = Vec::new();
        for ((name, locked), (_, own)) in facts(self).into_iter().zip(facts(found)) {
            if !locked.is_null() && locked != own {
                lines.push(format!("its {name} is {}, and the lock has {locked}", shown(Some(&own))));
            }
        }
        // The values are not shown, since a home's own could have a password in it.
        lines.extend(unequal(&self.options, &found.options).map(|(id, ..)| format!("its option `{id}` differs")));
        lines.extend(unequal(&self.consents, &found.consents).map(|(path, locked, own)| {
            let (locked, own) = (locked.map(|one| json!(one)), own.map(|one| json!(one)));
            format!("the consent for {path} is {}, and the lock has {}", shown(own.as_ref()), shown(locked.as_ref()))
        }));
        lines.extend(hash_mismatches("file", &self.files, &found.files));
        lines.extend(wheel_mismatches(&self.wheels, &found.wheels));
        lines
    }
}

fn shown(value: Option<&Value>) -> String {
    value.filter(|value| !value.is_null()).map_or("none".into(), Value::to_string)
}

pub(super) fn wheel_mismatches(locked: &[WheelRecord], found: &[WheelRecord]) -> Vec<String> {
    let [locked, found] = [locked, found]
        .map(|wheels| wheels.iter().map(|one| (one.file.clone(), one.sha256.clone())).collect::<BTreeMap<_, _>>());
    hash_mismatches("wheel", &locked, &found)
}

fn hash_mismatches(kind: &str, locked: &BTreeMap<String, String>, found: &BTreeMap<String, String>) -> Vec<String> {
    let lines = unequal(locked, found).map(|(name, locked, found)| match (locked, found) {
        (None, _) => format!("the {kind} {name} is not in the lock"),
        (_, None) => format!("the {kind} {name} is missing"),
        _ => format!("the {kind} {name} has another hash than in the lock"),
    });
    lines.collect()
}

/// Each key under which the two differ, with what each has there.
fn unequal<'a, T: PartialEq>(
    locked: &'a BTreeMap<String, T>,
    found: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a String, Option<&'a T>, Option<&'a T>)> {
    let keys: BTreeSet<&String> = locked.keys().chain(found.keys()).collect();
    keys.into_iter().map(move |key| (key, locked.get(key), found.get(key))).filter(|(_, locked, found)| locked != found)
}
