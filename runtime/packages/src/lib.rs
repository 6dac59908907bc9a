//! Package repositories, recipes, installation and consent.
//!
//! An [`Operation`] is first planned, which writes nothing and gives a [`Preview`], and then applied as one step.
#![forbid(unsafe_code)]

mod approve;
mod audit;
mod catalog;
mod consent;
mod drift;
mod error;
mod git;
mod install;
mod leftovers;
pub mod lock;
pub mod migrate;
mod operation;
mod options;
mod plan;
pub mod preview;
mod provenance;
mod recipe;
mod release;
mod render;
mod repository;
mod sbom;
mod sign;
mod source;
mod stage;
mod statement;
mod target;
mod text;
mod undeclared;
mod uninstall;
pub mod wheels;

pub use catalog::{Catalog, NewRepository, RepositoryStatus};
pub use drift::{Installed, installed, missing_secrets};
pub use error::{Error, Result};
pub use operation::{Action, Operation};
pub use options::{Choice, OptionKind, PackageOption};
pub use plan::Plan;
pub use preview::Preview;
pub use recipe::{ConditionalConfig, Placement, Recipe, RecipeComponent};
pub use repository::{Repository, RepositoryManifest};
pub use sbom::bill_of_materials;
pub use sign::Unsigned;
pub use statement::Statement;
pub use text::{inert, prose};

/// The parsers that nothing else outside this crate calls, for the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::wheels::index::links;
    pub use crate::wheels::wheel::Wheel;
}
