//! Drives the `demiurge` binary from outside: a scratch [`Home`], a scripted [`Model`] and recording [`Server`]s.
//!
//! Everything here blocks, and panics with what the binary printed when it goes wrong.
#![forbid(unsafe_code)]

mod client;
mod embedder;
mod home;
mod keys;
mod model;
mod page;
mod peer;
mod process;
mod server;
mod terminal;
mod turn;
mod usage;

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use crate::client::{Answer, http, raw};
pub use crate::embedder::embeddings;
pub use crate::home::Home;
pub use crate::keys::SigningKey;
pub use crate::model::{Model, Step};
pub use crate::page::follow_page;
pub use crate::peer::Peer;
pub use crate::process::{Output, Running};
pub use crate::server::{Reply, Request, Server};
pub use crate::terminal::Terminal;
pub use crate::turn::{Delivery, Probe, SlotReport, Turn};
pub use crate::usage::{cpu_time, memory_mib};

/// A value to plant where it must not be found again.
pub const CANARY: &str = "canary-0d41c7be93a25f68";

/// The built-in commands that came after cores could have their own, and so yield to a core's of the same name.
pub const REPLACEABLE_COMMANDS: [&str; 8] = ["clear", "context", "diff", "model", "retry", "trust", "undo", "usage"];

/// Long enough for a very busy machine to compile the guest.
const PATIENCE: Duration = Duration::from_secs(600);

/// The binary that Cargo built beside the running test or benchmark.
pub fn binary() -> PathBuf {
    if let Some(path) = std::env::var_os("CARGO_BIN_EXE_demiurge") {
        return path.into();
    }
    let test = std::env::current_exe().unwrap();
    let found = test.ancestors().skip(1).map(|folder| folder.join("demiurge")).find(|path| path.is_file());
    found.expect("the demiurge binary is not built")
}

/// `<target>/tmp/cache`, where all tests share the compiled guest.
pub fn cache_dir() -> PathBuf {
    binary().ancestors().nth(2).expect("the binary lies in <target>/<profile>").join("tmp/cache")
}

/// A path in the repository, such as `fixtures/cores`.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// Text without its common indentation and leading blank lines.
pub fn dedent(text: &str) -> String {
    textwrap::dedent(text).trim_start_matches('\n').to_owned()
}

/// Waits until `condition` holds, and panics with `what` after two minutes.
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A port that nothing listens on, and that the kernel offers to no other test for a minute.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // The side that closes first stays in TIME_WAIT, which only a server that names the port can bind over.
    let _client = TcpStream::connect(address).unwrap();
    drop(listener.accept().unwrap());
    address.port()
}

pub fn listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// Every file under `folder` by its relative path, to show that nothing changed or leaked.
pub fn tree(folder: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
    let files = walkdir::WalkDir::new(&folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let named = files.map(|file| {
        let name = file.path().strip_prefix(&folder).unwrap().display().to_string();
        (name, std::fs::read(file.path()).unwrap())
    });
    named.collect()
}

/// Says that the rest of the running test is skipped. `eprintln!` would not do: a passing test's output is hidden.
pub fn skip(reason: &str) {
    let line = format!("skipped {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}
