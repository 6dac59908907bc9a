//! Why a gateway or a run of a schedule could not start.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a gateway for the core `{0}` is already running in this home; stop it first")]
    AlreadyRunning(String),
    #[error("the core `{0}` has nothing to run; enable a channel in its agent.yaml, or add a schedule")]
    NothingToRun(String),
    /// What a channel's settings lack.
    #[error("{0}")]
    Channel(String),
    #[error("cannot serve the health route on {address}: {source}")]
    Health { address: std::net::SocketAddr, source: std::io::Error },
    #[error("a run of the schedule `{0}` is in progress, and runs never overlap; try again when it has ended")]
    Overlap(String),
    #[error(transparent)]
    Agent(#[from] demiurge_agent::Error),
    #[error(transparent)]
    Store(#[from] demiurge_store::Error),
}
