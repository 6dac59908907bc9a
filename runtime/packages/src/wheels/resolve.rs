//! Choosing one wheel for each library that is wanted or needed, and fetching what that choice takes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use pep508_rs::{ExtraName, PackageName};
use pubgrub::External;

use super::index::Offer;
use super::project::{Flaw, Project, State};
use super::requirement::Requirement;
use super::solve::{Fact, Known, Node, Stop};
use super::wheel::{FileName, Wheel};
use super::{Error, Index, Lock, Pin, Progress, Result, at, explain};

const MOST_PACKAGES: usize = 500;
/// Every wheel that is tried stays in memory until the choice is made.
const MOST_FETCHED: usize = 1 << 30;
/// The solver's own time, without that of the downloads.
const MOST_TIME: Duration = Duration::from_secs(60);
const LOOKUPS_AT_ONCE: usize = 8;

/// The wheels that answer some requirements. It is all in memory: nothing has been written yet.
pub struct Resolution {
    pub lock: Lock,
    /// What the operator should know of the choice, such as that a pre-release was taken.
    pub notes: Vec<String>,
    pub(super) wheels: Vec<Arc<Wheel>>,
}

pub(super) struct Resolver<'a> {
    index: &'a Index,
    /// The folder of the wheels that were fetched before.
    kept: &'a Path,
    progress: Progress<'a>,
    held: BTreeMap<PackageName, Project>,
}

impl<'a> Resolver<'a> {
    pub fn new(index: &'a Index, kept: &'a Path, progress: Progress<'a>) -> Self {
        Self { index, kept, progress, held: BTreeMap::new() }
    }

    /// Keeps this file for its library, unless the requirements rule it out.
    pub fn pin(&mut self, file: &str, sha256: &str) {
        if let Some(named) = FileName::parse(file) {
            let state = State::Pinned { file: file.into(), sha256: sha256.into() };
            self.held.insert(named.name, Project::holding(named.version, state));
        }
    }

    pub fn unpin(&mut self, name: &PackageName) {
        self.held.remove(name);
    }

    /// Makes the wheel at `path` the only release of its library, and gives the requirement for it.
    pub fn take_file(&mut self, path: &Path) -> Result<String> {
        demiurge_surface::Policy::current().check_wheel_file(path)?;
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if std::fs::metadata(path).map_err(at(path))?.len() > demiurge_egress::BODY_LIMIT as u64 {
            return Err(Error::Refused { wheel: file.into(), cause: "it is over the limit of 64 MiB".into() });
        }
        let wheel = Arc::new(Wheel::open(&file, std::fs::read(path).map_err(at(path))?, None)?);
        let mut project = Project::holding(wheel.version.clone(), State::Open(wheel.clone()));
        project.is_listed = true;
        self.held.insert(wheel.name.clone(), project);
        Ok(format!("{}=={}", wheel.name, wheel.version))
    }

    pub async fn resolve(mut self, wanted: Vec<Requirement>) -> Result<Resolution> {
        let given: Vec<_> = self.held.values().filter_map(|one| one.releases.first()?.wheel().cloned()).collect();
        let mut known = Known::new(wanted, std::mem::take(&mut self.held));
        given.iter().for_each(|wheel| known.note(&wheel.requires));
        let (mut time, mut room) = (MOST_TIME, MOST_FETCHED);
        loop {
            let started = Instant::now();
            let solved = known.solve(started + time);
            time = time.saturating_sub(started.elapsed());
            match solved {
                Ok(chosen) => return resolution(&known, &chosen),
                Err(Stop::Unlisted(names)) => self.list(&mut known, names).await?,
                Err(Stop::Unopened(name, place)) => {
                    let size = self.open(&mut known, &name, place).await?;
                    let over = || past_the_limit(format_args!("{} GiB of wheels", MOST_FETCHED >> 30));
                    room = room.checked_sub(size).ok_or_else(over)?;
                }
                Err(Stop::ByUrl(name, by)) => {
                    let by = by.map(|by| format!(" (needed by {by})")).unwrap_or_default();
                    let advice = "download its wheel and add that file";
                    return Err(Error::Unresolved(format!("{name}{by} is asked for by URL; {advice}")));
                }
                Err(Stop::Late) => return Err(past_the_limit(format_args!("{} s", MOST_TIME.as_secs()))),
                // Pins hold until nothing else helps. Then those that are in the way may move.
                Err(Stop::Impossible(facts)) => match pins_among(&known, &facts) {
                    pins if pins.is_empty() => {
                        return Err(Error::Unresolved(explain::failure(&known, &facts, &self.index.origin())));
                    }
                    pins => self.list(&mut known, pins).await?,
                },
            }
        }
    }

    async fn list(&self, known: &mut Known, mut names: Vec<PackageName>) -> Result<()> {
        names.sort();
        names.dedup();
        let new = names.iter().filter(|name| !known.projects.contains_key(*name)).count();
        if known.projects.len() + new > MOST_PACKAGES {
            return Err(Error::Unresolved(format!("more than the limit of {MOST_PACKAGES} packages are needed")));
        }
        for names in names.chunks(LOOKUPS_AT_ONCE) {
            (self.progress)(&format!("Looking up {}", Vec::from_iter(names.iter().map(AsRef::as_ref)).join(", ")));
            let lookups: Vec<_> = names.iter().map(|name| self.index.offers(name)).collect();
            for (name, offers) in names.iter().zip(try_join_all(lookups).await?) {
                known.projects.entry(name.clone()).or_default().list(name, offers);
            }
        }
        Ok(())
    }

    /// Opens a release's wheel, or notes why it cannot be used. Gives the bytes that it holds in memory.
    async fn open(&self, known: &mut Known, name: &PackageName, place: usize) -> Result<usize> {
        let project = known.projects.entry(name.clone()).or_default();
        let release = &mut project.releases[place];
        let opened = match &release.state {
            State::Pinned { file, sha256 } => self.pinned(name, file, sha256).await,
            State::Offered(offer) => self.fetch(offer, offer.sha256.as_deref()).await,
            State::Open(_) | State::Unusable(_) => unreachable!("the solver chooses no unusable release"),
        };
        project.tries += 1;
        match opened {
            Ok(wheel) => {
                let wheel = Arc::new(wheel);
                release.state = State::Open(wheel.clone());
                known.note(&wheel.requires);
                Ok(wheel.size())
            }
            Err(Error::Unusable { flaw, .. }) => {
                project.needs_native |= flaw == Flaw::NeedsNative;
                release.state = State::Unusable(flaw);
                Ok(0)
            }
            Err(error) => Err(error),
        }
    }

    async fn pinned(&self, name: &PackageName, file: &str, sha256: &str) -> Result<Wheel> {
        if let Some(archive) = Wheel::kept(self.kept, sha256) {
            return Wheel::open(file, archive, Some(sha256));
        }
        let offer = self.index.offers(name).await?.into_iter().find(|offer| offer.file == file);
        let advice = "add it again with --upgrade or, if it is a package's, uninstall and install that";
        let gone = || Error::Unresolved(format!("{file} is neither kept here nor at the index; {advice}"));
        self.fetch(&offer.ok_or_else(gone)?, Some(sha256)).await
    }

    async fn fetch(&self, offer: &Offer, sha256: Option<&str>) -> Result<Wheel> {
        if let Some(archive) = sha256.and_then(|sha256| Wheel::kept(self.kept, sha256)) {
            return Wheel::open(&offer.file, archive, sha256);
        }
        (self.progress)(&format!("Downloading {}", offer.file));
        match self.index.download(offer).await? {
            Some(archive) => Wheel::open(&offer.file, archive, sha256),
            None => Err(Wheel::too_large(&offer.file)),
        }
    }
}

fn past_the_limit(limit: std::fmt::Arguments<'_>) -> Error {
    Error::Unresolved(format!("choosing versions takes more than the limit of {limit}; ask for narrower ones"))
}

/// The libraries in these facts of which only the pin is known.
fn pins_among(known: &Known, facts: &[Fact]) -> Vec<PackageName> {
    let nodes = facts.iter().flat_map(|fact| match fact {
        External::FromDependencyOf(by, _, node, _) => [by, node],
        External::NoVersions(node, _) | External::NotRoot(node, _) | External::Custom(node, ..) => [node, node],
    });
    let is_pin = |name: &&PackageName| known.projects.get(*name).is_some_and(|project| !project.is_listed);
    nodes.filter_map(Node::name).filter(is_pin).cloned().collect()
}

fn resolution(known: &Known, chosen: &HashMap<Node, usize>) -> Result<Resolution> {
    let mut needs = BTreeMap::<&PackageName, Vec<(Option<&PackageName>, &Requirement)>>::new();
    for (node, place) in chosen {
        known
            .needs(node, *place)
            .into_iter()
            .for_each(|one| needs.entry(&one.name).or_default().push((node.name(), one)));
    }
    let (mut pins, mut notes, mut wheels) = (Vec::new(), Vec::new(), Vec::new());
    for (name, needs) in needs {
        let place = chosen[&Node::Library(name.clone())];
        let wheel = known.releases(name)[place].wheel().expect("the solver has read the wheels that it chose");
        let offers =
            |extra: &ExtraName| wheel.extras.iter().any(|own| own.parse().is_ok_and(|own: ExtraName| own == *extra));
        let mut wanted_extras = needs.iter().filter(|(by, _)| by.is_none()).flat_map(|(_, one)| &one.extras);
        if let Some(extra) = wanted_extras.find(|extra| !offers(extra)) {
            return Err(Error::Unresolved(format!("{name} {} has no extra `{extra}`", wheel.version)));
        }
        let others: BTreeSet<_> = needs.iter().filter_map(|(by, _)| by.filter(|by| *by != name)).collect();
        pins.push(Pin {
            name: name.clone(),
            version: wheel.version.clone(),
            file: wheel.file.clone(),
            sha256: wheel.sha256.clone(),
            requested: needs.iter().any(|(by, _)| by.is_none()),
            required_by: others.into_iter().map(ToString::to_string).collect(),
            left_out: wheel.left_out.clone(),
            native: wheel.native.clone(),
        });
        let requirements: Vec<_> = needs.iter().map(|(_, one)| *one).collect();
        notes.extend(explain::surprise(known, chosen, (name, place), &requirements));
        wheels.push(wheel.clone());
    }
    let lock = Lock::new(known.wanted.iter().map(ToString::to_string).collect(), pins);
    Ok(Resolution { lock, notes, wheels })
}
