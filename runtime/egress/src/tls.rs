//! TLS for every client: the system's certificate authorities, and the operator's own.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use rustls_platform_verifier::Verifier;

use crate::SetupError;

pub(crate) fn config(ca_file: Option<&Path>) -> Result<ClientConfig, SetupError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in a fraction of AWS-LC's time")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let extra_roots = ca_file.map(read_roots).transpose()?.unwrap_or_default();
    let verifier = LazyVerifier { provider: provider.clone(), extra_roots, verifier: OnceLock::new() };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| SetupError(format!("cannot set up TLS: {error}")))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

fn read_roots(path: &Path) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let fault = |cause: &dyn std::fmt::Display| {
        SetupError(format!("cannot use {}, the `network.ca_file` of config.yaml: {cause}", path.display()))
    };
    let text = demiurge_surface::files::read_text(path).map_err(|error| fault(&error.message))?;
    let roots: Vec<_> =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|e| fault(&e))?;
    if roots.is_empty() { Err(fault(&"it holds no PEM certificate")) } else { Ok(roots) }
}

/// The platform's verifier, made at the first handshake: reading the system's authorities takes longer than a turn,
/// and a process that speaks only to loopback never needs them.
#[derive(Debug)]
struct LazyVerifier {
    provider: Arc<CryptoProvider>,
    extra_roots: Vec<CertificateDer<'static>>,
    verifier: OnceLock<Result<Verifier, Error>>,
}

impl LazyVerifier {
    fn get(&self) -> Result<&Verifier, Error> {
        let make = || Verifier::new_with_extra_roots(self.extra_roots.clone(), self.provider.clone());
        self.verifier.get_or_init(make).as_ref().map_err(Clone::clone)
    }
}

impl ServerCertVerifier for LazyVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.get()?.verify_server_cert(end_entity, intermediates, server_name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.get()?.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.get()?.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
