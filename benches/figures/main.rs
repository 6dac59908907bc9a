//! Measures the figures in `docs/performance.md`: `cargo bench`, or `cargo bench -- AREA…` for some of them.

mod api;
mod audit;
mod calls;
mod gateway;
mod hooks;
mod libraries;
mod load;
mod mcp;
mod measure;
mod packages;
mod policy;
mod prefix;
mod recall;
mod rules;
mod search;
mod soak;
mod start;
mod store;
mod telemetry;
mod tools;
mod watch;

const AREAS: &[(&str, fn())] = &[
    ("audit", audit::run),
    ("api", api::run),
    ("calls", calls::run),
    ("packages", packages::run),
    ("prefix", prefix::run),
    ("recall", recall::run),
    ("gateway", gateway::run),
    ("hooks", hooks::run),
    ("libraries", libraries::run),
    ("load", load::run),
    ("mcp", mcp::run),
    ("policy", policy::run),
    ("rules", rules::run),
    ("search", search::run),
    ("soak", soak::run),
    ("start", start::run),
    ("store", store::run),
    ("telemetry", telemetry::run),
    ("tools", tools::run),
    ("watch", watch::run),
];

fn main() {
    let asked: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) = asked.iter().find(|name| !AREAS.iter().any(|(area, _)| area == name)) {
        let names: Vec<&str> = AREAS.iter().map(|(area, _)| *area).collect();
        eprintln!("no area `{unknown}`; there are {}", names.join(", "));
        std::process::exit(2);
    }
    for (area, run) in AREAS.iter().filter(|(area, _)| asked.is_empty() || asked.iter().any(|name| name == area)) {
        println!("{area}");
        run();
    }
}
