//! Python in wasmtime: derived components, mounts, limits and bytecode.
