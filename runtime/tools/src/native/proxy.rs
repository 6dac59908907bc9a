//! A program's way to the hosts of `confinement.network`: the variables that name the proxy, and the task that serves it.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use demiurge_egress::{Egress, ProxyUser};
use demiurge_grants::{Grants, HostPattern};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Traffic;
use super::namespaces::{Handover, Network};

/// In the program's own network. The port lies above those that the kernel hands out, and no common server uses it.
pub(super) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61080);

/// Programs differ in which case they read: curl takes `http_proxy` only in lower case.
const VARIABLES: [&str; 6] = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// `NO_PROXY` stays unset, since a listed host may be on the host's loopback. The proxy finds the program's own servers.
pub(super) fn announce(command: &mut Command) {
    command.envs(VARIABLES.map(|name| (name, format!("http://{ADDRESS}")))).env("NODE_USE_ENV_PROXY", "1");
}

pub(super) fn serve(
    handover: Handover,
    egress: Egress,
    hosts: Grants,
    traffic: Arc<Traffic>,
) -> io::Result<AbortOnDropHandle<()>> {
    let (listener, network) = handover.receive()?;
    let program = Program { network: Arc::new(Mutex::new(network)), traffic };
    Ok(AbortOnDropHandle::new(tokio::spawn(egress.serve_proxy(TcpListener::from_std(listener)?, hosts, program))))
}

struct Program {
    /// Each socket in it takes a process to make, so a program gets them one at a time.
    network: Arc<Mutex<Network>>,
    traffic: Arc<Traffic>,
}

impl ProxyUser for Program {
    async fn own_server(&self, address: SocketAddr) -> Option<TcpStream> {
        if address.port() == ADDRESS.port() {
            return None;
        }
        let network = self.network.clone().lock_owned().await;
        let socket = tokio::task::spawn_blocking(move || network.socket(address)).await.ok()?.ok()?;
        let stream = TcpSocket::from_std_stream(socket.into()).connect(address).await.ok()?;
        // Where nothing listens, a socket that is given that very port connects to itself.
        (stream.local_addr().ok()? != stream.peer_addr().ok()?).then_some(stream)
    }

    fn asked_for(&self, target: &HostPattern, denial: Option<&str>) {
        self.traffic.note(&target.to_string(), denial);
    }

    fn sent(&self, target: &HostPattern, bytes: usize) {
        self.traffic.count(target.to_string(), bytes);
    }
}
