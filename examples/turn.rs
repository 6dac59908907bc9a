//! Runs one turn from Rust: `cargo run --example turn -- HOME TEXT`. The home is created if it does not exist.

use std::sync::Arc;

use demiurge_agent::{Home, Runtime, TurnRequest, Unattended};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, home, text] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("give HOME and TEXT".into()) };
    let runtime = Runtime::builder(Home::at(home)).create_home().provider("fake").open()?;

    // Implement `FrontEnd` in place of `Unattended` to stream the reply, or to be asked for approvals.
    let report = runtime.turn(TurnRequest::new(runtime.core(None)?, text), Arc::new(Unattended)).await;
    runtime.shutdown().await;

    report.deliveries.iter().for_each(|delivery| println!("{}", delivery.text));
    report.error.map_or(Ok(()), |error| Err(error.into()))
}
