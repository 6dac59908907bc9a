//! What metrics and spans add to a turn with a tool call, in a gateway.

use demiurge_harness::{Home, Server};

use crate::gateway::reading_turns;
use crate::measure::{added, millis};

pub fn run() {
    let (collector, mut traced) = (Server::pong(), Home::new());
    traced.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let [plain, watched] = reading_turns([(Home::new(), &[]), (traced, &["--health", "127.0.0.1:0"])]);
    assert!(collector.count() > 0, "no spans were sent");
    millis("a turn that reads a file, CPU", plain);
    millis("the same with metrics and spans, CPU", watched);
    added("what they add", plain, watched);
}
