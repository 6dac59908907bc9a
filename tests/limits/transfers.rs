//! HTTP bodies and artifacts.

use std::fs::File;

use demiurge_harness::{Reply, Server, Turn};

use crate::{MIB, assert_names, capped, probe, start_turn, warm_home};

const JUST_UNDER: usize = 64 * MIB - 1;
const FAR_OVER: usize = 100_000 * MIB;

fn serving(bytes: usize) -> Server {
    Server::new(move |_| Reply::stream((0..bytes).step_by(MIB).map(move |sent| vec![b'x'; MIB.min(bytes - sent)])))
}

#[test]
fn a_response_body() {
    let home = warm_home();
    let fetch = |server: Server, mib| {
        let body = format!("from demiurge.http import fetch\nreturn len((await fetch('{}')).body)", server.url);
        probe(&home, &body, &[&format!("network.fetch:{}", server.address)], mib)
    };
    assert_eq!(fetch(serving(JUST_UNDER), 4 * 64).value(), JUST_UNDER);
    assert_names(&fetch(serving(FAR_OVER), 2 * 64).error("OSError"), "limits.http_body");
}

#[test]
fn responses_on_their_way_count_towards_the_call() {
    let home = warm_home();
    let server = Server::new(|_| {
        Reply::stream((0..60).map(|mib| {
            std::thread::sleep(std::time::Duration::from_secs(if mib == 59 { 3 } else { 0 }));
            vec![b'x'; MIB]
        }))
    });
    let body = format!(
        "
        import asyncio
        from demiurge.http import fetch
        async def size():
            return len((await fetch('{}')).body)
        return [str(one) for one in await asyncio.gather(*(size() for _ in range(16)), return_exceptions=True)]
        ",
        server.url
    );
    let outcomes = probe(&home, &body, &[&format!("network.fetch:{}", server.address)], 2 * 256).value().to_string();
    assert_names(&outcomes, "limits.call_memory");
    assert_names(&outcomes, &(60 * MIB).to_string());
}

#[test]
fn a_request_body() {
    let (home, server) = (warm_home(), Server::pong());
    let send = |bytes: usize, mib| {
        let call = format!("fetch('{}', method='POST', body=b'x' * {bytes})", server.url);
        let body = format!("from demiurge.http import fetch\nreturn (await {call}).status");
        probe(&home, &body, &[&format!("network.fetch:{}", server.address)], mib)
    };
    assert_eq!(send(JUST_UNDER, 4 * 64).value(), 200);
    assert_eq!(server.request(-1).body.len(), JUST_UNDER);
    assert_names(&send(100 * MIB, 320).error("OSError"), "limits.http_body");
    assert_eq!(server.count(), 1);
}

#[test]
fn a_file_that_is_sent_or_attached() {
    let home = warm_home();
    let file = home.workspace.join("data.bin");
    let send = || probe(&home, "ctx.output.send_file('data.bin')", &["fs.read"], 2 * 64);
    let attach = || capped(start_turn(&home, &["--attach", file.to_str().unwrap(), "hello"]), 2 * 64);

    File::create(&file).unwrap().set_len(JUST_UNDER as u64).unwrap();
    assert!(Turn::of(&attach()).ok);
    send().value();

    File::create(&file).unwrap().set_len(FAR_OVER as u64).unwrap();
    assert_names(&attach().printed(), "limits.artifact");
    assert_names(&send().error("RuntimeError"), "limits.artifact");
}
