fn main() {
    // The built-in repository is embedded, and Cargo cannot see that by itself.
    println!("cargo::rerun-if-changed=../../builtin/repository");
}
