//! Python in wasmtime: derived components, mounts, limits and bytecode. It knows nothing of turns.

mod admission;
mod cache;
mod clock;
mod compiled;
mod ctx;
mod derive;
mod embedded;
mod ending;
mod engine;
mod environment;
mod frames;
mod fs;
mod imports;
mod instance;
mod interface;
mod interpreter;
mod job;
mod memory;
mod operations;
mod pool;
mod printed;
mod program;
mod sandbox;
mod shipped;
mod skeleton;
mod snapshot;
mod state;
mod ticker;
pub mod wit;

pub use admission::Instances;
pub use clock::{Clock, Pause};
pub use ctx::{Answer, Barrier, Ctx, FileUse};
pub use embedded::sdk_files;
pub use ending::{CORE, Ending};
pub use environment::compiler::{COMPILER, serve_as_compiler};
pub use environment::{LeftOut, Progress, SITE_PACKAGES, ShowProgress, Warming};
pub use fs::{Mount, Source, normalized};
pub use interface::{Interface, Interfaces};
pub use job::{Job, Limits};
pub use memory::{Exceeded, Reservation};
pub use operations::Operations;
pub use program::{Code, Program, Start, SyntaxFault};
pub use sandbox::{Error, Finished, Sandbox};
pub use shipped::use_shipped_code;
pub use state::State;

/// The parsers that nothing else outside this crate calls, for the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::frames::read as frames;
}
