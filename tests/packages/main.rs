//! Packages: recipes, repositories, consent, the built-in packages, and migration.

mod bad_input;
mod child_cores;
mod consent;
mod context_reseed;
mod interactive;
mod lifecycle;
mod memory_basic;
mod migrate;
mod preview;
mod publishing;
mod recipes;
mod reference;
mod repositories;
mod secrets;
mod services;
mod skills;
