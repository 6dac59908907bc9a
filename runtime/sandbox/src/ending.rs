//! Says how a call ended, at the author's line, when the guest could not say so itself.

use wasmtime::{Store, Trap, WasmBacktrace, WasmCoreDump};
use wasmtime_wasi::I32Exit;

use crate::frames::{self, Frame};
use crate::memory::Exceeded;
use crate::state::{Expired, State};
use crate::{Ctx, Interfaces, Limits, wit};

/// Where the guest sees the core.
pub const CORE: &str = "/core";
const MOST_FRAMES: usize = 12;
const LONGEST_REPORT: usize = 16 * 1024;

/// Each failure holds a Python traceback of the author's frames, whose last line is the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// What a tool returned, as JSON.
    Done(Option<String>),
    Raised(String),
    Timeout(String),
    OutOfMemory(String),
}

/// The call that ended, for the wording of its limits.
pub(crate) struct Ended<'a> {
    pub limits: Limits,
    pub interfaces: &'a Interfaces,
    pub ctx: Option<&'a dyn Ctx>,
}

impl Ended<'_> {
    pub fn by_guest(&self, store: &Store<State>, ending: wit::types::Ending) -> Ending {
        match ending {
            wit::types::Ending::Done(value) => Ending::Done(value),
            wit::types::Ending::Raised(report) => Ending::Raised(bounded(report)),
            wit::types::Ending::OutOfMemory(report) => {
                let frames = report.rfind("MemoryError").map_or(report.as_str(), |at| &report[..at]);
                Ending::OutOfMemory(bounded(format!("{frames}{}", self.out_of_memory(store))))
            }
        }
    }

    pub fn by_trap(&self, store: &Store<State>, trap: &wasmtime::Error) -> Ending {
        let stack = frames::read(memory_at(store, trap).unwrap_or_default());
        let with_frames = |cause: String| traceback(&authors(&stack), &cause);
        match trap.downcast_ref::<Expired>().filter(|_| store.data().clock.is_up()) {
            Some(Expired(waiting)) if waiting.is_empty() => Ending::Timeout(with_frames(self.timeout())),
            Some(Expired(waiting)) => Ending::Timeout(traceback(&format!("{waiting}\n"), &self.timeout())),
            None if store.data().refused_memory.is_some() => {
                Ending::OutOfMemory(with_frames(self.out_of_memory(store)))
            }
            None => Ending::Raised(with_frames(self.cause(store, trap, &stack))),
        }
    }

    pub fn by_overrun(&self) -> Ending {
        Ending::Timeout(self.timeout())
    }

    fn timeout(&self) -> String {
        format!("TimeoutError: stopped after {} s, its time limit (timeout_seconds)", self.limits.time.as_secs_f64())
    }

    fn out_of_memory(&self, store: &Store<State>) -> String {
        match store.data().refused_memory {
            Some(exceeded @ Exceeded::AllGuests) => format!("MemoryError: {exceeded}"),
            _ => format!("MemoryError: needed more than {} MiB (limits.call_memory)", self.limits.memory >> 20),
        }
    }

    fn cause(&self, store: &Store<State>, trap: &wasmtime::Error, stack: &[Frame]) -> String {
        if let Some(I32Exit(status)) = trap.downcast_ref() {
            return format!("SystemExit: {status}");
        }
        if let Some(interface) = self.absent_interface(stack) {
            let denial = self.ctx.map(|ctx| ctx.called_absent(&interface));
            return format!(
                "CapabilityDenied: {}",
                denial.as_deref().unwrap_or("only a call has `ctx` or the network")
            );
        }
        match (trap.downcast_ref(), native_library(trap).filter(|_| store.data().has_native_modules)) {
            (Some(Trap::StackOverflow), _) => "RecursionError: the interpreter's stack is exhausted".into(),
            (_, Some(library)) => {
                format!("RuntimeError: the native code of the library {library} failed: {}", trap.root_cause())
            }
            _ => format!("RuntimeError: the sandbox stopped the interpreter: {}", trap.root_cause()),
        }
    }

    /// The interface that the component lacks, if the guest stopped inside its bindings.
    fn absent_interface(&self, stack: &[Frame]) -> Option<String> {
        let name = stack.last()?.file.split_once("wit_world/imports/")?.1.strip_suffix(".py")?.replace('_', "-");
        Some(name).filter(|name| !self.interfaces.has(name))
    }
}

/// The interpreter's memory, as a trap left it.
pub(crate) fn memory_at<'a>(store: &'a Store<State>, trap: &wasmtime::Error) -> Option<&'a [u8]> {
    let memories = trap.downcast_ref::<WasmCoreDump>()?.memories();
    memories.iter().map(|memory| memory.data(store)).max_by_key(|data| data.len())
}

/// The library whose native code was running, or had called what was. The linker names only such functions, each after its
/// library.
fn native_library(trap: &wasmtime::Error) -> Option<&str> {
    trap.downcast_ref::<WasmBacktrace>()?.frames().iter().find_map(|frame| frame.func_name())
}

fn authors(stack: &[Frame]) -> String {
    let line = |frame: &Frame| {
        let file = frame.file.strip_prefix(CORE)?.strip_prefix('/')?;
        Some(format!("  File \"{file}\", line {}, in {}\n", frame.line, frame.function))
    };
    let lines: Vec<String> = stack.iter().filter_map(line).collect();
    lines[lines.len().saturating_sub(MOST_FRAMES)..].concat()
}

fn traceback(frames: &str, cause: &str) -> String {
    bounded(if frames.is_empty() {
        cause.to_owned()
    } else {
        format!("Traceback (most recent call last):\n{frames}{cause}")
    })
}

/// Keeps both ends, since the frames come first and the cause last.
fn bounded(report: String) -> String {
    if report.len() <= LONGEST_REPORT {
        return report;
    }
    let head = report.floor_char_boundary(LONGEST_REPORT / 2);
    let tail = report.ceil_char_boundary(report.len() - LONGEST_REPORT / 8);
    format!("{} [{} bytes left out] {}", &report[..head], tail - head, &report[tail..])
}
