//! How the program is linked, and the machine code that it embeds.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // Unpacked, the relocations are 4 MiB that every start reads.
    if glibc_version() >= Some((2, 36)) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    embed_machine_code()
}

/// That of this machine, if the program is built for it.
fn glibc_version() -> Option<(u32, u32)> {
    (env::var_os("HOST") == env::var_os("TARGET")).then_some(())?;
    let printed = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = printed.trim().strip_prefix("glibc ")?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// Embeds the file that `DEMIURGE_MACHINE_CODE` names, or nothing. `.ci/wheel` shows how it is made.
fn embed_machine_code() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=DEMIURGE_MACHINE_CODE");
    let embedded = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("machine-code");
    let Some(path) = env::var_os("DEMIURGE_MACHINE_CODE") else { return fs::write(embedded, []) };
    println!("cargo::rerun-if-changed={}", path.display());
    fs::copy(path, embedded).map(drop)
}
