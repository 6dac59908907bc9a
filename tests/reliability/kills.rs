//! Kills the gateway at random points under load, with commands running and being killed beside it, and checks that
//! nothing that was acknowledged is lost. `DEMIURGE_KILLS` sets how many times, and `DEMIURGE_SEED` the choices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep};
use std::time::Duration;

use demiurge_harness::{Request, Running, Server, Step, wait_for};
use demiurge_store::{Order, Scope, SessionFilter, Store};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::rig::Rig;

const CLIENTS: u64 = 6;
const SCHEDULES: usize = 8;

/// Once the model has seen a mark, its write has been acknowledged. Each run makes a new one, so that running a
/// turn again cannot hide a loss.
const MARKING_SLOT: &str = r#"
    import os
    def process(ctx):
        mark = "mark-" + os.urandom(8).hex()
        ctx.state.core.set(mark, True)
        ctx.input.add_context(mark)
"#;

/// All that the outside has been told.
#[derive(Default)]
struct Ledger {
    accepted: BTreeSet<String>,
    /// The ids of the deliveries that answered each message.
    answers: BTreeMap<String, BTreeSet<String>>,
    deliveries: usize,
    /// The texts of replies, each of which must be in a stored history.
    replies: BTreeSet<String>,
    state_keys: BTreeSet<String>,
    /// The prompts of the reminders that the model was told are set, and of those that it was then given.
    reminders_set: BTreeSet<String>,
    reminders_run: BTreeSet<String>,
    /// What `audit verify` printed. The chain must go on holding each.
    heads: Vec<String>,
    manual_runs: usize,
    faults: Vec<String>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn pause(rng: &mut StdRng, most_millis: u64) {
    sleep(Duration::from_micros(rng.random_range(0..most_millis * 1000)));
}

#[test]
fn kills_under_load_lose_nothing_that_was_acknowledged() {
    let (kills, seed) = (setting("DEMIURGE_KILLS", 12), setting("DEMIURGE_SEED", 1));
    let (rig, ledger) = (Rig::new(), Arc::new(Mutex::new(Ledger::default())));
    let noted = ledger.clone();
    let model = Server::model(move |request| answer(request, &mut noted.lock().unwrap()));
    rig.home.config(|config| config["providers"]["custom"]["mock"]["base_url"] = format!("{}/v1", model.url).into());
    rig.home.slot_with(
        "input",
        "mark",
        MARKING_SLOT,
        json!({"capabilities": ["state.core.write"], "failure_policy": "hard"}),
    );
    rig.home
        .edit("agent.yaml", |core| core["approval"]["rules"] = json!([{"tool": "schedule_manage", "policy": "auto"}]));
    for number in 0..=SCHEDULES {
        let cron = if number < SCHEDULES { "* * * * *" } else { "0 0 29 2 *" };
        let schedule = json!({
            "schedule": cron, "prompt": format!("tick {number}"), "modules": {"input": ["mark", "base_input"]},
            "delivery": {"mode": "webhook", "target": "sink"},
        });
        rig.home.write(format!("agent/schedules/s{number}.yaml"), &schedule.to_string());
    }
    let collect = || {
        model.take_requests();
        let mut ledger = ledger.lock().unwrap();
        for reply in rig.take_replies() {
            let text = |field: &str| reply[field].as_str().unwrap_or_default().to_owned();
            ledger.deliveries += 1;
            ledger.answers.entry(text("reply_to")).or_default().insert(text("id"));
            ledger.replies.insert(text("text"));
        }
        ledger.deliveries
    };

    let over = AtomicBool::new(false);
    scope(|scope| {
        let _stop = Stop(&over);
        let (rig, ledger, over) = (&rig, &*ledger, &over);
        for number in 0..CLIENTS {
            scope.spawn(move || converse(rig, ledger, over, number, StdRng::seed_from_u64(seed << 8 | number)));
        }
        scope.spawn(move || operate(rig, ledger, over, StdRng::seed_from_u64(!seed)));
        let mut rng = StdRng::seed_from_u64(seed);
        for _ in 0..kills {
            let mut gateway = Running::start(&mut rig.command(&["gateway"]));
            if rng.random_ratio(1, 5) {
                pause(&mut rng, 150);
            } else {
                let goal = collect() + rng.random_range(1..12);
                gateway.wait_until("replies", |_| collect() >= goal);
                pause(&mut rng, 20);
            }
            let output = gateway.kill();
            assert!(output.code == -1 && !output.stderr.contains("panicked"), "{output}");
        }
    });

    let mut gateway = rig.start();
    gateway.wait_until("every accepted message to be answered, and every reminder to run", |_| {
        collect();
        let ledger = ledger.lock().unwrap();
        ledger.accepted.iter().all(|text| ledger.answers.contains_key(text))
            && ledger.reminders_set.is_subset(&ledger.reminders_run)
    });
    let runs = |number: usize| rig.home.json(&["schedule", "runs", &format!("s{number}"), "--limit", "10000"]);
    wait_for("every schedule run that was begun to succeed", || {
        (0..SCHEDULES).all(|number| owed(&runs(number)).is_empty())
    });
    assert_eq!(gateway.terminate().code, 0);
    collect();
    let runs: Vec<_> = (0..=SCHEDULES).map(runs).collect();
    let ledger = ledger.lock().unwrap();
    check(&Store::open(rig.home.path.join("runtime/store.redb")).unwrap(), &ledger, &runs);
    let twice = ledger.accepted.iter().filter(|text| !text.starts_with("remind") && ledger.answers[*text].len() > 1);
    let twice = twice.count();
    let resent = ledger.deliveries - ledger.answers.values().map(BTreeSet::len).sum::<usize>();
    println!(
        "seed {seed}: {kills} kills lost none of {} messages, {} state writes, {} reminders and {} schedule runs; \
         {twice} messages got two answers, and {resent} deliveries came again under the same id",
        ledger.accepted.len(),
        ledger.state_keys.len(),
        ledger.reminders_set.len(),
        runs.iter().map(|runs| succeeded(runs).count()).sum::<usize>(),
    );
}

/// Ends the load even when the test fails, or its threads would never be joined.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// The model, which refuses nothing but notes a history that a real provider would refuse.
fn answer(request: &Request, ledger: &mut Ledger) -> Step {
    let body = request.json();
    let messages = body["messages"].as_array().unwrap();
    let mut open = 0;
    for message in messages {
        if (message["role"] == "tool") != (open > 0) {
            ledger.faults.push(format!("tool calls and results do not pair up: {}", body["messages"]));
        }
        open = if open > 0 { open - 1 } else { message["tool_calls"].as_array().map_or(0, Vec::len) };
    }
    let text = request.text();
    let mark = &text[text.find("mark-").unwrap()..][.."mark-".len() + 16];
    ledger.state_keys.insert(mark.into());
    let (id, last) = (&mark["mark-".len()..], messages.last().unwrap());
    let said = last["content"].to_string();
    if last["role"] == "tool" {
        let call = &messages[messages.len() - 2]["tool_calls"][0]["function"];
        let arguments: Value = serde_json::from_str(call["arguments"].as_str().unwrap()).unwrap();
        ledger.reminders_set.extend(arguments["prompt"].as_str().map(String::from));
    } else if let Some(start) = said.find("due-") {
        ledger.reminders_run.insert(said[start..][.."due-".len() + 16].into());
    } else if said.contains("remind") {
        let reminder =
            json!({"action": "create", "schedule_id": format!("r{id}"), "in": "1s", "prompt": format!("due-{id}")});
        return Step::call("schedule_manage", reminder);
    } else if said.contains("tool") {
        return Step::call("todo", json!({"action": "list"}));
    }
    Step::text(format!("reply {id}"))
}

/// A person who sends a message until it is accepted, and keeps at most two unanswered.
fn converse(rig: &Rig, ledger: &Mutex<Ledger>, over: &AtomicBool, client: u64, mut rng: StdRng) {
    let mut sent: Vec<String> = Vec::new();
    let mut text = None;
    while !over.load(Relaxed) {
        pause(&mut rng, 20);
        if sent.iter().nth_back(1).is_some_and(|earlier| !ledger.lock().unwrap().answers.contains_key(earlier)) {
            continue;
        }
        let kind = match rng.random_range(0..12) {
            0 => "remind",
            1..5 => "tool",
            _ => "plain",
        };
        let message = text.take().unwrap_or_else(|| format!("{kind} {client}-{}", sent.len()));
        match rig.post(&format!("person-{client}-{}", sent.len() / 25), &message) {
            Ok(202) => {
                ledger.lock().unwrap().accepted.insert(message.clone());
                sent.push(message);
            }
            Ok(status) => return ledger.lock().unwrap().faults.push(format!("a message was refused with {status}")),
            Err(_) => text = Some(message),
        }
    }
}

/// An operator who runs one command after another, and kills some. The others must succeed.
fn operate(rig: &Rig, ledger: &Mutex<Ledger>, over: &AtomicBool, mut rng: StdRng) {
    let manual = format!("s{SCHEDULES}");
    for number in (0..).take_while(|_| !over.load(Relaxed)) {
        let key = format!("set-{number}");
        let choice = rng.random_range(0..10);
        let command = Running::start(&mut match choice {
            0 => rig.command(&["schedule", "run", &manual]),
            1 => rig.command(&["run", "a tool, please", "--session", &format!("local-{}", number / 200)]),
            2 => rig.home.command(&["backup", "backup.tar.zst", "--force"]),
            3 => rig.home.command(&["sessions", "list"]),
            4 => rig.home.command(&["prune"]),
            5 => rig.home.command(&["audit", "verify", "--json"]),
            _ => rig.home.command(&["state", "set", &key, "true"]),
        });
        let doomed = rng.random_ratio(1, 4);
        pause(&mut rng, 60);
        let output = if doomed { command.kill() } else { command.finish() };
        let mut ledger = ledger.lock().unwrap();
        match (output.code, choice) {
            (0, 0) => ledger.manual_runs += 1,
            (0, 1) => _ = ledger.replies.insert(output.stdout.trim().into()),
            (0, 5) => ledger.heads.push(output.json()["head"].as_str().unwrap().into()),
            (0, 6..) => _ = ledger.state_keys.insert(key),
            (0, _) => {}
            (-1, _) if doomed => {}
            _ => ledger.faults.push(format!("command {choice} failed: {output}")),
        }
    }
}

fn succeeded(runs: &Value) -> impl Iterator<Item = &Value> {
    runs.as_array().unwrap().iter().filter(|run| run["status"] == "succeeded")
}

/// The due times that were taken and have no run that succeeded.
fn owed(runs: &Value) -> Vec<&Value> {
    let taken = runs.as_array().unwrap().iter().map(|run| &run["due"]);
    taken.filter(|due| !succeeded(runs).any(|run| run["due"] == **due)).collect()
}

fn check(store: &Store, ledger: &Ledger, runs: &[Value]) {
    assert!(ledger.faults.is_empty(), "{:#?}", ledger.faults);
    store.verify().unwrap();
    store.read(|view| view.verify_audit(None)).unwrap();
    for head in ledger.heads.iter().step_by(ledger.heads.len() / 20 + 1) {
        let verified = store.read(|view| view.verify_audit(Some(head.parse()?))).unwrap();
        assert!(verified.own.given_head.is_some(), "the audit has lost the head {head}");
    }
    let (mut texts, mut replies) = (BTreeSet::new(), BTreeMap::new());
    let state = store.read(|view| {
        for session in view.sessions(SessionFilter::default(), usize::MAX)? {
            view.scan_messages(&session.id, Order::Ascending, |message| {
                replies.insert(session.id.clone(), message.text.clone());
                texts.insert(message.text);
                Ok(true)
            })?;
        }
        view.state_snapshot(&Scope::Core("assistant".into()))
    });
    let state = state.unwrap();
    let lost: Vec<_> = ledger.state_keys.iter().filter(|key| !state.contains_key(*key)).collect();
    assert!(lost.is_empty(), "state writes were lost: {lost:?}");
    let lost: Vec<_> = ledger.accepted.union(&ledger.replies).filter(|text| !texts.contains(*text)).collect();
    assert!(lost.is_empty(), "messages are not in any history: {lost:?}");
    for timed in &runs[..SCHEDULES] {
        let dues: BTreeSet<_> = succeeded(timed).map(|run| run["due"].to_string()).collect();
        assert_eq!(dues.len(), succeeded(timed).count(), "a time fired twice: {timed}");
    }
    for run in runs.iter().flat_map(succeeded) {
        assert!(ledger.replies.contains(&replies[run["session_id"].as_str().unwrap()]), "not delivered: {run}");
    }
    assert!(succeeded(&runs[SCHEDULES]).count() >= ledger.manual_runs);
}
