//! Connecting to a switch whose host key is pinned.

use crate::{Error, Result};
use rackshare_core::Secret;
use russh::client::{self, Handle, KeyboardInteractiveAuthResponse as Interactive};
use russh::keys::{HashAlg, PrivateKeyWithHashAlg, PublicKeyOrCertificate, decode_secret_key};
use russh::{Preferred, kex, mac};
use std::sync::Arc;
use std::time::Duration;

pub(crate) const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub enum Credential {
    Password(Secret),
    PrivateKey(Secret),
}

#[derive(Clone, Debug)]
pub struct Login {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub credential: Credential,
    /// Its fingerprint.
    pub host_key: String,
}

pub(crate) struct Pin(String);

impl client::Handler for Pin {
    type Error = Error;

    async fn check_server_key(&mut self, presented: &PublicKeyOrCertificate) -> Result<bool> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = presented else { return Ok(false) };
        match key.fingerprint(HashAlg::Sha256).to_string() {
            seen if seen == self.0 => Ok(true),
            seen => Err(Error::WrongHostKey { seen, pinned: self.0.clone() }),
        }
    }
}

async fn connect(host: &str, port: u16, host_key: &str) -> Result<Handle<Pin>> {
    // Switches stay in service for long, and the older ones have nothing better than these last choices.
    let older = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::DH_G14_SHA1];
    let usual = Preferred::default();
    let preferred = Preferred {
        kex: [&usual.kex[..], &older].concat().into(),
        mac: [&usual.mac[..], &[mac::HMAC_SHA1]].concat().into(),
        ..usual
    };
    let mut config = client::Config::default();
    (config.preferred, config.keepalive_interval, config.nodelay) = (preferred, Some(Duration::from_secs(30)), true);
    client::connect(Arc::new(config), (host, port), Pin(host_key.into())).await
}

/// The fingerprint of the key that a host presents. Nothing is sent but the handshake.
pub async fn host_key(host: &str, port: u16) -> Result<String> {
    match tokio::time::timeout(LOGIN_TIMEOUT, connect(host, port, "")).await {
        Ok(Err(Error::WrongHostKey { seen, .. })) => Ok(seen),
        Ok(other) => Err(other.err().unwrap_or(Error::Garbled("no host key"))),
        Err(_) => Err(Error::Silent(LOGIN_TIMEOUT)),
    }
}

/// Switches that ask a TACACS+ or RADIUS server often take a password only in this way.
async fn answer_prompts(ssh: &mut Handle<Pin>, user: &str, password: &str) -> Result<bool> {
    let mut response = ssh.authenticate_keyboard_interactive_start(user, None).await?;
    let mut unsent = Some(password.to_owned());
    while let Interactive::InfoRequest { prompts, .. } = &response {
        let answers: Option<Vec<_>> = prompts.iter().map(|_| unsent.take()).collect();
        let Some(answers) = answers else { break };
        response = ssh.authenticate_keyboard_interactive_respond(answers).await?;
    }
    Ok(matches!(response, Interactive::Success))
}

impl Login {
    pub(crate) async fn open(&self) -> Result<Handle<Pin>> {
        let mut ssh = connect(&self.host, self.port, &self.host_key).await?;
        let accepted = match &self.credential {
            Credential::Password(Secret(password)) => {
                ssh.authenticate_password(&self.user, password).await?.success()
                    || answer_prompts(&mut ssh, &self.user, password).await?
            }
            Credential::PrivateKey(Secret(key)) => {
                let key = decode_secret_key(key, None).map_err(|_| Error::BadPrivateKey)?;
                let hash = if key.algorithm().is_rsa() { ssh.best_supported_rsa_hash().await?.flatten() } else { None };
                ssh.authenticate_publickey(&self.user, PrivateKeyWithHashAlg::new(Arc::new(key), hash)).await?.success()
            }
        };
        if accepted { Ok(ssh) } else { Err(Error::LoginRefused(self.user.clone())) }
    }
}
