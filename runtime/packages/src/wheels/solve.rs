//! Choosing versions with PubGrub, from what has been fetched so far.
//!
//! The solver cannot wait for the network. When it needs something more it stops and says what, and is run again once
//! that is known. It sees a version as its place in the library's list, so that PEP 440 alone decides what fits.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::Bound;
use std::time::Instant;

use indexmap::IndexMap;
use pep508_rs::pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, PackageName};
use pubgrub::{
    Dependencies, DependencyProvider, DerivationTree, External, PackageResolutionStatistics, PubGrubError, Ranges,
};

use super::project::{Asked, Project, Release};
use super::requirement::{Requirement, comes_with_guest, has_url, range_of};
use super::wheel::PYTHON;

/// What the solver chooses a version of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// Stands for the list of what is wanted.
    Root,
    Library(PackageName),
    /// Needs its library at the same version, and what the extra adds.
    Extra(PackageName, ExtraName),
}

/// The places of some of a library's releases.
pub(super) type Places = Ranges<usize>;
/// One of the facts that together leave no answer.
pub(super) type Fact = External<Node, Places, String>;

/// Why the solver stopped short of an answer.
#[derive(Debug, thiserror::Error)]
pub(super) enum Stop {
    #[error("the releases of some libraries are not known yet")]
    Unlisted(Vec<PackageName>),
    #[error("a wheel of {0} has not been opened yet")]
    Unopened(PackageName, usize),
    /// The library, and the one that needs it.
    #[error("{0} is asked for by URL")]
    ByUrl(PackageName, Option<PackageName>),
    #[error("the time is up")]
    Late,
    #[error("the requirements cannot all be met")]
    Impossible(Vec<Fact>),
}

/// What is wanted, and what has been learnt of the libraries that could answer it.
pub(super) struct Known {
    pub wanted: Vec<Requirement>,
    pub projects: BTreeMap<PackageName, Project>,
    asked: HashMap<PackageName, Asked>,
    unasked: Asked,
    guest: MarkerEnvironment,
}

impl Known {
    pub fn new(wanted: Vec<Requirement>, projects: BTreeMap<PackageName, Project>) -> Self {
        let (asked, unasked) = Default::default();
        let mut known = Self { wanted: Vec::new(), projects, asked, unasked, guest: guest() };
        known.note(&wanted);
        for one in wanted.iter().filter(|one| range_of(one).iter().any(|part| part.any_prerelease())) {
            known.asked.entry(one.name.clone()).or_default().wants_pre_releases = true;
        }
        Self { wanted, ..known }
    }

    /// Notes which versions these name, since a yanked one or a pre-release is taken only if it is asked for.
    pub fn note(&mut self, requirements: &[Requirement]) {
        for one in requirements {
            let (ranges, range) = (&mut self.asked.entry(one.name.clone()).or_default().ranges, range_of(one));
            if !ranges.contains(&range) {
                ranges.push(range);
            }
        }
    }

    pub fn asked(&self, name: &PackageName) -> &Asked {
        self.asked.get(name).unwrap_or(&self.unasked)
    }

    pub fn releases(&self, name: &PackageName) -> &[Release] {
        self.projects.get(name).map_or(&[], |project| &project.releases)
    }

    /// The requirements of one release that apply to the guest. It has none until its wheel is open.
    pub fn needs(&self, node: &Node, place: usize) -> Vec<&Requirement> {
        let wheel = node.name().and_then(|name| self.releases(name).get(place)?.wheel());
        let (all, extras): (&[Requirement], &[ExtraName]) = match (node, wheel) {
            (Node::Root, _) => (&self.wanted, &[]),
            (Node::Library(_), Some(wheel)) => (&wheel.requires, &[]),
            (Node::Extra(_, extra), Some(wheel)) => (&wheel.requires, std::slice::from_ref(extra)),
            (_, None) => (&[], &[]),
        };
        all.iter().filter(|one| one.evaluate_markers(&self.guest, extras) && !comes_with_guest(&one.name)).collect()
    }

    /// The place of the chosen release of each library and extra.
    pub fn solve(&self, deadline: Instant) -> Result<HashMap<Node, usize>, Stop> {
        match pubgrub::resolve(&Solver { known: self, deadline, chosen: RefCell::default() }, Node::Root, 0_usize) {
            Ok(chosen) => Ok(chosen.into_iter().collect()),
            Err(PubGrubError::NoSolution(tree)) => Err(Stop::Impossible(facts(&tree))),
            Err(
                PubGrubError::ErrorRetrievingDependencies { source, .. }
                | PubGrubError::ErrorChoosingVersion { source, .. }
                | PubGrubError::ErrorInShouldCancel(source),
            ) => Err(source),
        }
    }

    fn admitted(&self, name: &PackageName, range: &VersionSpecifiers) -> Places {
        let admitted = self.releases(name).iter().enumerate().filter(|(_, one)| range.contains(&one.version));
        admitted.map(|(place, _)| (Bound::Included(place), Bound::Included(place))).collect()
    }
}

struct Solver<'a> {
    known: &'a Known,
    deadline: Instant,
    /// The last choice for each library, which its extras follow so that no other wheel is fetched for them.
    chosen: RefCell<HashMap<PackageName, usize>>,
}

impl DependencyProvider for Solver<'_> {
    type P = Node;
    type V = usize;
    type VS = Places;
    type Priority = [bool; 3];
    type M = String;
    type Err = Stop;

    /// A library comes before its extras, one that leaves no choice before the others, and a new one before a pin.
    fn prioritize(&self, node: &Node, places: &Places, _: &PackageResolutionStatistics) -> [bool; 3] {
        let is_pinned = node.name().is_some_and(|name| self.known.releases(name).iter().any(|one| one.is_held));
        [!matches!(node, Node::Extra(..)), places.as_singleton().is_some(), !is_pinned]
    }

    fn choose_version(&self, node: &Node, places: &Places) -> Result<Option<usize>, Stop> {
        let Some(name) = node.name() else { return Ok(Some(0)) };
        let Some(project) = self.known.projects.get(name) else { return Ok(None) };
        let mut chosen = self.chosen.borrow_mut();
        let followed = chosen.get(name).filter(|place| matches!(node, Node::Extra(..)) && places.contains(*place));
        let place = followed.copied().or_else(|| project.best(self.known.asked(name), |place| places.contains(&place)));
        chosen.extend(place.map(|place| (name.clone(), place)));
        Ok(place)
    }

    fn get_dependencies(&self, node: &Node, place: &usize) -> Result<Dependencies<Node, Places, String>, Stop> {
        let known = self.known;
        if let Some(name) = node.name().filter(|name| known.releases(name)[*place].wheel().is_none()) {
            return Err(Stop::Unopened(name.clone(), *place));
        }
        let (mut needs, mut unlisted) = (IndexMap::<Node, Places>::new(), Vec::new());
        if let Node::Extra(name, _) = node {
            needs.insert(Node::Library(name.clone()), Places::singleton(*place));
        }
        for one in known.needs(node, *place) {
            if has_url(one) {
                return Err(Stop::ByUrl(one.name.clone(), node.name().cloned()));
            }
            let admitted = known.admitted(&one.name, &range_of(one));
            // The index is asked about a pinned library only once the pin has been ruled out.
            if admitted.is_empty() && known.projects.get(&one.name).is_none_or(|project| !project.is_listed) {
                unlisted.push(one.name.clone());
            }
            let extras = one.extras.iter().map(|extra| Node::Extra(one.name.clone(), extra.clone()));
            for needed in [Node::Library(one.name.clone())].into_iter().chain(extras).filter(|needed| needed != node) {
                let places = needs.entry(needed).or_insert_with(Places::full);
                *places = places.intersection(&admitted);
            }
        }
        if !unlisted.is_empty() {
            return Err(Stop::Unlisted(unlisted));
        }
        Ok(Dependencies::Available(needs.into_iter().collect()))
    }

    fn should_cancel(&self) -> Result<(), Stop> {
        if Instant::now() > self.deadline { Err(Stop::Late) } else { Ok(()) }
    }
}

/// The leaves of the solver's proof. Its branches share parts, each of which is visited once.
fn facts(proof: &DerivationTree<Node, Places, String>) -> Vec<Fact> {
    let (mut facts, mut seen, mut open) = (Vec::new(), HashSet::new(), vec![proof]);
    while let Some(part) = open.pop() {
        match part {
            DerivationTree::External(fact) => facts.push(fact.clone()),
            DerivationTree::Derived(step) if step.shared_id.is_none_or(|id| seen.insert(id)) => {
                open.extend([&*step.cause2, &*step.cause1]);
            }
            DerivationTree::Derived(_) => {}
        }
    }
    facts
}

impl Node {
    pub fn name(&self) -> Option<&PackageName> {
        match self {
            Self::Root => None,
            Self::Library(name) | Self::Extra(name, _) => Some(name),
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("what is wanted"),
            Self::Library(name) => write!(f, "{name}"),
            Self::Extra(name, extra) => write!(f, "{name}[{extra}]"),
        }
    }
}

/// What a requirement's markers are tested against.
fn guest() -> MarkerEnvironment {
    let (version, full_version) = (Version::new(&PYTHON[..2]).to_string(), Version::new(PYTHON).to_string());
    let described = MarkerEnvironmentBuilder {
        implementation_name: "cpython",
        implementation_version: &full_version,
        os_name: "posix",
        platform_machine: "wasm32",
        platform_python_implementation: "CPython",
        platform_release: "",
        platform_system: "wasi",
        platform_version: "",
        python_full_version: &full_version,
        python_version: &version,
        sys_platform: "wasi",
    };
    described.try_into().expect("the versions are valid")
}
