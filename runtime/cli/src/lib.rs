//! Arguments, rendering and chat.
#![forbid(unsafe_code)]

pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
