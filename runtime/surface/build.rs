//! Rebuilds the crate when a file is added to the default cores that it embeds.

fn main() {
    println!("cargo::rerun-if-changed=../../builtin/agents");
}
