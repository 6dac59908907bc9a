//! The Rust side of `wit/`.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "guest",
    imports: {
        "demiurge:ctx/agents-run.finish": async | trappable,
        "demiurge:ctx/agents-spawn.spawn": async | trappable,
        "demiurge:ctx/delivery.send": async | trappable,
        "demiurge:ctx/files.lock": async | trappable,
        "demiurge:ctx/history.recent": async | trappable,
        "demiurge:ctx/history-full.recent": async | trappable,
        "demiurge:ctx/http.finish": async | trappable,
        "demiurge:ctx/operations.wait": async | trappable,
        "demiurge:ctx/state-core-read.get": async | trappable,
        "demiurge:ctx/state-core-read.snapshot": async | trappable,
        "demiurge:ctx/state-core-write.write": async | trappable,
        "demiurge:ctx/state-session-read.get": async | trappable,
        "demiurge:ctx/state-session-read.snapshot": async | trappable,
        "demiurge:ctx/state-session-write.write": async | trappable,
        "demiurge:ctx/tools.finish": async | trappable,
        default: trappable,
    },
    exports: { default: async },
});

pub use self::demiurge::ctx::*;
