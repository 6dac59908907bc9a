//! `demiurge setup` and `demiurge secret`.

mod providers;
mod secrets;
