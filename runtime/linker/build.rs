//! Assembles the modules that the linker adds of its own, so that the binary needs no assembler.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for (source, module) in [("src/glue.wat", "glue.wasm"), ("src/native/shim.wat", "shim.wasm")] {
        println!("cargo::rerun-if-changed={source}");
        fs::write(out.join(module), wat::parse_file(source)?)?;
    }
    Ok(())
}
