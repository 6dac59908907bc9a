//! What installed libraries cost: to add, and in each call. They come from the package index.

use std::sync::Arc;

use demiurge_harness::{Home, json};

use crate::calls::{Bench, TRIVIAL};
use crate::measure::{figure, median, millis, timed};

const RUNS: usize = 300;
const MODEL: &str = "\
from pydantic import BaseModel
class Issue(BaseModel):
    number: int
    title: str
Issue.model_validate({'number': '7', 'title': 'x'})";
/// Each slot with what it does before it acts as the trivial one.
const SLOTS: [(&str, &str, &str); 5] = [
    ("trivial", "a trivial slot, with libraries installed", ""),
    ("requests", "one that imports requests", "import requests"),
    ("sqlalchemy", "one that imports sqlalchemy and its ORM", "import sqlalchemy\nfrom sqlalchemy import orm"),
    ("pydantic", "one that imports pydantic", "from pydantic import BaseModel"),
    ("model", "one that defines a pydantic model and validates with it", MODEL),
];

pub fn run() {
    // A cache of its own, so that nothing has been made for these libraries yet.
    let (mut home, bare) = (Home::new(), Home::new());
    let cache = home.root.join("cache");
    home.env("DEMIURGE_CACHE_DIR", &cache).run("Compile the interpreter.");
    for name in ["PIP_INDEX_URL", "HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"] {
        if let Some(value) = std::env::var_os(name) {
            home.env(name, value);
        }
    }
    let tried = home.cli(&["deps", "add", "requests"]);
    if tried.code != 0 {
        return println!("  skipped, since the package index cannot be used: {}", tried.printed().trim());
    }
    home.ok(&["deps", "remove", "requests"]);
    figure("deps add pydantic", timed(|| home.ok(&["deps", "add", "pydantic"])).as_secs_f64(), "s");
    home.ok(&["deps", "add", "requests", "sqlalchemy"]);
    for (id, _, start) in SLOTS {
        home.slot("input", id, &format!("{start}\n{TRIVIAL}"));
    }
    bare.slot("input", "trivial", TRIVIAL);

    let benches = Arc::new([&bare, &home].map(Bench::new));
    tokio::runtime::Runtime::new().unwrap().block_on(async { tokio::spawn(calls(benches)).await.unwrap() });
    shared_by_packages(&home);
}

/// The kinds take turns, so that a noisy moment falls on them all alike.
async fn calls(benches: Arc<[Bench; 2]>) {
    let [bare, bench] = &*benches;
    bench.build().await;
    let mut times = vec![Vec::new(); SLOTS.len() + 1];
    for _ in 0..RUNS {
        times[0].push(bare.call("trivial").await);
        for ((id, ..), times) in SLOTS.iter().zip(&mut times[1..]) {
            times.push(bench.call(id).await);
        }
    }
    let labels = ["a trivial slot, with no libraries"].into_iter().chain(SLOTS.map(|(_, label, _)| label));
    labels.zip(times).for_each(|(label, times)| millis(label, median(times)));
}

fn shared_by_packages(home: &Home) {
    let repository = home.root.join("repository");
    home.write(repository.join("repository.yaml"), "schema_version: 1\nid: local\n");
    let ids: Vec<String> = (0..10).map(|n| format!("p{n}")).collect();
    for id in &ids {
        let slot = json!({"id": id, "kind": "output", "source": id, "pipeline": {"group": "serial", "append": true}});
        let recipe = json!({"schema_version": 1, "id": id, "dependencies": ["requests"], "components": [slot]});
        home.write(repository.join(format!("packages/{id}.yaml")), &recipe.to_string());
        home.write(repository.join(format!("output/{id}/module.py")), "import requests\ndef process(ctx): pass\n");
        home.write(repository.join(format!("output/{id}/slot.yaml")), "capabilities: []\n");
    }
    home.ok(&["package", "repo", "add", repository.to_str().unwrap()]);
    let before = snapshots(home);
    let installs: Vec<_> = ids.iter().map(|id| timed(|| home.ok(&["package", "install", id, "--yes"]))).collect();
    assert!(home.run("Hello").ok);
    figure("installing a package that lists requests", installs[0].as_secs_f64(), "s");
    figure("installing each of nine more", median(installs[1..].iter().copied()).as_secs_f64(), "s");
    figure("the snapshots that those ten have between them", (snapshots(home) - before) as f64, "");
}

fn snapshots(home: &Home) -> usize {
    let entries = home.root.join("cache").read_dir().unwrap().flatten();
    entries.filter(|entry| entry.path().extension().is_some_and(|kind| kind == "snapshot")).count()
}
