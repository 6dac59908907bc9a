//! A client of a command that speaks JSON-RPC on its standard streams, a message to a line.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

/// The process is killed when this is dropped. What it writes to standard error is passed on.
pub struct Peer {
    child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<String>,
    last_id: u64,
    /// The messages that came while another was awaited.
    pub seen: Vec<Value>,
}

impl Peer {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { stdin: child.stdin.take(), child, lines, last_id: 0, seen: Vec::new() }
    }

    /// Writes any line, valid or not.
    pub fn send_line(&mut self, line: &str) {
        self.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_line(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    /// Sends a request, and gives its id.
    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send_line(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}).to_string());
        self.last_id
    }

    /// The result of the request `id`, or else its whole answer, which has an `error`.
    #[track_caller]
    pub fn outcome(&mut self, id: u64) -> Value {
        let answer = self.wait_for(|message| message["id"] == id && message.get("method").is_none());
        answer.get("result").cloned().unwrap_or(answer)
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.outcome(id)
    }

    /// Waits until the process asks `method`, answers with `result`, and gives what it asked.
    #[track_caller]
    pub fn answer(&mut self, method: &str, result: Value) -> Value {
        let asked = self.wait_for(|message| message["method"] == method);
        self.send_line(&json!({"jsonrpc": "2.0", "id": asked["id"], "result": result}).to_string());
        asked["params"].clone()
    }

    /// Takes the first message that is `wanted`. Any line that is not JSON fails the test.
    #[track_caller]
    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(at) = self.seen.iter().position(&wanted) {
            return self.seen.remove(at);
        }
        loop {
            let line = self.lines.recv_timeout(crate::PATIENCE);
            let line = line.unwrap_or_else(|error| panic!("no such message ({error}) after {:#?}", self.seen));
            let message: Value = line.parse().unwrap_or_else(|_| panic!("this line is not JSON: {line}"));
            if wanted(&message) {
                return message;
            }
            self.seen.push(message);
        }
    }

    /// Closes standard input, and gives the exit code.
    #[track_caller]
    pub fn finish(mut self) -> i32 {
        self.stdin = None;
        crate::wait_for("the process to end", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code().unwrap_or(-1)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
