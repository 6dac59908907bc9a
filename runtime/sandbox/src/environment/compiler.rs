//! Compiles a stranger's code in a process of its own, since Cranelift has no limit on its time or its memory.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wasmtime::{Engine, Module, Result, bail};

use crate::{compiled, engine};

const ARGUMENT: &str = "--compile-native-modules";
const MOST_MEMORY: u64 = 4 << 30;
/// Of all its threads together.
const MOST_CPU_SECONDS: u64 = 600;

/// Whether this program, if it is started again with [`ARGUMENT`], compiles.
static IS_OFFERED: AtomicBool = AtomicBool::new(false);

/// Call this first in `main`, and exit with the code if it gives one. The sandbox then starts the program again to compile
/// native modules, under limits. In a program that does not call it, they are compiled in place, bounded only by their size.
pub fn serve_as_compiler() -> Option<ExitCode> {
    if std::env::args_os().nth(1).is_none_or(|first| first != ARGUMENT) {
        IS_OFFERED.store(true, Ordering::Relaxed);
        return None;
    }
    let Err(error) = serve() else { return Some(ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "{error:#}");
    Some(ExitCode::FAILURE)
}

/// Reads a module from standard input, and writes its machine code to standard output.
fn serve() -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    lower(Resource::Core, 0)?;
    lower(Resource::Cpu, MOST_CPU_SECONDS)?;
    let bounded = lower(Resource::Data, MOST_MEMORY);
    // macOS may refuse this limit, and does not enforce it.
    if cfg!(target_os = "linux") {
        bounded?;
    }
    let mut module = Vec::new();
    io::stdin().read_to_end(&mut module)?;
    let mut output = io::stdout().lock();
    output.write_all(&engine::unpooled()?.precompile_module(&module)?)?;
    Ok(output.flush()?)
}

fn lower(resource: Resource, most: u64) -> io::Result<()> {
    let limit = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

/// Blocks.
pub(super) fn compile(engine: &Engine, module: &[u8]) -> Result<Module> {
    if !IS_OFFERED.load(Ordering::Relaxed) {
        return Module::new(engine, module);
    }
    let mut command = Command::new(this_program()?);
    command.arg(ARGUMENT).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    // It reads all of this before it writes. If it has died, its status says why.
    let _ = child.stdin.take().map(|mut input| input.write_all(module));
    let output = child.wait_with_output()?;
    match output.status.code() {
        Some(0) => compiled::precompiled(engine, &output.stdout),
        Some(_) => bail!("they could not be compiled: {}", String::from_utf8_lossy(&output.stderr).trim()),
        None => bail!(
            "compiling them was stopped ({}); it may take {MOST_CPU_SECONDS} s of processor time and {} GiB",
            output.status,
            MOST_MEMORY >> 30
        ),
    }
}

/// On Linux, the very file that is running, even if an upgrade has replaced it since.
fn this_program() -> io::Result<PathBuf> {
    Some(PathBuf::from("/proc/self/exe")).filter(|link| link.is_symlink()).map_or_else(std::env::current_exe, Ok)
}
