//! What a command that serves until it is stopped needs of the system.

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// Raises the soft limit on open files, and gives it. Commands inherit it, and some are slow under a huge one.
#[cfg(unix)]
pub fn raise_descriptor_limit() -> usize {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    // macOS may refuse more than 10,240, whatever its hard limit says.
    for wanted in [10_240, 65_536] {
        let Rlimit { current, maximum } = getrlimit(Nofile);
        let wanted = maximum.map_or(wanted, |maximum| maximum.min(wanted));
        if current.is_some_and(|current| current < wanted) {
            _ = setrlimit(Nofile, Rlimit { current: Some(wanted), maximum });
        }
    }
    getrlimit(Nofile).current.and_then(|current| current.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(not(unix))]
pub fn raise_descriptor_limit() -> usize {
    usize::MAX
}

#[cfg(unix)]
pub fn stop_signals() -> std::io::Result<mpsc::UnboundedReceiver<()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (sender, receiver) = mpsc::unbounded_channel();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, sender) = (signal(kind)?, sender.clone());
        tokio::spawn(async move { while signals.recv().await.is_some() && sender.send(()).is_ok() {} });
    }
    Ok(receiver)
}

#[cfg(not(unix))]
pub fn stop_signals() -> std::io::Result<mpsc::UnboundedReceiver<()>> {
    let (sender, receiver) = mpsc::unbounded_channel();
    tokio::spawn(async move { while tokio::signal::ctrl_c().await.is_ok() && sender.send(()).is_ok() {} });
    Ok(receiver)
}

/// Fires at the first SIGTERM or Ctrl-C.
pub fn stop_token() -> std::io::Result<CancellationToken> {
    let (mut signals, stop) = (stop_signals()?, CancellationToken::new());
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        signals.recv().await;
        drop(guard);
    });
    Ok(stop)
}
