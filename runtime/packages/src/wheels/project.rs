//! The releases of one library, and which of them is to be preferred.

use std::collections::BTreeMap;
use std::sync::Arc;

use pep508_rs::PackageName;
use pep508_rs::pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};

use super::index::Offer;
use super::wheel::{FileName, Platform, Wheel, suits_python};

/// Going back further than this costs a download each time, and finds nothing that anyone wants.
pub(super) const MOST_TRIES: usize = 60;
const MOST_RELEASES: usize = 5_000;

#[derive(Default)]
pub(super) struct Project {
    /// Oldest first. The solver knows a release by its place here.
    pub releases: Vec<Release>,
    /// Whether these are all that there are. Until the index has been asked, a pinned library has only its pin.
    pub is_listed: bool,
    /// Whether one of its wheels for other platforms was found to need its native code. The rest are then not tried.
    pub needs_native: bool,
    /// How many of its wheels have been opened.
    pub tries: usize,
    has_wasm: bool,
    /// Whether its newest release has no pure wheel.
    is_native: bool,
}

pub(super) struct Release {
    pub version: Version,
    pub state: State,
    /// Whether the lock pins it, or the operator gave its file.
    pub is_held: bool,
    /// That of its best wheel, if it has one for our Python.
    platform: Option<Platform>,
    pub is_yanked: bool,
}

pub(super) enum State {
    Pinned { file: String, sha256: String },
    Offered(Box<Offer>),
    Open(Arc<Wheel>),
    Unusable(Flaw),
}

/// Why a release is not taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    OnlySource,
    OtherPython,
    NeedsNative,
    Yanked,
    /// An empty first release, made to hold the name of a library that is native code.
    Placeholder,
    PreRelease,
    /// It is further back than the search goes.
    Untried,
    /// What is wrong with its wheel. It completes "cannot be used: …".
    Unfit(String),
}

/// All that the operator, and any wheel opened so far, has asked of one library.
#[derive(Default)]
pub(super) struct Asked {
    pub ranges: Vec<VersionSpecifiers>,
    /// Whether the operator named a pre-release, so that those count like any other.
    pub wants_pre_releases: bool,
}

/// From the last resort to the first choice. Within a rank, newer is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Doubtful,
    /// A pure release of a library that has since become native, or another platform's wheel beside WebAssembly ones.
    Fallback,
    PreRelease,
    Sound,
    Held,
}

impl Project {
    pub fn holding(version: Version, state: State) -> Self {
        let release = Release { version, state, is_held: true, platform: None, is_yanked: false };
        Self { releases: vec![release], ..Self::default() }
    }

    /// Adds the index's releases, each with its best file. A pin stays as it is.
    pub fn list(&mut self, name: &PackageName, offers: Vec<Offer>) {
        let mut best = BTreeMap::<Version, (_, Release)>::new();
        for offer in offers {
            // Only the Python files of another platform's wheel are used, and the manylinux ones bundle the least.
            let hints = ["cp314-", "manylinux"].map(|part| offer.file.contains(part));
            let Some(release) = Release::of(name, offer) else { continue };
            let is_wheel = !matches!(release.state, State::Unusable(Flaw::OnlySource));
            let merit = (release.platform.is_some(), !release.is_yanked, release.platform, is_wheel, hints);
            if best.get(&release.version).is_none_or(|(other, _)| merit > *other) {
                best.insert(release.version.clone(), (merit, release));
            }
        }
        let mut releases: BTreeMap<_, _> = best.into_iter().map(|(version, (_, one))| (version, one)).collect();
        let current = || releases.values().filter(|one| !one.is_yanked);
        self.has_wasm = current().any(|one| one.platform == Some(Platform::Wasm));
        let newest = current().rev().filter(|one| !one.version.any_prerelease()).find_map(|one| one.platform);
        self.is_native = newest.is_some_and(|platform| platform != Platform::Pure);
        while releases.len() > MOST_RELEASES {
            releases.pop_first();
        }
        releases.extend(self.releases.drain(..).map(|held| (held.version.clone(), held)));
        (self.releases, self.is_listed) = (releases.into_values().collect(), true);
    }

    /// The place of the best release among those at the places that `is_allowed` accepts.
    pub fn best(&self, asked: &Asked, is_allowed: impl Fn(usize) -> bool) -> Option<usize> {
        let takes_pre_releases = self.takes_pre_releases(asked);
        let allowed = self.releases.iter().enumerate().filter(|(place, _)| is_allowed(*place));
        let usable = allowed.filter(|(_, one)| {
            self.own_flaw(one, asked).is_none() && (one.is_held || takes_pre_releases || !one.version.any_prerelease())
        });
        usable.max_by_key(|(place, one)| (self.rank(one, asked), *place)).map(|(place, _)| place)
    }

    pub fn flaw(&self, release: &Release, asked: &Asked) -> Option<Flaw> {
        let is_early = || !release.is_held && release.version.any_prerelease() && !self.takes_pre_releases(asked);
        self.own_flaw(release, asked).or_else(|| is_early().then_some(Flaw::PreRelease))
    }

    /// Whether the release is passed over for want of a wheel for WebAssembly, though it has not been tried.
    pub fn lacks_wasm(&self, release: &Release) -> bool {
        self.has_wasm && release.platform == Some(Platform::Other)
    }

    fn own_flaw(&self, release: &Release, asked: &Asked) -> Option<Flaw> {
        let is_exact = |one: &VersionSpecifier| matches!(one.operator(), Operator::Equal | Operator::ExactEqual);
        let is_named = || asked.ranges.iter().any(|one| one.iter().any(is_exact) && one.contains(&release.version));
        let is_placeholder = self.is_native
            && release.platform == Some(Platform::Pure)
            && release.version.release().iter().take(2).all(|number| *number == 0);
        match &release.state {
            State::Unusable(flaw) => Some(flaw.clone()),
            _ if release.is_held => None,
            State::Offered(_) if self.needs_native && release.platform == Some(Platform::Other) => {
                Some(Flaw::NeedsNative)
            }
            _ if release.is_yanked && !is_named() => Some(Flaw::Yanked),
            _ if is_placeholder && !is_named() => Some(Flaw::Placeholder),
            State::Offered(_) if self.tries >= MOST_TRIES => Some(Flaw::Untried),
            _ => None,
        }
    }

    /// Whether some requirement names a pre-release, or has no sound release to choose from.
    fn takes_pre_releases(&self, asked: &Asked) -> bool {
        let is_sound = |one: &Release| self.rank(one, asked) >= Rank::Sound && self.own_flaw(one, asked).is_none();
        asked.ranges.iter().any(|range| {
            let is_answer = |one: &Release| range.contains(&one.version) && is_sound(one);
            range.iter().any(VersionSpecifier::any_prerelease) || !self.releases.iter().rev().any(is_answer)
        })
    }

    fn rank(&self, release: &Release, asked: &Asked) -> Rank {
        let is_fallback = self.lacks_wasm(release) || self.is_native && release.platform == Some(Platform::Pure);
        let is_early = release.version.any_prerelease() && !asked.wants_pre_releases;
        match (is_fallback, is_early) {
            _ if release.is_held => Rank::Held,
            _ if release.is_yanked => Rank::Doubtful,
            (true, true) => Rank::Doubtful,
            (true, false) => Rank::Fallback,
            (false, true) => Rank::PreRelease,
            (false, false) => Rank::Sound,
        }
    }
}

impl Release {
    /// `None` for a file that is no release of this library.
    fn of(name: &PackageName, offer: Offer) -> Option<Self> {
        let is_yanked = offer.yanked;
        let (version, platform, state) = match FileName::parse(&offer.file) {
            Some(file) if file.name != *name => return None,
            Some(file) if file.is_for_python_3 && offer.requires_python.as_deref().is_none_or(suits_python) => {
                (file.version, Some(file.platform), State::Offered(Box::new(offer)))
            }
            Some(file) => (file.version, None, State::Unusable(Flaw::OtherPython)),
            None => {
                let stem = [".tar.gz", ".zip", ".tar.bz2"].iter().find_map(|end| offer.file.strip_suffix(end))?;
                (stem.rsplit_once('-')?.1.parse().ok()?, None, State::Unusable(Flaw::OnlySource))
            }
        };
        Some(Self { version, state, is_held: false, platform, is_yanked })
    }

    pub fn wheel(&self) -> Option<&Arc<Wheel>> {
        if let State::Open(wheel) = &self.state { Some(wheel) } else { None }
    }
}
