//! HTTPS with a private certificate authority, and proxies.

use std::{net::SocketAddr, sync::Arc};

use demiurge_egress::{Access, Denied, Egress, Error, LentSecret, ProxyUser, Request, placeholder};
use demiurge_grants::HostPattern;
use demiurge_surface::{Env, config::Network};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use crate::server::*;

/// Puts TLS in front of `server`, for the name `localhost`. Gives its address and the authority's certificate.
async fn secured(server: &Server, as_proxy: bool) -> (SocketAddr, NamedTempFile) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (key, names) = (KeyPair::generate().unwrap(), ["localhost".into(), "api.invalid".into()]);
    let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
    let config =
        rustls::ServerConfig::builder_with_provider(Egress::default().tls().unwrap().crypto_provider().clone());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        config.with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap()).unwrap();
    let (acceptor, behind) = (TlsAcceptor::from(Arc::new(config)), server.address);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            if as_proxy {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") {
                    head.push(socket.read_u8().await.unwrap());
                }
                assert!(head.starts_with(b"CONNECT api.invalid:443 "));
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            }
            let Ok(mut outer) = acceptor.accept(socket).await else { continue };
            tokio::spawn(async move { copy_bidirectional(&mut outer, &mut TcpStream::connect(behind).await?).await });
        }
    });
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{feff}{}", authority.pem().replace('\n', "\r\n"))).unwrap();
    (address, file)
}

fn secret() -> [LentSecret; 1] {
    [LentSecret { name: "KEY".into(), value: "s3cr3t".into(), hosts: vec![HostPattern::parse("api.invalid").unwrap()] }]
}

#[tokio::test]
async fn a_private_authority_is_trusted_once_the_operator_names_it() {
    let server = Server::pong().await;
    let (address, ca_file) = secured(&server, false).await;
    let request = Request::new("GET", format!("https://localhost:{}", address.port()));
    let error = Egress::default().fetch(request.clone(), Access::Private, &[]).await.unwrap_err();
    assert!(error.to_string().contains("network.ca_file"), "{error}");

    let egress = Egress::new(&Network { ca_file: Some(ca_file.path().into()), ..Network::default() }, &Env::default());
    assert_eq!(egress.fetch(request.clone(), Access::Private, &[]).await.unwrap().body, b"pong");
    assert!(egress.client().unwrap().get(request.url).send().await.is_ok());
    let misnamed = Request::new("GET", format!("https://{address}"));
    assert!(matches!(egress.fetch(misnamed, Access::Private, &[]).await, Err(Error::Failed { .. })));
}

#[test]
fn a_file_without_certificates_is_reported() {
    let file = NamedTempFile::new().unwrap();
    let egress = Egress::new(&Network { ca_file: Some(file.path().into()), ..Network::default() }, &Env::default());
    assert!(egress.client().unwrap_err().to_string().ends_with("it holds no PEM certificate"));
}

#[tokio::test]
async fn https_goes_through_the_proxy_with_its_secret() {
    let server = Server::pong().await;
    let (proxy, ca_file) = secured(&server, true).await;
    let network =
        Network { ca_file: Some(ca_file.path().into()), proxy: Some(format!("http://{proxy}")), ..Network::default() };
    let request = with_header(Request::new("GET", "https://api.invalid"), "X-Key", placeholder("KEY"));
    Egress::new(&network, &Env::default()).fetch(request, Access::Public, &secret()).await.unwrap();
    assert_eq!(server.seen()[0].headers["x-key"], "s3cr3t");
}

#[tokio::test]
async fn a_proxy_changes_the_route_and_not_the_policy() {
    let (proxy, local) = (Server::pong().await, Server::pong().await);
    let env: Env = [("HTTP_PROXY", format!("http://me:pw@{}", proxy.address))].into_iter().collect();
    let (egress, grants) = (Egress::new(&Network::default(), &env), hosts(&[&"api.invalid", &local.address]));
    let fetch = async |request| egress.fetch(request, Access::Granted(&grants), &secret()).await;

    assert!(matches!(fetch(Request::new("GET", "http://other.invalid")).await, Err(Error::Denied(Denied::Missing(_)))));
    let in_the_clear = with_header(Request::new("GET", "http://api.invalid"), "X-Key", placeholder("KEY"));
    assert!(matches!(fetch(in_the_clear).await, Err(Error::Denied(Denied::SecretInTheClear { .. }))));
    fetch(local.get("/")).await.unwrap();
    egress.client().unwrap().get(local.get("/").url).send().await.unwrap();
    assert!(proxy.seen().is_empty(), "loopback is never proxied");

    fetch(Request::new("GET", "http://api.invalid/x")).await.unwrap();
    let seen = &proxy.seen()[0];
    assert_eq!(seen.uri, "http://api.invalid/x");
    assert_eq!(seen.headers["proxy-authorization"], "Basic bWU6cHc=");
}

/// A program that runs no server, and whose requests nobody records.
struct Program;

impl ProxyUser for Program {
    async fn own_server(&self, _: SocketAddr) -> Option<TcpStream> {
        None
    }

    fn asked_for(&self, _: &HostPattern, _: Option<&str>) {}

    fn sent(&self, _: &HostPattern, _: usize) {}
}

/// The address of a proxy for native programs that reaches `host`.
async fn program_proxy(network: &Network, host: &str) -> SocketAddr {
    let (listener, grants) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), hosts(&[&host]));
    let address = listener.local_addr().unwrap();
    tokio::spawn(Egress::new(network, &Env::default()).serve_proxy(listener, grants, Program));
    address
}

async fn answer(mut stream: TcpStream, url: &str) -> String {
    stream.write_all(format!("GET {url} HTTP/1.1\r\nConnection: close\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn a_programs_https_passes_both_proxies_in_a_tunnel_or_as_a_plain_request() {
    let server = Server::pong().await;
    let (outer, ca_file) = secured(&server, true).await;
    let through = |proxy| Network {
        ca_file: Some(ca_file.path().into()),
        proxy: Some(format!("http://{proxy}")),
        ..Network::default()
    };
    let inner = program_proxy(&through(outer), "api.invalid:443").await;

    let program = Egress::new(&through(inner), &Env::default()).client().unwrap();
    assert_eq!(program.get("https://api.invalid").send().await.unwrap().text().await.unwrap(), "pong");
    assert!(program.get("https://api.invalid:8443").send().await.is_err());
    assert!(answer(TcpStream::connect(inner).await.unwrap(), "https://api.invalid/").await.ends_with("pong"));
    assert_eq!(server.seen().len(), 2);
}

#[tokio::test]
async fn a_programs_connections_past_the_bound_wait_for_one_to_end() {
    let server = Server::pong().await;
    let proxy = program_proxy(&Network::default(), &server.address.to_string()).await;
    let mut idle = Vec::new();
    for _ in 0..256 {
        idle.push(TcpStream::connect(proxy).await.unwrap());
    }
    let url = server.get("/late").url;
    let late = tokio::spawn(async move { answer(TcpStream::connect(proxy).await.unwrap(), &url).await });
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert!(server.seen().is_empty());
    assert!(answer(idle.remove(0), &server.get("/early").url).await.ends_with("pong"));
    assert!(late.await.unwrap().ends_with("pong"));
}
