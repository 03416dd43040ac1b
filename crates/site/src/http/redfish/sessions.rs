//! Sessions. They are kept in memory only: after a restart, clients get 401 and log in again.

use super::documents::{SESSION, SESSION_SERVICE, link};
use super::reply::{self, Answer, Fault};
use super::{ROOT, credentials};
use crate::Keys;
use crate::site::Services;
use axum::Json;
use axum::http::{HeaderValue, StatusCode};
use axum::response::IntoResponse;
use rackshare_core::{BmcLogin, Digest, Secret, State};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub(super) const PATH: &str = "SessionService/Sessions";
const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);
/// A further one ends the longest unused, so that a client that never logs out locks nobody out.
const MOST_PER_LEASE: usize = 64;

struct Session {
    id: String,
    login: BmcLogin,
    used: Instant,
}

impl Session {
    fn is_live(&self, site: &Services, state: &State) -> bool {
        self.used.elapsed() < IDLE_LIMIT && state.bmc_login(self.login.lease, site.engine.now()) == Some(self.login)
    }

    fn document(&self) -> Value {
        let fields = json!({"UserName": credentials::user(self.login), "Password": null});
        SESSION.resource(&format!("{PATH}/{}", self.id), "Session", fields)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct NewSession {
    user_name: String,
    password: Secret,
}

/// By the hash of their token.
#[derive(Default)]
pub(super) struct Sessions(Mutex<BTreeMap<Digest, Session>>);

impl Sessions {
    fn all(&self) -> MutexGuard<'_, BTreeMap<Digest, Session>> {
        self.0.lock().expect("nothing panics with the lock")
    }

    pub(super) fn open(&self, site: &Services, request: NewSession) -> Answer {
        let mut all = self.all();
        // Taken under the lock, so that no session is newer than the state that judges it.
        let state = site.engine.snapshot();
        let login = credentials::check(site, &state, &request.user_name, &request.password)?;
        all.retain(|_, session| session.is_live(site, &state));
        let own = || all.iter().filter(|(_, session)| session.login == login);
        let oldest = own().min_by_key(|(_, session)| session.used).filter(|_| own().count() >= MOST_PER_LEASE);
        if let Some(oldest) = oldest.map(|(digest, _)| digest.clone()) {
            all.remove(&oldest);
        }
        let token = Secret(hex::encode(rand::random::<[u8; 32]>()));
        let session = Session { id: hex::encode(rand::random::<[u8; 8]>()), login, used: Instant::now() };
        let (location, document) = (format!("{ROOT}/{PATH}/{}", session.id), session.document());
        all.insert(Keys::digest(&token), session);
        Ok((StatusCode::CREATED, [("x-auth-token", token.0), ("location", location)], Json(document)).into_response())
    }

    pub(super) fn resume(&self, site: &Services, state: &State, token: &HeaderValue) -> Result<BmcLogin, Fault> {
        let digest = Keys::digest(&Secret(token.to_str().unwrap_or_default().into()));
        let mut all = self.all();
        let session = all.get_mut(&digest).filter(|it| it.is_live(site, state)).ok_or_else(Fault::unauthenticated)?;
        session.used = Instant::now();
        Ok(session.login)
    }

    pub(super) fn collection(&self, login: BmcLogin) -> Value {
        let all = self.all();
        let own = all.values().filter(|session| session.login == login && session.used.elapsed() < IDLE_LIMIT);
        SESSION.collection(PATH, own.map(|session| &session.id))
    }

    pub(super) fn show(&self, login: BmcLogin, id: &str) -> Result<Value, Fault> {
        let all = self.all();
        all.values().find(|it| it.login == login && it.id == id).map(Session::document).ok_or_else(Fault::no_resource)
    }

    pub(super) fn close(&self, login: BmcLogin, id: &str) -> Answer {
        let closed = self.all().extract_if(.., |_, session| session.login == login && session.id == id).count();
        if closed == 0 { Err(Fault::no_resource()) } else { reply::done() }
    }
}

pub(super) fn service() -> Value {
    let fields = json!({"ServiceEnabled": true, "SessionTimeout": IDLE_LIMIT.as_secs(), "Sessions": link(PATH)});
    SESSION_SERVICE.resource("SessionService", "Session Service", fields)
}
