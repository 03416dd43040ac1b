//! What every handler starts from: who is calling and, for a write, what they sent.

use crate::engine::{Idempotency, to_json};
use crate::site::Services;
use crate::{Failure, Keys};
use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use rackshare_core::{Actor, Digest, Ground, Refusal, Secret, State, Txn};
use rackshare_store::Projects;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_WAIT_S: u64 = 60;

pub(super) type Answer = Result<Response, Failure>;

pub(super) fn json_text(status: StatusCode, text: String) -> Response {
    match status {
        StatusCode::NO_CONTENT => status.into_response(),
        _ => (status, [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], text).into_response(),
    }
}

pub(super) fn json(value: &impl Serialize) -> Answer {
    Ok(json_text(StatusCode::OK, to_json(value)))
}

fn header(headers: &HeaderMap, name: impl axum::http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// What lets a caller be authenticated again, later or by the writer.
#[derive(Clone)]
pub(super) struct Credentials {
    token: Digest,
    project: Option<String>,
}

impl Credentials {
    pub(super) fn check(&self, site: &Services, state: &State) -> Result<Actor, Refusal> {
        state.authenticate(&self.token, self.project.as_deref(), site.engine.now())
    }

    pub(super) fn sign_in(&self, txn: &mut Txn) -> Result<Actor, Refusal> {
        txn.sign_in(&self.token, self.project.as_deref())
    }
}

/// An authenticated caller, and the snapshot that their request reads.
pub(super) struct Caller {
    pub site: Arc<Services>,
    pub state: Arc<State>,
    pub actor: Actor,
    pub credentials: Credentials,
    /// The version that the caller has, and how long they will wait for another.
    known: Option<(String, Duration)>,
}

impl FromRequestParts<Arc<Services>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Services>) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Scope {
            project: Option<String>,
        }
        let bearer = header(&parts.headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
        let Some((_, token)) = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(Refusal::new(
                Ground::Unauthenticated,
                "send a token in the header `Authorization: Bearer TOKEN`",
            )
            .into());
        };
        let Query(Scope { project }) =
            Query::try_from_uri(&parts.uri).map_err(|error| Failure::invalid(error.body_text()))?;
        let credentials = Credentials { token: Keys::digest(&Secret(token.trim().into())), project };
        let state = site.engine.snapshot();
        let actor = credentials.check(site, &state)?;
        let wait =
            header(&parts.headers, "prefer").and_then(|value| value.strip_prefix("wait=")?.parse().ok()).unwrap_or(0);
        let known = header(&parts.headers, IF_NONE_MATCH)
            .map(|tag| (tag.into(), Duration::from_secs(LONGEST_WAIT_S.min(wait))));
        Ok(Self { site: site.clone(), state, actor, credentials, known })
    }
}

impl Caller {
    /// Whose history the caller means, and may read.
    pub(super) fn projects(&self) -> Projects {
        match self.actor.scope {
            Some(project) => Projects::Only(vec![project]),
            None if self.actor.is_operator() => Projects::All,
            None => Projects::Only(self.actor.projects()),
        }
    }

    /// Answers with a view and its `ETag`. With `If-None-Match` and `Prefer: wait=N`, once the view differs.
    pub(super) async fn follow<V: Serialize, F: Future<Output = Result<V, Failure>>>(
        self,
        view: impl Fn(Arc<State>, Actor) -> F,
    ) -> Answer {
        let Self { site, credentials, known, .. } = self;
        let mut snapshots = site.engine.watch();
        let deadline = tokio::time::Instant::now() + known.as_ref().map_or(Duration::ZERO, |(_, wait)| *wait);
        loop {
            let state = snapshots.borrow_and_update().clone();
            let actor = credentials.check(&site, &state)?;
            let text = to_json(&view(state, actor).await?);
            let mut hasher = DefaultHasher::new();
            text.hash(&mut hasher);
            let tag = format!("\"{:x}\"", hasher.finish());
            if known.as_ref().is_none_or(|(known, _)| *known != tag) {
                return Ok(([(ETAG, tag)], json_text(StatusCode::OK, text)).into_response());
            }
            if !matches!(tokio::time::timeout_at(deadline, snapshots.changed()).await, Ok(Ok(()))) {
                return Ok(([(ETAG, tag)], StatusCode::NOT_MODIFIED).into_response());
            }
        }
    }

    /// Returns as soon as the caller's token, or what it was let in for, no longer holds.
    pub(super) fn until_denied<A>(&self, allowed: A) -> impl Future<Output = ()> + Send + use<A>
    where
        A: Fn(&State, &Actor) -> bool + Send + 'static,
    {
        let (site, credentials, mut snapshots) =
            (self.site.clone(), self.credentials.clone(), self.site.engine.watch());
        async move {
            let denied =
                move |state: &Arc<State>| !credentials.check(&site, state).is_ok_and(|actor| allowed(state, &actor));
            let _ = snapshots.wait_for(denied).await;
        }
    }
}

/// A request that changes something, with its body of at most `MIB` mebibytes, or from a tenant `TENANT_MIB`.
pub(super) struct Call<B = (), const MIB: usize = 1, const TENANT_MIB: usize = 1> {
    pub caller: Caller,
    pub body: B,
    idempotency: Option<Idempotency>,
}

/// Reads on for a while, since a client that is still sending would otherwise get a reset instead of the error.
pub(super) fn linger(mut rest: impl futures_util::Stream<Item = Result<Bytes, axum::Error>> + Send + Unpin + 'static) {
    tokio::spawn(tokio::time::timeout(
        Duration::from_secs(5),
        async move { while let Some(Ok(_)) = rest.next().await {} },
    ));
}

pub(super) async fn read_body(body: Body, limit_mib: usize) -> Result<Vec<u8>, Failure> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(
            &chunk.map_err(|error| Failure::invalid(format!("the request's body broke off: {error}")))?,
        );
        if bytes.len() > limit_mib << 20 {
            linger(chunks);
            return Err(Failure::TooLarge(limit_mib));
        }
    }
    Ok(bytes)
}

impl<B: DeserializeOwned, const MIB: usize, const TENANT_MIB: usize> FromRequest<Arc<Services>>
    for Call<B, MIB, TENANT_MIB>
{
    type Rejection = Failure;

    async fn from_request(request: Request, site: &Arc<Services>) -> Result<Self, Failure> {
        let (mut parts, body) = request.into_parts();
        let caller = Caller::from_request_parts(&mut parts, site).await?;
        let limit = if caller.actor.is_operator() || caller.actor.is_provisioner() { MIB } else { TENANT_MIB };
        let bytes = tokio::time::timeout(BODY_TIMEOUT, read_body(body, limit)).await;
        let bytes = bytes.map_err(|_| Failure::invalid("the request's body did not arrive within a minute"))??;
        let idempotency = match parts.headers.get("idempotency-key").map(|key| key.to_str().unwrap_or_default()) {
            Some(key) if key.is_empty() || key.len() > 200 => {
                return Err(Failure::invalid("an Idempotency-Key is 1 to 200 ASCII characters"));
            }
            key => key.map(|key| Idempotency {
                token: caller.actor.token.id,
                key: key.into(),
                request: site.engine.world.keys.request_fingerprint(&format!("{} {}", parts.method, parts.uri), &bytes),
            }),
        };
        let mut parser = serde_json::Deserializer::from_slice(if bytes.is_empty() { b"null" } else { &bytes });
        let invalid = |error: &dyn std::fmt::Display| {
            Failure::invalid(format!("the request's body is not what this route takes: {:.400}", error.to_string()))
        };
        let body = serde_path_to_error::deserialize(&mut parser).map_err(|error| invalid(&error))?;
        parser.end().map_err(|error| invalid(&error))?;
        Ok(Self { caller, body, idempotency })
    }
}

impl<B: Send + 'static, const MIB: usize, const TENANT_MIB: usize> Call<B, MIB, TENANT_MIB> {
    /// Hands the writer a command, and answers with its result once that is stored.
    pub(super) async fn write<V: Serialize>(
        self,
        status: StatusCode,
        command: impl FnOnce(&mut Txn, &Actor, B) -> Result<V, Refusal> + Send + 'static,
    ) -> Answer {
        let Self { caller: Caller { site, credentials, .. }, body, idempotency } = self;
        let command = move |txn: &mut Txn| credentials.sign_in(txn).and_then(|actor| command(txn, &actor, body));
        Ok(json_text(status, site.engine.write_json(idempotency, command).await?))
    }

    /// Like [`Self::write`], for an answer that is made from the result and must not be stored.
    pub(super) async fn decide<V: Serialize + DeserializeOwned>(
        self,
        command: impl FnOnce(&mut Txn, &Actor, B) -> Result<V, Refusal> + Send + 'static,
    ) -> Result<V, Failure> {
        let Self { caller: Caller { site, credentials, .. }, body, idempotency } = self;
        let command = move |txn: &mut Txn| credentials.sign_in(txn).and_then(|actor| command(txn, &actor, body));
        serde_json::from_str(&site.engine.write_json(idempotency, command).await?).map_err(|_| Failure::Bug)
    }

    /// The same answer as [`Self::write`] would give. With `dry_run`, nothing changes.
    pub(super) async fn write_or_preview<V: Serialize>(
        self,
        dry_run: bool,
        command: impl FnOnce(&mut Txn, &Actor, B) -> Result<V, Refusal> + Send + 'static,
    ) -> Answer {
        match dry_run {
            true => json(&self.caller.site.engine.preview(|txn| command(txn, &self.caller.actor, self.body))?),
            false => self.write(StatusCode::OK, command).await,
        }
    }
}
