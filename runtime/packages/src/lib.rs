//! Package repositories, recipes, installation and consent.
#![forbid(unsafe_code)]
