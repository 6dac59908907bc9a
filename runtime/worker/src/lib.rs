//! Work on a stranger's bytes in a process of its own, for libraries that have no limit on their time or their memory.
//!
//! The program starts itself again with a job's argument. That process reads its input from standard input, and writes
//! the result to standard output.
#![forbid(unsafe_code)]

use std::error::Error;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The arguments of the jobs that this program does if it is started again.
static OFFERED: OnceLock<Vec<&str>> = OnceLock::new();

/// The result of a job, or why there is none.
pub type Outcome = Result<Vec<u8>, Box<dyn Error + Send + Sync>>;

/// One kind of work, with its limits.
pub struct Job {
    pub argument: &'static str,
    /// Of all its threads together.
    pub cpu_seconds: u64,
    pub memory_bytes: u64,
    pub output_bytes: u64,
    /// It runs in the new process.
    pub work: fn(&[u8]) -> Outcome,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("this program does not call `serve_as_worker`")]
    NotOffered,
    /// The work's own error.
    #[error("{0}")]
    Refused(String),
    /// It crashed, or went over a limit.
    #[error("it was stopped ({0})")]
    Stopped(ExitStatus),
    #[error("its process could not be run: {0}")]
    Io(#[from] io::Error),
}

/// Call this first in `main`, and exit with the code if it gives one: the program was started to do one of `jobs`.
pub fn serve(jobs: &[&Job]) -> Option<ExitCode> {
    let first = std::env::args_os().nth(1).unwrap_or_default();
    let Some(job) = jobs.iter().find(|job| first == job.argument) else {
        OFFERED.get_or_init(|| jobs.iter().map(|job| job.argument).collect());
        return None;
    };
    let Err(error) = job.serve() else { return Some(ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "{error:#}");
    Some(ExitCode::FAILURE)
}

impl Job {
    /// Does the work in a new process. It blocks.
    pub fn run(&self, input: &[u8]) -> Result<Vec<u8>, Failure> {
        if !OFFERED.get().is_some_and(|offered| offered.contains(&self.argument)) {
            return Err(Failure::NotOffered);
        }
        let mut command = Command::new(this_program()?);
        command.arg(self.argument).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        // It reads all of this before it writes. If it has died, its status says why.
        let _ = child.stdin.take().map(|mut pipe| pipe.write_all(input));
        // The pipe is closed at the limit, so a process that has more to write fails.
        let mut output = Vec::new();
        let read = child.stdout.take().map(|pipe| pipe.take(self.output_bytes).read_to_end(&mut output));
        let ended = child.wait_with_output()?;
        read.transpose()?;
        match ended.status.code() {
            Some(0) if (output.len() as u64) < self.output_bytes => Ok(output),
            Some(1) => Err(Failure::Refused(String::from_utf8_lossy(&ended.stderr).trim().to_owned())),
            _ => Err(Failure::Stopped(ended.status)),
        }
    }

    fn serve(&self) -> Result<(), Box<dyn Error + Send + Sync>> {
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        lower(Resource::Core, 0)?;
        lower(Resource::Cpu, self.cpu_seconds)?;
        let bounded = lower(Resource::Data, self.memory_bytes);
        // macOS may refuse this limit, and does not enforce it.
        if cfg!(target_os = "linux") {
            bounded?;
        }
        let mut input = Vec::new();
        io::stdin().read_to_end(&mut input)?;
        let mut output = io::stdout().lock();
        output.write_all(&(self.work)(&input)?)?;
        Ok(output.flush()?)
    }
}

fn lower(resource: Resource, most: u64) -> io::Result<()> {
    let limit = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

/// On Linux, the very file that is running, even if an upgrade has replaced it since.
fn this_program() -> io::Result<PathBuf> {
    Some(PathBuf::from("/proc/self/exe")).filter(|link| link.is_symlink()).map_or_else(std::env::current_exe, Ok)
}
