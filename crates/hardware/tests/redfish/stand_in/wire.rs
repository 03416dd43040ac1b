//! Just enough HTTP/1.1, over TLS on loopback.

use super::{Bmc, Request};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// A new self-signed certificate, and its fingerprint.
pub(super) fn identity() -> (Arc<ServerConfig>, String) {
    let made = rcgen::generate_simple_self_signed(["bmc.invalid".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(rackshare_api::crypto_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key);
    (config.unwrap().into(), rackshare_api::Fingerprint::of(made.cert.der()).to_string())
}

pub(super) fn listen(listener: TcpListener, bmc: Weak<Bmc>) {
    std::thread::spawn(move || {
        while let (Ok((socket, _)), Some(bmc)) = (listener.accept(), bmc.upgrade()) {
            std::thread::spawn(move || converse(socket, &bmc));
        }
    });
}

fn converse(socket: TcpStream, bmc: &Bmc) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let identity = bmc.world().identity.0.clone();
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(identity.clone()).unwrap(), socket));
    loop {
        let lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let lines: Vec<String> = lines.collect();
        // A BMC with a new certificate has dropped its connections.
        let Some((first, headers)) = lines.split_first().filter(|_| Arc::ptr_eq(&identity, &bmc.world().identity.0))
        else {
            return Ok(());
        };
        let headers = headers.iter().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, String> = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body)?;
        let [method, path] = [0, 1].map(|at| first.split(' ').nth(at).unwrap().to_owned());
        let request = Request { method, path, headers, body: serde_json::from_slice(&body).unwrap_or_default() };

        bmc.overlaps.fetch_add(bmc.in_flight.fetch_add(1, SeqCst), SeqCst);
        let delay = bmc.world().delay;
        std::thread::sleep(delay.max(Duration::from_millis(1)));
        let response = bmc.world().answer(request);
        bmc.in_flight.fetch_sub(1, SeqCst);

        let body = if response.body.is_null() { String::new() } else { response.body.to_string() };
        let headers: String = response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let text = format!("HTTP/1.1 {} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", response.status, body.len());
        stream.get_mut().write_all(text.as_bytes())?;
        stream.get_mut().flush()?;
    }
}
