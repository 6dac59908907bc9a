static MACHINE_CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/machine-code"));

fn main() -> std::process::ExitCode {
    demiurge_cli::use_shipped_code(MACHINE_CODE);
    demiurge_cli::main()
}
