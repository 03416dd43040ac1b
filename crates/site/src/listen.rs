//! Accepting connections: plain HTTP on loopback, HTTPS anywhere else.

use crate::files::{At, write_private};
use crate::{StartError, TlsConfig};
use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rackshare_api::Fingerprint;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

/// For a handshake, for a request's headers, and for an idle connection's next request.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

/// How a client on this machine reaches the site.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub url: String,
    /// Of its certificate, if it speaks HTTPS.
    pub fingerprint: Option<Fingerprint>,
}

fn tls(config: &TlsConfig, folder: &Path) -> Result<(TlsAcceptor, Fingerprint), StartError> {
    let generated = folder.join("tls.pem");
    let (chain_file, key_file) =
        (config.certificate.as_ref().unwrap_or(&generated), config.key.as_ref().unwrap_or(&generated));
    let failed =
        |path: &Path, cause: &dyn std::fmt::Display| StartError::Tls { path: path.into(), cause: cause.to_string() };
    if config.certificate.is_none() && !generated.try_exists().at(&generated)? {
        // Clients pin it, so its name does not matter and it never has to be renewed.
        let made =
            rcgen::generate_simple_self_signed(["localhost".to_owned()]).map_err(|cause| failed(&generated, &cause))?;
        write_private(&generated, (made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes()).at(&generated)?;
    }
    let chain: Vec<_> = CertificateDer::pem_file_iter(chain_file)
        .and_then(Iterator::collect)
        .map_err(|cause| failed(chain_file, &cause))?;
    let fingerprint = Fingerprint::of(chain.first().ok_or_else(|| failed(chain_file, &"it holds no certificate"))?);
    let key = PrivateKeyDer::from_pem_file(key_file).map_err(|cause| failed(key_file, &cause))?;
    let server = rustls::ServerConfig::builder_with_provider(rackshare_api::crypto_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|cause| failed(key_file, &cause))?;
    Ok((TlsAcceptor::from(Arc::new(server)), fingerprint))
}

/// The endpoint, and the task that serves it. Dropping the task closes its connections.
pub(crate) fn listen(
    listener: std::net::TcpListener,
    router: Router,
    config: &TlsConfig,
    folder: &Path,
) -> Result<(Endpoint, impl Future<Output = ()> + use<>), StartError> {
    let bound = listener.local_addr().map_err(StartError::Listen)?;
    listener.set_nonblocking(true).map_err(StartError::Listen)?;
    let listener = tokio::net::TcpListener::from_std(listener).map_err(StartError::Listen)?;
    let (acceptor, fingerprint) =
        (config.always || !bound.ip().is_loopback()).then(|| tls(config, folder)).transpose()?.unzip();
    let local = match bound {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        particular => particular,
    };
    let url = format!("{}://{local}", if acceptor.is_some() { "https" } else { "http" });
    Ok((Endpoint { url, fingerprint }, accept(listener, acceptor, router)))
}

async fn accept(listener: tokio::net::TcpListener, acceptor: Option<TlsAcceptor>, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let socket = match accepted {
            Ok((socket, _)) => socket,
            Err(error) => {
                // Most likely out of file descriptors, which passes as connections end.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
                continue;
            }
        };
        let _ = socket.set_nodelay(true);
        let (acceptor, router) = (acceptor.clone(), router.clone());
        connections.spawn(async move {
            match acceptor {
                None => converse(socket, router).await,
                Some(acceptor) => {
                    if let Ok(Ok(session)) = tokio::time::timeout(CLIENT_PATIENCE, acceptor.accept(socket)).await {
                        converse(session, router).await;
                    }
                }
            }
        });
    }
}

async fn converse(socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, router: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(CLIENT_PATIENCE);
    // A client that hangs up or talks nonsense is its own problem.
    let _ = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router)).with_upgrades().await;
}
