//! Requests to one Redfish service: its pinned certificate, its session, and the limits on what it answers.

use super::reply::{Reply, link};
use super::{PROTOCOL, failed};
use crate::bmcs::Turn;
use crate::{DeviceError, Result};
use rackshare_api::{Fingerprint, pinned, presented_fingerprint};
use rackshare_core::Secret;
use rackshare_core::model::RedfishAddress;
use reqwest::header::{ACCEPT, HeaderValue, IF_MATCH, LOCATION};
use reqwest::{Client, Method, StatusCode, Url};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::time::Instant;

pub(super) const ROOT: &str = "/redfish/v1/";
const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// BMCs drop idle connections after as little as five seconds, and a request sent at that moment is lost.
const KEEP_CONNECTION: Duration = Duration::from_secs(4);
/// A BMC locks an account after a few wrong passwords in a row.
const AFTER_REFUSED_LOGIN: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: usize = 3;

#[derive(PartialEq)]
pub(crate) struct Login {
    pub address: RedfishAddress,
    pub user: String,
    pub password: Secret,
}

#[derive(Clone)]
enum Access {
    None,
    Refused(Instant),
    /// For a service that has no sessions.
    Basic,
    Session {
        token: HeaderValue,
        path: Option<String>,
        used: Instant,
    },
}

pub(super) struct Request {
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
    pub if_match: Option<String>,
}

impl Request {
    pub(super) fn new(method: Method, path: &str, body: Option<Value>) -> Self {
        Self { method, path: path.into(), body, if_match: None }
    }
}

pub(crate) struct Service {
    pub login: Login,
    pub(super) turn: Turn,
    pin: Option<Fingerprint>,
    http: Client,
    /// Changed only by whoever has the turn.
    access: Mutex<Access>,
}

impl Service {
    pub(crate) fn new(login: Login, turn: Turn) -> Result<Self> {
        let pin = login.address.fingerprint.as_ref().and_then(|pin| pin.parse().ok());
        let builder = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .pool_idle_timeout(KEEP_CONNECTION)
            .http1_title_case_headers();
        rackshare_api::crypto_provider();
        let builder = match pin {
            Some(pin) => builder.tls_backend_preconfigured(pinned(Some(pin))),
            None if login.address.is_encrypted() => return Err(DeviceError::Unpinned),
            None => builder.tls_certs_only([]),
        };
        let http = builder.build().map_err(failed)?;
        Ok(Self { login, turn, pin, http, access: Mutex::new(Access::None) })
    }

    fn access(&self) -> MutexGuard<'_, Access> {
        self.access.lock().expect("nothing panics with the lock")
    }

    /// Whether it has a session, or a refusal to remember.
    pub(crate) fn is_worth_keeping(&self) -> bool {
        match *self.access() {
            Access::Refused(at) => at.elapsed() < AFTER_REFUSED_LOGIN,
            Access::Session { .. } => true,
            Access::None | Access::Basic => false,
        }
    }

    /// Once begun it is seen through, even if the caller gives up, so that the next request does not overlap it and
    /// no session is opened and forgotten.
    pub(super) async fn call(self: &Arc<Self>, request: Request) -> Result<Reply> {
        let (service, turn) = (self.clone(), self.turn.clone().lock_owned().await);
        let exchange = tokio::spawn(async move {
            let _turn = turn;
            service.call_in_turn(&request).await
        });
        exchange.await.map_err(failed)?
    }

    async fn call_in_turn(&self, request: &Request) -> Result<Reply> {
        let mut access = self.access().clone();
        if matches!(access, Access::Session { .. }) {
            let reply = self.send(request, &access).await?;
            if reply.status != StatusCode::UNAUTHORIZED {
                if let Access::Session { used, .. } = &mut *self.access() {
                    *used = Instant::now();
                }
                return Ok(reply);
            }
            // It has expired, or the BMC was restarted.
            self.log_out().await;
        }
        match access {
            Access::Refused(at) if at.elapsed() < AFTER_REFUSED_LOGIN => return Err(refused_login()),
            Access::Basic => {}
            _ => {
                access = self.log_in().await?;
                *self.access() = access.clone();
            }
        }
        let reply = self.send(request, &access).await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            self.log_out().await;
            return Err(self.note_refusal());
        }
        Ok(reply)
    }

    fn note_refusal(&self) -> DeviceError {
        *self.access() = Access::Refused(Instant::now());
        refused_login()
    }

    async fn log_in(&self) -> Result<Access> {
        let root = self.send(&Request::new(Method::GET, ROOT, None), &Access::None).await?;
        // The root is open to all by the standard, but not on every BMC.
        let root = if root.status == StatusCode::UNAUTHORIZED { None } else { Some(root.document()?) };
        let Some(sessions) = root.as_ref().map_or(Some(SESSIONS), |root| link(&root["Links"]["Sessions"])) else {
            return Ok(Access::Basic);
        };
        let body = json!({"UserName": self.login.user, "Password": self.login.password.0});
        let reply = self.send(&Request::new(Method::POST, sessions, Some(body)), &Access::None).await?;
        let reply = match reply.status.as_u16() {
            401 | 403 => return Err(self.note_refusal()),
            404 | 405 | 501 => return Ok(Access::Basic),
            _ => reply.accepted()?,
        };
        let Some(mut token) = reply.headers.get("x-auth-token").cloned() else { return Ok(Access::Basic) };
        token.set_sensitive(true);
        // A BMC may call itself by a name that we do not know it by, so only the path counts.
        let place = reply.header(LOCATION).or(link(&reply.body)).and_then(|at| self.login.address.origin.join(at).ok());
        Ok(Access::Session { token, path: place.map(|url| url.path().into()), used: Instant::now() })
    }

    async fn log_out(&self) {
        let access = self.access().clone();
        if let Access::Session { path: Some(path), .. } = &access {
            // If this fails, the session ends by the BMC's own timeout.
            let _ = self.send(&Request::new(Method::DELETE, path, None), &access).await;
        }
        *self.access() = Access::None;
    }

    pub(crate) async fn close(&self, idle: Duration) {
        let _turn = self.turn.lock().await;
        if matches!(*self.access(), Access::Session { used, .. } if idle <= used.elapsed()) {
            self.log_out().await;
        }
    }

    /// Links and redirects are the BMC's words, and must not take its password anywhere else.
    fn resolve(&self, from: &Url, reference: &str) -> Result<Url> {
        match from.join(reference) {
            Ok(url) if url.origin() == self.login.address.origin.origin() => Ok(url),
            _ => {
                Err(failed(format_args!("it points to {reference:.100}, which is not on the BMC and is not followed")))
            }
        }
    }

    async fn send(&self, request: &Request, access: &Access) -> Result<Reply> {
        let mut url = self.resolve(&self.login.address.origin, &request.path)?;
        for _ in 0..=MOST_REDIRECTS {
            let mut builder = self.http.request(request.method.clone(), url.clone());
            builder = builder.header(ACCEPT, "application/json").header("OData-Version", "4.0");
            builder = match access {
                Access::Basic => builder.basic_auth(&self.login.user, Some(&self.login.password.0)),
                Access::Session { token, .. } => builder.header("X-Auth-Token", token),
                Access::None | Access::Refused(_) => builder,
            };
            if let Some(tag) = &request.if_match {
                builder = builder.header(IF_MATCH, tag);
            }
            if let Some(body) = &request.body {
                builder = builder.json(body);
            }
            let response = match builder.send().await {
                Ok(response) => response,
                Err(error) => return Err(self.explain(&error).await),
            };
            let reply = Reply::read(&request.method, response, &self.login.password).await?;
            match reply.header(LOCATION).filter(|_| matches!(reply.status.as_u16(), 301 | 302 | 307 | 308)) {
                Some(location) => url = self.resolve(&url, location)?,
                None => return Ok(reply),
            }
        }
        Err(failed(format_args!("{} redirects more than {MOST_REDIRECTS} times", request.path)))
    }

    async fn explain(&self, error: &reqwest::Error) -> DeviceError {
        if let Some(pin) = self.pin.filter(|_| error.is_connect() && !error.is_timeout())
            && let Ok(presented) = presented_fingerprint(&self.login.address.origin).await
            && presented != pin
        {
            return DeviceError::OtherCertificate { presented: presented.to_string() };
        }
        let cause = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
        failed(format_args!("no answer from {}: {}", self.login.address.origin, cause.unwrap_or(error)))
    }
}

fn refused_login() -> DeviceError {
    let message = "the login was refused; correct it with `rackshare node update --bmc-user --bmc-password-stdin`";
    DeviceError::Failed { program: PROTOCOL, message: message.into() }
}
