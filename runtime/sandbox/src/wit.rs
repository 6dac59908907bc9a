//! The Rust side of `wit/`.
//!
//! Every import is `async`, so that a new one needs no entry here. One that can be refused returns an
//! [`Answer`](crate::Answer); in the others, an error ends the guest.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "guest",
    imports: { default: async | trappable },
    exports: { default: async },
    trappable_error_type: { "demiurge:ctx/types.refusal" => crate::wit::types::Refusal },
});

pub use self::demiurge::ctx::*;
