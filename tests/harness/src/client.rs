//! Requests to a port that the binary listens on.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

pub struct Answer {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("not JSON: {}", String::from_utf8_lossy(&self.body)))
    }
}

/// One request to a loopback port. `line` is the method and the path.
pub fn http(port: u16, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Answer {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head =
        format!("{line} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {}\r\n{headers}\r\n", body.as_ref().len());
    raw(port, &[head.as_bytes(), body.as_ref()].concat())
}

pub fn raw(port: u16, request: &[u8]) -> Answer {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(600))).unwrap();
    let mut response = Vec::new();
    // A server that refuses early resets the connection after its answer.
    _ = stream.write_all(request);
    _ = stream.read_to_end(&mut response);
    let end = response.windows(4).position(|window| window == b"\r\n\r\n").expect("a response");
    let head = String::from_utf8_lossy(&response[..end]).into_owned();
    Answer { status: head[9..12].parse().unwrap(), head, body: response[end + 4..].to_vec() }
}
