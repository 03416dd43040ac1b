//! E-mail, through the operator's mail server.

use super::Undelivered;
use super::rate::{IN_ALL, Rate, TO_ONE_ADDRESS};
use crate::Failure;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::extension::ClientId;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use rackshare_core::model::{About, LeaseEvent, Notice, Subscription};
use serde::Deserialize;
use std::error::Error;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

const NO_SERVER: &str =
    "this site sends no e-mail; use a webhook, or ask an operator to add [smtp] to the site's configuration";

type Transport = AsyncSmtpTransport<Tokio1Executor>;
type AnyError = Box<dyn Error + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SmtpTls {
    /// Nothing is sent to a server that does not offer it.
    Starttls,
    Implicit,
    None,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SmtpConfig {
    pub host: String,
    /// The default is the usual one for `tls`.
    pub port: Option<u16>,
    /// The default is STARTTLS, and none on loopback.
    pub tls: Option<SmtpTls>,
    pub from: Mailbox,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
}

impl SmtpConfig {
    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    fn tls(&self) -> SmtpTls {
        self.tls.unwrap_or(if self.is_loopback() { SmtpTls::None } else { SmtpTls::Starttls })
    }

    fn credentials(&self) -> Result<Option<Credentials>, String> {
        match (&self.user, &self.password_file) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) if self.tls() == SmtpTls::None && !self.is_loopback() => {
                Err("[smtp] would send its password in the clear; set tls to \"starttls\" or \"implicit\"".into())
            }
            (Some(user), Some(file)) => match std::fs::read_to_string(file) {
                Ok(text) => Ok(Some(Credentials::new(user.clone(), text.trim_end_matches(['\r', '\n']).into()))),
                Err(error) => Err(format!("cannot read {}, the password_file of [smtp]: {error}", file.display())),
            },
            _ => Err("[smtp] needs both user and password_file, or neither".into()),
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.credentials().map(drop)
    }

    /// Reads the password and the system's certificates, so neither is held between messages.
    fn transport(&self) -> Result<Transport, AnyError> {
        rackshare_api::crypto_provider();
        let mut builder = match self.tls() {
            SmtpTls::Starttls => Transport::starttls_relay(&self.host)?,
            SmtpTls::Implicit => Transport::relay(&self.host)?,
            SmtpTls::None => Transport::builder_dangerous(&self.host),
        };
        if let Some(port) = self.port {
            builder = builder.port(port);
        }
        if let Some(credentials) = self.credentials()? {
            builder = builder.credentials(credentials);
        }
        Ok(builder.hello_name(ClientId::Domain(self.from.email.domain().into())).build())
    }
}

/// Only checked names and addresses go into headers.
fn compose(from: &Mailbox, to: &str, subscription: &str, project: &str, notice: &Notice) -> Result<Message, AnyError> {
    let happened = match notice.event {
        LeaseEvent::Start => "has started",
        LeaseEvent::BeforeEnd => "ends soon",
        LeaseEvent::End => "has ended",
        LeaseEvent::Degraded => "is degraded",
        LeaseEvent::Healed => "has healed",
        LeaseEvent::Recalled => "has a node that is recalled",
        LeaseEvent::Alarm => "has an attestation alarm",
        LeaseEvent::AllClear => "has a node that passes its attestation again",
        LeaseEvent::Idle => "is unused, and will be reclaimed",
        LeaseEvent::FirstScan => "has had its first scan",
        LeaseEvent::Finding => "has a new finding",
        LeaseEvent::Vulnerability => "has a new vulnerability",
        LeaseEvent::NotScanned => "was not scanned in full",
    };
    let mut facts = vec![("Detail", notice.detail.clone()), ("When", notice.at.to_string())];
    let subject = match &notice.about {
        About::Lease { lease_name, start, end, nodes, .. } => {
            let nodes: Vec<_> = nodes.iter().map(|node| node.as_str()).collect();
            facts.extend([("Start", start.to_string()), ("End", end.to_string()), ("Nodes", nodes.join(", "))]);
            format!("The lease {project}/{lease_name} {happened}")
        }
        About::Disk { disk_name, kind, more, .. } => {
            let also = format!("{more} more messages about scans were left out; see `rackshare scan list`");
            facts.extend((*more > 0).then_some(("Also", also)));
            format!("The {kind} {project}/{disk_name} {happened}")
        }
    };
    let facts: String =
        facts.iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| format!("{name}: {fact}\n")).collect();
    let body = format!(
        "{subject}.\n\n{facts}\nAn admin of the project can stop these messages with:\n  \
         rackshare --project {project} subscription delete {subscription}\n"
    );
    let message = Message::builder()
        .from(from.clone())
        .to(to.parse::<Address>()?.into())
        .subject(subject)
        // The same on every try, so that a mailbox can drop a repeat.
        .message_id(Some(format!("<{}@{}>", notice.id, from.email.domain())))
        .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()))
        .header(ContentType::TEXT_PLAIN);
    Ok(message.body(body)?)
}

/// The project is told nothing of the server but its reply's code. A reply's text is not even logged, since it can
/// repeat what was sent.
fn explain(error: AnyError) -> Undelivered {
    match error.downcast_ref::<lettre::transport::smtp::Error>().and_then(|error| error.status()) {
        Some(code) => {
            tracing::warn!("the mail server refused a message with {code}");
            Undelivered::because(format_args!(
                "the mail server answered {code}; check the address, or tell an operator"
            ))
        }
        None => {
            tracing::warn!("e-mail cannot be sent: {error}");
            Undelivered::because("the site cannot use its mail server; tell an operator")
        }
    }
}

pub(super) struct Mailer {
    config: Option<SmtpConfig>,
    rate: Mutex<Rate>,
}

impl Mailer {
    pub(super) fn new(config: Option<SmtpConfig>) -> Self {
        Self { config, rate: Mutex::default() }
    }

    fn rate(&self) -> MutexGuard<'_, Rate> {
        self.rate.lock().expect("nothing panics with the lock")
    }

    pub(super) fn check(&self, address: &str) -> Result<(), Failure> {
        self.config.as_ref().ok_or_else(|| Failure::conflict(NO_SERVER))?;
        let invalid = |_| Failure::invalid("that is not an e-mail address; write it like name@example.org");
        address.parse::<Address>().map(drop).map_err(invalid)
    }

    pub(super) async fn send(
        &self,
        subscription: &Subscription,
        address: &str,
        project: &str,
        notice: &Notice,
    ) -> Result<(), Undelivered> {
        let config = self.config.clone().ok_or_else(|| Undelivered::because(NO_SERVER))?;
        let counted = self.rate().take(subscription.project, address, Instant::now()).map_err(|wait| Undelivered {
            reason: format!(
                "a project sends at most {TO_ONE_ADDRESS} messages an hour to one address, and {IN_ALL} in all; the \
                 rest wait, so subscribe to fewer events or use a webhook"
            ),
            pause: Some(wait),
        })?;
        let send = async {
            let message = compose(&config.from, address, subscription.name.as_str(), project, notice)?;
            tokio::task::spawn_blocking(move || config.transport()).await??.send(message).await?;
            Ok(())
        };
        send.await.inspect_err(|_| self.rate().give_back(&counted)).map_err(explain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn config(host: &str) -> SmtpConfig {
        serde_json::from_value(json!({"host": host, "from": "Rackshare <site@example.org>"})).unwrap()
    }

    #[test]
    fn tls_is_required_except_on_loopback() {
        for host in ["mail.example.org", "10.0.0.1", "localhost.example.org"] {
            assert_eq!(config(host).tls(), SmtpTls::Starttls);
        }
        for host in ["localhost", "127.0.0.1", "::1"] {
            assert_eq!(config(host).tls(), SmtpTls::None);
        }
        let (user, password_file) = (Some("site".into()), Some("password".into()));
        let clear = SmtpConfig { tls: Some(SmtpTls::None), user, password_file, ..config("mail.example.org") };
        assert!(clear.check().unwrap_err().contains("in the clear"));
    }

    #[test]
    fn free_text_stays_in_the_body() {
        let notice = crate::notices::tests::notice("x\r\nBcc: other@example.org\r\n\r\ny");
        let message = compose(&config("localhost").from, "team@example.org", "team", "physics", &notice).unwrap();
        let text = String::from_utf8(message.formatted()).unwrap();
        let (headers, body) = text.split_once("\r\n\r\n").unwrap();
        assert!(!headers.contains("other@") && body.contains("other@"), "{text}");
        assert_eq!(message.envelope().to().len(), 1);
    }
}
