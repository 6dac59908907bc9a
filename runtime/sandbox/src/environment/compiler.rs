//! Compiles a stranger's code in a process of its own, since Cranelift has no limit on its time or its memory.

use std::process::ExitCode;

use demiurge_worker::{Failure, Job, Outcome};
use wasmtime::{Engine, Module, Result, bail};

use crate::compiled::Compiled;
use crate::engine;

/// Turns a module into its machine code.
pub static COMPILER: Job = Job {
    argument: "--compile-native-modules",
    cpu_seconds: 600,
    memory_bytes: 4 << 30,
    output_bytes: 4 << 30,
    work: precompile,
};

/// Call this first in `main`, and exit with the code if it gives one. The sandbox then starts the program again to compile
/// native modules, under limits. In a program that does not offer this job, they are compiled in place, bounded only by
/// their size.
pub fn serve_as_compiler() -> Option<ExitCode> {
    demiurge_worker::serve(&[&COMPILER])
}

fn precompile(module: &[u8]) -> Outcome {
    let code = || -> Result<Vec<u8>> { engine::unpooled()?.precompile_module(module) };
    code().map_err(|error| format!("{error:#}").into())
}

/// Blocks.
pub(super) fn compile(engine: &Engine, module: &[u8]) -> Result<Module> {
    match COMPILER.run(module) {
        Ok(code) => Module::load(engine, &code),
        Err(Failure::NotOffered) => Module::new(engine, module),
        Err(Failure::Stopped(status)) => bail!(
            "compiling them was stopped ({status}); it may take {} s of processor time and {} GiB",
            COMPILER.cpu_seconds,
            COMPILER.memory_bytes >> 30
        ),
        Err(failure) => bail!("they could not be compiled: {failure}"),
    }
}
