fn main() -> std::process::ExitCode {
    demiurge_cli::main()
}
