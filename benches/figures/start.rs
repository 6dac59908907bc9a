//! What one `demiurge run` costs, from start to exit.

use demiurge_harness::Home;

use crate::measure::{figure, median_of, memory_mib, millis};

pub fn run() {
    let home = Home::new();
    let arguments = ["run", "--provider", "fake", "--workspace", home.workspace.to_str().unwrap(), "hello"];
    millis(
        "demiurge run --provider fake",
        median_of(30, || assert!(home.command(&arguments).output().unwrap().status.success())),
    );

    let mut child = home.command(&arguments).stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut peak = 0.0_f64;
    while child.try_wait().unwrap().is_none() {
        peak = peak.max(memory_mib(child.id(), "VmHWM"));
    }
    figure("its peak memory", peak, "MiB");
}
