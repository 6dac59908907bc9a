//! Timing, and the printing of a figure.

use std::time::{Duration, Instant};

pub use demiurge_harness::{cpu_time, memory_mib};

pub fn figure(name: &str, value: f64, unit: &str) {
    println!("  {name:<64}{value:>10.2} {unit}");
}

pub fn millis(name: &str, time: Duration) {
    figure(name, time.as_secs_f64() * 1e3, "ms");
}

pub fn added(name: &str, without: Duration, with: Duration) {
    figure(name, (with.div_duration_f64(without) - 1.0) * 100.0, "%");
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    std::hint::black_box(work());
    started.elapsed()
}

pub fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times: Vec<Duration> = times.into_iter().collect();
    times.sort();
    times[times.len() / 2]
}

/// The median of `runs` runs, after one that fills the caches.
pub fn median_of<T>(runs: usize, mut work: impl FnMut() -> T) -> Duration {
    work();
    median((0..runs).map(|_| timed(&mut work)))
}
