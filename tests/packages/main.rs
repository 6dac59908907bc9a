//! Packages: recipes, repositories, consent, the built-in packages, and migration.

mod bad_input;
mod budget;
mod child_cores;
mod consent;
mod context_reseed;
mod daily_tokens;
mod interactive;
mod leftovers;
mod lifecycle;
mod lock;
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
mod signing;
mod skills;
mod trust;
