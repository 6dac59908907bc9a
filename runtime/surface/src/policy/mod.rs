//! The policy above every home: the machine's file, and the one that `DEMIURGE_POLICY` names.
//!
//! It belongs to the process and not to a home, so whatever makes rules, settings or a request asks for it here, and no
//! caller can leave it out. Each file is a [`Layer`], and a thing is allowed only if every layer allows it.

mod ceilings;
mod effects;
mod layer;
mod packages;
mod places;
mod source;

use std::path::{Path, PathBuf};

use demiurge_grants::{Ban, Capability, HostPattern};
use url::Url;

pub use self::ceilings::{Ceilings, Lowered, capped, cite_limit};
pub use self::effects::Loss;
pub use self::layer::{Floor, KeyFile, Layer};
pub use self::packages::Barred;
use self::places::Place;
use crate::config::{Repository, RepositoryKind};
use crate::{Home, expand_tilde, real_path};

/// What no grant, rule, flag or setting of a home can pass. The default forbids nothing.
#[derive(Debug, Default)]
pub struct Policy {
    layers: Vec<Layer>,
    accepted: packages::Accepted,
}

/// Something that a list in the policy leaves out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{what} is not listed under `{key}` in the policy {}", file.display())]
pub struct Forbidden {
    what: String,
    key: &'static str,
    file: PathBuf,
}

impl Policy {
    /// One for each file, the machine's first.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// What is denied to all code, tools and programs, whoever the sender is.
    pub fn bans(&self) -> impl Iterator<Item = &Ban> {
        self.layers.iter().flat_map(|layer| &layer.bans).chain(self.host_lists())
    }

    /// The bans that are not also among the [floors](Self::floors).
    pub(crate) fn host_lists(&self) -> impl Iterator<Item = &Ban> {
        self.layers.iter().filter_map(|layer| layer.host_list.as_ref())
    }

    pub fn ban_on(&self, needed: &Capability) -> Option<&Ban> {
        self.bans().find(|ban| ban.stops(needed))
    }

    /// The rules that hold above a home's own. What `deny` lists is among them.
    pub fn floors(&self) -> impl Iterator<Item = &Floor> {
        self.layers.iter().flat_map(|layer| &layer.floors)
    }

    /// The hosts that every `network` list has, if there is such a list.
    pub fn hosts(&self) -> Option<Vec<HostPattern>> {
        let lists = || self.layers.iter().filter_map(|layer| layer.network.as_ref());
        let is_in_all = |host: &&HostPattern| lists().all(|list| list.iter().any(|listed| listed.covers(host)));
        let mut hosts: Vec<_> = lists().flatten().filter(is_in_all).cloned().collect();
        hosts.sort();
        hosts.dedup();
        lists().next().map(|_| hosts)
    }

    /// `id` is `None` for a preset that the home has pointed elsewhere, which only its address can then allow.
    pub fn check_provider(&self, id: Option<&str>, address: &str) -> Result<(), Forbidden> {
        let places = Vec::from_iter(id.map(|id| Place::Name(id.into())).into_iter().chain(Place::address(address)));
        let what = || places.iter().map(Place::to_string).collect::<Vec<_>>().join(" at ");
        self.check("providers", |layer| &layer.providers, &places, || format!("the provider {}", what()))
    }

    /// Ask before a repository is fetched or read.
    pub fn check_repository(&self, home: &Home, repository: &Repository) -> Result<(), Forbidden> {
        let place = match (repository.kind, &repository.path, &repository.url) {
            (RepositoryKind::Builtin, ..) => Some(Place::Name(places::BUILTIN.into())),
            (_, _, Some(url)) => Place::address(url).or_else(|| Place::folder(Path::new(url))),
            (_, path, None) => {
                path.as_ref().and_then(|path| Place::folder(&home.root().join(expand_tilde(path.as_ref()))))
            }
        };
        let what = || place.as_ref().map_or("this repository".into(), |place| format!("the repository {place}"));
        self.check("packages.repositories", |layer| &layer.repositories, place.as_slice(), what)
    }

    /// Ask before an index of Python packages is sent anything.
    pub fn check_index(&self, address: &Url) -> Result<(), Forbidden> {
        let place = Place::address(address.as_str());
        let what = || format!("the package index {}", address.origin().ascii_serialization());
        self.check("packages.indexes", |layer| &layer.indexes, place.as_slice(), what)
    }

    /// The allowed-signers files. A package needs a signer who is in every one of them.
    pub fn signers(&self) -> impl Iterator<Item = &KeyFile> {
        self.layers.iter().filter_map(|layer| layer.signers.as_ref())
    }

    /// The files of revoked keys. A key that is in any of them counts for nothing.
    pub fn revoked_keys(&self) -> impl Iterator<Item = &KeyFile> {
        self.layers.iter().filter_map(|layer| layer.revoked.as_ref())
    }

    /// The file that lets no program run unless all of its confinement is enforced, if one does.
    pub fn demands_confinement(&self) -> Option<&Path> {
        self.layers.iter().find(|layer| layer.confinement.enforced).map(|layer| layer.file.as_path())
    }

    /// Whether a home may open `folder` to programs. A folder that they may write is one that they may read.
    pub fn check_folder(&self, folder: &Path, writing: bool) -> Result<(), Forbidden> {
        let (place, what) = ([Place::Folder(real_path(folder))], || format!("the folder {}", folder.display()));
        if writing {
            self.check("confinement.write", |layer| &layer.confinement.write, &place, what)
        } else {
            self.check("confinement.read", |layer| &layer.confinement.read, &place, what)
        }
    }

    /// Each layer that has the list must have in it one of `places`, which are all names for one thing.
    fn check(
        &self,
        key: &'static str,
        list: impl Fn(&Layer) -> &Option<Vec<Place>>,
        places: &[Place],
        what: impl FnOnce() -> String,
    ) -> Result<(), Forbidden> {
        let has_it = |list: &Vec<Place>| list.iter().any(|listed| places.iter().any(|place| listed.holds(place)));
        match self.layers.iter().find(|layer| !list(layer).as_ref().is_none_or(has_it)) {
            Some(layer) => Err(Forbidden { what: what(), key, file: layer.file.clone() }),
            None => Ok(()),
        }
    }
}
