//! In plain words: why requirements cannot be met, and why a release was taken that is not the one expected.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use pep508_rs::PackageName;
use pubgrub::External;

use super::project::{Flaw, MOST_TRIES, Release};
use super::requirement::{Requirement, range_of};
use super::solve::{Fact, Known, Node, Places};
use super::wheel::PYTHON;

const MOST_LINES: usize = 12;
const BUILD_IT: &str = "Use a library in pure Python, or build a WASI wheel of this one, as docs/dependencies.md \
                        describes, and add that file";

/// The cause first, and then the requirements that lead to it. `index` is the index's origin.
pub(super) fn failure(known: &Known, facts: &[Fact], index: &str) -> String {
    // The releases that need a library, by their own name (none for what is wanted) and that library's.
    let mut needs = IndexMap::<(Option<&PackageName>, &PackageName), BTreeMap<usize, Vec<&Requirement>>>::new();
    let mut dead_ends = IndexMap::<&PackageName, Places>::new();
    for fact in facts {
        let (node, places) = match fact {
            External::NoVersions(node, places) => (node, places),
            External::FromDependencyOf(by, at, node, places) => {
                let Some(name) = node.name().filter(|name| by.name() != Some(*name)) else { continue };
                let count = by.name().map_or(1, |by| known.releases(by).len());
                for place in (0..count).filter(|place| at.contains(place)) {
                    let own: Vec<_> = known.needs(by, place).into_iter().filter(|one| one.name == *name).collect();
                    if !own.is_empty() {
                        needs.entry((by.name(), name)).or_default().insert(place, own);
                    }
                }
                if !places.is_empty() {
                    continue;
                }
                (node, places)
            }
            External::NotRoot(..) | External::Custom(..) => continue,
        };
        if let Some(name) = node.name() {
            let all = dead_ends.entry(name).or_insert_with(Places::empty);
            *all = all.union(places);
        }
    }

    // A library whose other releases were tried and failed is on the way to the cause, and not the cause itself.
    let is_needy = |name: &PackageName| needs.keys().any(|(by, _)| *by == Some(name));
    let last = dead_ends.iter().filter(|(name, _)| !is_needy(name));
    let mut causes: Vec<_> = last.map(|(name, places)| dead_end(known, name, places, index)).collect();
    causes.sort_by_key(|(is_native, _)| !is_native);
    let conflict = || "these requirements cannot all be met; loosen or remove one of them".to_owned();
    let cause = causes.into_iter().next().map_or_else(conflict, |(_, cause)| cause);

    needs.sort_by(|(one, _), _, (other, _), _| one.is_some().cmp(&other.is_some()));
    let mut lines: Vec<_> = needs.iter().flat_map(|((by, _), releases)| need_lines(known, *by, releases)).collect();
    let is_exhausted = |name: &PackageName| known.projects.get(name).is_some_and(|one| one.tries >= MOST_TRIES);
    let exhausted = dead_ends.keys().filter(|name| is_exhausted(name));
    let exhausted = exhausted.map(|name| format!("the search stopped at the limit of {MOST_TRIES} releases of {name}"));
    // One requirement of the operator's is no news to them.
    if needs.len() == 1 && needs.keys().all(|(by, _)| by.is_none()) && known.wanted.len() == 1 {
        lines.clear();
    }
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("and {more} more"));
    }
    lines.into_iter().chain(exhausted).fold(cause, |text, line| format!("{text}\n  - {line}"))
}

/// Neighbouring releases that need the same share a line. The newest come first, and only a few.
fn need_lines(known: &Known, by: Option<&PackageName>, releases: &BTreeMap<usize, Vec<&Requirement>>) -> Vec<String> {
    let texts: Vec<_> = releases.iter().map(|(place, needs)| (*place, listed(needs))).collect();
    let runs = texts.chunk_by(|one, next| one.1 == next.1).rev().take(3);
    let line = |run: &[(usize, String)]| {
        let ((first, needs), (last, _)) = (run.first()?, run.last()?);
        let Some(by) = by else { return Some(format!("{needs} is asked for")) };
        let version = |place: &usize| &known.releases(by)[*place].version;
        Some(match first == last {
            true => format!("{by} {} needs {needs}", version(first)),
            false => format!("{by} {} to {} need {needs}", version(first), version(last)),
        })
    };
    runs.filter_map(line).collect()
}

fn listed(needs: &[&Requirement]) -> String {
    let text = |one: &&Requirement| format!("{}{}", one.name, range_of(one).to_string().replace(' ', ""));
    needs.iter().map(text).collect::<Vec<_>>().join(" and ")
}

/// Why none of these releases can be taken, and whether native code is the reason.
fn dead_end(known: &Known, name: &PackageName, places: &Places, index: &str) -> (bool, String) {
    let Some(project) = known.projects.get(name).filter(|project| !project.releases.is_empty()) else {
        return (false, format!("{index} has no package {name}"));
    };
    let within = project.releases.iter().enumerate().rev().filter(|(place, _)| places.contains(place));
    let flawed = within.filter_map(|(_, one)| Some((one, project.flaw(one, known.asked(name))?)));
    let telling = flawed.min_by_key(|(one, flaw)| {
        (!matches!(flaw, Flaw::Unfit(_)), *flaw != Flaw::NeedsNative, one.version.any_prerelease())
    });
    let Some((release, flaw)) = telling else {
        let newest = project.releases.last().map(|one| one.version.to_string()).unwrap_or_default();
        return (false, format!("no release of {name} fits what is asked of it; its newest is {newest}"));
    };
    let advice = match flaw {
        Flaw::NeedsNative => match project.best(known.asked(name), |_| true).map(|place| &project.releases[place]) {
            Some(other) => format!(". {name} {} can be tried, if the requirements allow it", other.version),
            None => format!(". {BUILD_IT}"),
        },
        Flaw::OnlySource => ". Build its wheel where you trust it, and add that file".into(),
        Flaw::Yanked | Flaw::PreRelease => format!(". To take it anyway, ask for {name}=={}", release.version),
        _ => String::new(),
    };
    (flaw == Flaw::NeedsNative, format!("{name} {} {}{advice}", release.version, predicate(&flaw)))
}

/// What the operator is told of a wheel that they gave as a file.
pub(super) fn refusal(library: &str, flaw: &Flaw) -> String {
    let advice = if *flaw == Flaw::NeedsNative { format!(". {BUILD_IT}") } else { String::new() };
    format!("{library} {}{advice}", predicate(flaw))
}

/// Completes a sentence that starts with a release.
fn predicate(flaw: &Flaw) -> String {
    match flaw {
        Flaw::OnlySource => "comes only as source, and building that would run its code outside the sandbox".into(),
        Flaw::OtherPython => format!("is not for the sandbox's Python, which is {}.{}", PYTHON[0], PYTHON[1]),
        Flaw::NeedsNative => "needs native code, and has no WebAssembly wheel that the sandbox can run".into(),
        Flaw::Yanked => "has been yanked".into(),
        Flaw::Placeholder => "is only a placeholder for later releases".into(),
        Flaw::PreRelease => "is a pre-release".into(),
        Flaw::Untried => format!("is past the limit of {MOST_TRIES} releases that are tried"),
        Flaw::Unfit(cause) => format!("cannot be used: {}", crate::inert(cause)),
    }
}

/// Says so if the release at `place` is a pre-release or yanked, or is not the newest that `needs` allow.
pub(super) fn surprise(
    known: &Known,
    chosen: &HashMap<Node, usize>,
    (name, place): (&PackageName, usize),
    needs: &[&Requirement],
) -> Option<String> {
    let (project, asked) = (known.projects.get(name)?, known.asked(name));
    let taken = project.releases.get(place).filter(|taken| !taken.is_held)?;
    let version = &taken.version;
    let ranges: Vec<_> = needs.iter().map(|one| range_of(one)).collect();
    if taken.is_yanked {
        return Some(format!("{name} {version} has been yanked, and is taken because it is asked for exactly."));
    }
    if version.any_prerelease() && !ranges.iter().any(|range| range.iter().any(|part| part.any_prerelease())) {
        return Some(format!("{name} {version} is a pre-release. No release that fits has a wheel for the sandbox."));
    }
    let is_expected = |one: &Release| {
        !one.version.any_prerelease()
            && !one.is_yanked
            && ranges.iter().all(|range| range.contains(&one.version))
            && project.flaw(one, asked) != Some(Flaw::OtherPython)
    };
    let (at, newest) = project.releases.iter().enumerate().skip(place + 1).rfind(|(_, one)| is_expected(one))?;
    let why = match project.flaw(newest, asked) {
        Some(flaw) => predicate(&flaw),
        None if project.lacks_wasm(newest) && newest.wheel().is_none() => "has no WebAssembly wheel".into(),
        None => match unmet(known, chosen, name, at)[..] {
            [] => "does not fit with the other libraries".into(),
            ref unmet => format!("needs {}, which cannot be had here", listed(unmet)),
        },
    };
    Some(format!("{name} {version} is not the newest release: {} {why}.", newest.version))
}

/// The requirements of a release that was given up: those that nothing can meet, or else those that clash with the choice.
fn unmet<'a>(known: &'a Known, chosen: &HashMap<Node, usize>, name: &PackageName, at: usize) -> Vec<&'a Requirement> {
    let fits = |one: &Requirement, place: usize| range_of(one).contains(&known.releases(&one.name)[place].version);
    let is_hopeless = |one: &&Requirement| {
        let project = known.projects.get(&one.name);
        project.is_some_and(|project| project.best(known.asked(&one.name), |place| fits(one, place)).is_none())
    };
    let clashes = |one: &&Requirement| chosen.get(&Node::Library(one.name.clone())).is_some_and(|at| !fits(one, *at));
    let (hopeless, others): (Vec<_>, Vec<_>) =
        known.needs(&Node::Library(name.clone()), at).into_iter().partition(is_hopeless);
    if hopeless.is_empty() { others.into_iter().filter(clashes).collect() } else { hopeless }
}
