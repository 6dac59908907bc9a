//! `demiurge setup` and `demiurge secret`.

mod concurrent;
mod providers;
mod secrets;
