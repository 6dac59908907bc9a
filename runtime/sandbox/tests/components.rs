//! The derived components and the compiler, with no turn around them.

use std::sync::Arc;

use demiurge_sandbox::wit::types::Role;
use demiurge_sandbox::{Ending, Interface, Interfaces, Job, Program, Sandbox, Start};

const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/cache");

fn sandbox(instances: usize) -> Sandbox {
    Sandbox::new(CACHE.into(), instances, 3, 1 << 30, Default::default())
}

#[cfg(target_os = "linux")]
fn copy_of_the_cache() -> tempfile::TempDir {
    let cache = tempfile::tempdir().unwrap();
    for entry in std::fs::read_dir(CACHE).unwrap().flatten() {
        // Another test may be replacing it.
        _ = std::fs::copy(entry.path(), cache.path().join(entry.file_name()));
    }
    cache
}

async fn run_tool(sandbox: &Sandbox, source: &str) -> Ending {
    run_job(sandbox, Job::default(), source).await
}

async fn run_job(sandbox: &Sandbox, job: Job, source: &str) -> Ending {
    let code = sandbox.compile("/core/tool.py", source.into()).await.unwrap();
    let start = Start { file: "/core/tool.py", code: &code, module: "tool", function: "execute" };
    let program = Arc::new(Program::new(start, Vec::new(), Default::default()));
    sandbox.run(job, program, Role::Tool, "tool".into(), Some("{}".into())).await.unwrap().ending
}

#[tokio::test]
async fn a_component_imports_what_it_is_granted_and_never_sockets() {
    let sandbox = sandbox(8);
    let bare = sandbox.imports(Interfaces::default()).await.unwrap();
    let http: &Interface = Box::leak(Box::new(Interface { name: "http".into(), link: |_| Ok(()), nests: false }));
    let granted = sandbox.imports(Interfaces([http].into())).await.unwrap();
    let of_ctx = |names: &[String]| {
        let names = names.iter().filter_map(|name| name.strip_prefix("demiurge:ctx/")?.strip_suffix("@1.0.0"));
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(of_ctx(&bare), "files modules operations");
    assert_eq!(of_ctx(&granted), "files http modules operations");
    assert!(!granted.iter().any(|name| name.contains("sockets")), "{granted:?}");
}

#[tokio::test]
async fn compiling_runs_nothing_and_reports_a_fault_with_its_line() {
    let sandbox = sandbox(8);
    assert_eq!(sandbox.compile("/core/a.py", b"while True: pass\n".into()).await.unwrap().fault(), None);
    let broken = sandbox.compile("/core/a.py", b"x = 1\ndef process(ctx)\n".into()).await.unwrap();
    assert_eq!(broken.fault().unwrap().line, Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_passes_from_one_call_to_the_next() {
    let sandbox = sandbox(4);
    let source = "import json, random\ndef execute(ctx, args):\n    json.calls = getattr(json, 'calls', 0) + 1\n    return f'{json.calls} {random.random()}'\n";
    let endings = futures::future::join_all((0..40).map(|_| run_tool(&sandbox, source))).await;
    let mut seen = std::collections::HashSet::new();
    for ending in endings {
        let Ending::Done(Some(returned)) = ending else { panic!("{ending:?}") };
        assert!(returned.starts_with(r#"{"content": "1 0."#), "{returned}");
        assert!(seen.insert(returned), "two calls drew the same random number");
    }
}

#[tokio::test]
async fn the_snapshots_objects_are_immortal_and_a_calls_own_are_not() {
    let source = "import json, sys\ndef execute(ctx, args):\n    return str([sys._is_immortal(one) for one in (json.dumps, json.dumps.__code__, execute)])\n";
    let Ending::Done(Some(returned)) = run_tool(&sandbox(4), source).await else { panic!("the call failed") };
    assert!(returned.contains("[True, True, False]"), "{returned}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_quiet_sandbox_lets_go_of_its_snapshot_and_maps_it_again_without_the_cache() {
    let source = "def execute(ctx, args):\n    return 'done'\n";
    run_tool(&sandbox(4), source).await;
    let cache = copy_of_the_cache();
    let (sandbox, folder) =
        (Sandbox::new(cache.path().into(), 4, 3, 1 << 30, Default::default()), cache.path().display().to_string());
    // Instances map the snapshot privately, and nothing else of the cache is writable.
    let is_mapped = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().any(|line| line.contains(&folder) && line.contains(" rw-p "))
    };
    let pause = std::time::Duration::from_millis(20);
    for _ in 0..2 {
        assert!(matches!(run_tool(&sandbox, source).await, Ending::Done(_)));
        let released = async {
            while is_mapped() {
                tokio::time::sleep(pause).await;
            }
        };
        tokio::time::timeout(6000 * pause, released).await.expect("the snapshot stays mapped");
        _ = std::fs::remove_dir_all(cache.path());
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn after_a_burst_the_pool_is_replaced_and_its_guests_can_still_be_stopped() {
    let source = "import time\ndef execute(ctx, args):\n    time.sleep(0.1)\n";
    run_tool(&sandbox(4), source).await;
    let cache = copy_of_the_cache();
    let (sandbox, folder) =
        (Sandbox::new(cache.path().into(), 16, 3, 4 << 30, Default::default()), cache.path().display().to_string());
    // Each pool maps the interpreter's code, and the components that it has run, for itself.
    let code = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        Vec::from_iter(maps.lines().filter(|line| line.contains(&folder) && line.contains(" r-xp ")).map(String::from))
    };
    futures::future::join_all((0..8).map(|_| run_tool(&sandbox, source))).await;
    let used = code();
    assert!(!used.is_empty());
    let replaced = async {
        while code().iter().any(|line| used.contains(line)) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(120), replaced).await.expect("the used pool stays");

    let mut job = Job::default();
    job.limits.time = std::time::Duration::from_millis(100);
    let ending = run_job(&sandbox, job, "def execute(ctx, args):\n    while True: pass\n").await;
    assert!(matches!(&ending, Ending::Timeout(cause) if cause.contains("line 2")), "{ending:?}");
}
