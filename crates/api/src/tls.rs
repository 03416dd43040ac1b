//! Whom the client believes: the system's certificate authorities, or one pinned certificate.

use crate::ClientError;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use std::sync::Arc;
use url::Url;

/// A certificate's SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(certificate: &[u8]) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, certificate);
        Self(digest.as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

impl std::fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl std::str::FromStr for Fingerprint {
    type Err = ClientError;

    /// Also as OpenSSL prints it, with colons.
    fn from_str(text: &str) -> Result<Self, ClientError> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.replace(':', ""), &mut bytes).map_err(|_| ClientError::BadFingerprint)?;
        Ok(Self(bytes))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Trust {
    System,
    Pinned(Fingerprint),
}

/// The server must still prove that it has the certificate's key.
#[derive(Debug)]
struct Pin {
    /// None only to look at what a server presents, before anything is sent to it.
    expected: Option<Fingerprint>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let presented = Fingerprint::of(certificate);
        match self.expected {
            Some(expected) if expected != presented => Err(rustls::Error::General(format!(
                "the site's certificate is {presented}, not the pinned {expected}; if its operator changed it, log in again"
            ))),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The process's cryptography, installed on first use.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange; the alternative is a large C build")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    // An error means that it is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().expect("it was just installed").clone()
}

/// Believes the one certificate, or with none any.
pub fn pinned(expected: Option<Fingerprint>) -> ClientConfig {
    let provider = crypto_provider();
    let pin = Pin { expected, algorithms: provider.signature_verification_algorithms };
    ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring has TLS 1.2 and 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pin))
        .with_no_client_auth()
}

/// The certificate that the server at an `https://` address presents. Nothing is sent but the handshake.
pub async fn presented_fingerprint(url: &Url) -> std::io::Result<Fingerprint> {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let handshake = async {
        let socket = tokio::net::TcpStream::connect((host.as_str(), url.port().unwrap_or(443))).await?;
        let name = ServerName::try_from(host.clone()).map_err(std::io::Error::other)?;
        tokio_rustls::TlsConnector::from(Arc::new(pinned(None))).connect(name, socket).await
    };
    let session = tokio::time::timeout(crate::client::CONNECT_TIMEOUT, handshake).await??;
    let certificate = session.get_ref().1.peer_certificates().and_then(<[_]>::first);
    certificate.map(|certificate| Fingerprint::of(certificate)).ok_or_else(|| std::io::Error::other("no certificate"))
}
