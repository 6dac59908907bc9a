//! What one call into the sandbox costs, with a real turn around it where the figure needs one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use demiurge_ctx::{Call, Role, Runner, Status, TurnInfo};
use demiurge_egress::{Egress, Secrets};
use demiurge_grants::{Lane, Phase};
use demiurge_harness::{Home, Server, json};
use demiurge_surface::{Component, Core};

use crate::measure::{figure, median, millis};

const RUNS: usize = 500;
pub const TRIVIAL: &str = "def process(ctx):\n    ctx.input.add_context('Be brief.')\n";

pub struct Bench {
    runner: Runner,
    core: Arc<Core>,
    turn: Arc<TurnInfo>,
}

pub fn run() {
    let (home, server) = (Home::new(), Server::pong());
    let fetch = format!("network.fetch:{}", server.address);
    home.slot("input", "trivial", TRIVIAL);
    home.slot_with("input", "granted", TRIVIAL, json!({"capabilities": ["fs.write", fetch]}));
    home.tool("tool", "def execute(ctx, args):\n    return 'done'\n", json!({}));
    let functions: String = (0..100).map(|n| format!("def f{n}(text):\n    words = text.split()\n    kept = [w for w in words if len(w) > {n}]\n    return ' '.join(kept)\n\n")).collect();
    home.write("agent/lib/words.py", &functions);
    home.slot(
        "input",
        "library",
        "from .words import f1\ndef process(ctx):\n    ctx.input.add_context(f1('Be brief.'))\n",
    );
    home.slot("input", "spinning", "def process(ctx):\n    while True: pass\n");

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let bench = Arc::new(Bench::new(&home));
        tokio::spawn(fresh_instances(bench.clone())).await.unwrap();
        beside_spinning_slots(&bench).await;
    });
    within_a_turn(&home, &server, &fetch);
}

/// The kinds take turns, so that a noisy moment falls on them all alike.
async fn fresh_instances(bench: Arc<Bench>) {
    let names = ["trivial", "granted", "tool", "library"];
    let mut times = vec![Vec::new(); names.len() + 1];
    for _ in 0..RUNS {
        let started = Instant::now();
        bench.runner.ping(bench.component("trivial"), Role::Slot(Phase::Input, Lane::Serial)).await.unwrap();
        times[0].push(started.elapsed());
        for (name, times) in names.iter().zip(&mut times[1..]) {
            times.push(bench.call(name).await);
        }
    }
    let labels = [
        "a no-op call into a fresh instance",
        "a trivial slot",
        "the same with file and network grants",
        "a trivial tool",
        "a slot with a 500-line library",
    ];
    labels.iter().zip(times).for_each(|(label, times)| millis(label, median(times)));
}

async fn beside_spinning_slots(bench: &Arc<Bench>) {
    let mut spinning = tokio::task::JoinSet::new();
    for _ in 0..50 {
        let bench = bench.clone();
        spinning.spawn(async move { bench.call("spinning").await });
    }
    let (started, mut longest) = (Instant::now(), Duration::ZERO);
    while started.elapsed() < Duration::from_secs(3) {
        let (bench, asked) = (bench.clone(), Instant::now());
        tokio::spawn(
            async move { (bench.call("trivial").await, bench.call("trivial").await, bench.call("trivial").await) },
        )
        .await
        .unwrap();
        longest = longest.max(asked.elapsed());
    }
    millis("the slowest turn of three slots beside 50 that spin", longest);
    spinning.shutdown().await;
}

/// Timed by the slot itself, through the binary.
fn within_a_turn(home: &Home, server: &Server, fetch: &str) {
    home.edit("agent/pipelines.yaml", |pipelines| pipelines["input"]["serial"] = json!(["base_input"]));
    let micros = |setup: &str, statement: &str, grants: &[&str]| {
        let body = format!(
            "import statistics, time, urllib.request\n{setup}\ntimes = []\nfor _ in range({RUNS}):\n    started = time.perf_counter()\n    {statement}\n    times.append(time.perf_counter() - started)\nreturn statistics.median(times) * 1e6"
        );
        home.probe(&body, grants).value().as_f64().unwrap()
    };
    figure("ctx.output.response_text", micros("", "ctx.output.response_text", &[]), "µs");
    let state = ["state.session.read", "state.session.write"];
    figure(
        "ctx.state.session.get",
        micros("ctx.state.session.set('k', 1)", "ctx.state.session.get('k')", &state),
        "µs",
    );
    let request = micros("", &format!("urllib.request.urlopen('{}').read()", server.url), &[fetch]);
    figure("a loopback request by urllib, the server's own time included", request, "µs");
}

impl Bench {
    pub fn new(scratch: &Home) -> Bench {
        let home = demiurge_surface::Home::at(&scratch.path);
        let runner = Runner::new(
            &home,
            &home.config().unwrap(),
            Egress::default(),
            Secrets::new(home.root(), home.env().unwrap()),
        );
        let turn = TurnInfo {
            workspace: scratch.workspace.clone(),
            mount_workspace: true,
            session_dir: home.session_dir("s"),
            ..TurnInfo::default()
        };
        Bench { runner, core: Arc::new(home.load_core("assistant").unwrap()), turn: Arc::new(turn) }
    }

    fn component(&self, id: &str) -> &Component {
        self.core.slots.iter().chain(&self.core.tools).find(|one| one.id == id).unwrap()
    }

    pub async fn build(&self) {
        let faults = self.runner.build(&self.core).await.unwrap().faults;
        assert!(faults.is_empty(), "{faults:?}");
    }

    pub async fn call(&self, id: &str) -> Duration {
        let component = self.component(id);
        let role = component.phase().map_or(Role::Tool, |phase| Role::Slot(phase, Lane::Serial));
        let call = Call {
            core: &self.core,
            component,
            role,
            turn: &self.turn,
            text: "hello",
            response: "",
            arguments: None,
            nesting: 0,
        };
        let outcome = self.runner.call(call, demiurge_ctx::Script::new(component, Default::default(), true)).await;
        assert_eq!(outcome.status, Status::Ok, "{:?}", outcome.error);
        outcome.elapsed
    }
}
