//! Packages: recipes, repositories, consent, the built-in packages, and migration.

mod bad_input;
mod budget;
mod child_cores;
mod consent;
mod context_reseed;
mod daily_tokens;
mod interactive;
mod lifecycle;
mod memory_basic;
mod migrate;
mod plug_ins;
mod preview;
mod publishing;
mod recall;
mod recipes;
mod reference;
mod repositories;
mod secrets;
mod services;
mod skills;
mod trust;
