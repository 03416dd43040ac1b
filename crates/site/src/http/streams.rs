//! Consoles and SSH tunnels. Each lasts only as long as the lease and the token that opened it.

use super::Routes;
use super::call::{Answer, Caller};
use crate::{Failure, provisioning};
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_TYPE, UPGRADE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use bytes::BytesMut;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use rackshare_api::STREAM_PROTOCOL;
use rackshare_api::provisioning::StreamJob;
use rackshare_core::model::{ExportState, Lease, Node, Role};
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::broadcast::error::RecvError;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(open_console)).routes(routes!(console_log)).routes(routes!(open_tunnel))
}

/// The connection, as it will be once [`switching`] has been answered.
pub(super) fn upgrade(mut request: Request) -> Result<OnUpgrade, Failure> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != STREAM_PROTOCOL) {
        return Err(Failure::invalid(format!(
            "this route is a stream; send `Connection: upgrade` and `Upgrade: {STREAM_PROTOCOL}`"
        )));
    }
    Ok(hyper::upgrade::on(&mut request))
}

pub(super) fn switching() -> Response {
    (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, STREAM_PROTOCOL)]).into_response()
}

struct Held {
    node: Arc<Node>,
    lease: Arc<Lease>,
}

impl Held {
    /// A console can show passwords, so a viewer does not read even its log.
    fn by(caller: &Caller, node: &str) -> Result<Self, Failure> {
        let node = caller.state.nodes.find(node)?;
        Ok(Self { lease: caller.state.tenancy(&caller.actor, &node, Role::Member)?, node })
    }

    fn with_console(caller: &Caller, node: &str) -> Result<Self, Failure> {
        let held = Self::by(caller, node)?;
        caller.site.engine.require_active()?;
        match caller.state.machines[held.node.id].survey.as_ref().and_then(|it| it.report.console_problem.as_ref()) {
            Some(why) => Err(Failure::conflict(format!("{} has no serial console: {why}", held.node.name))),
            None => Ok(held),
        }
    }

    /// Notes the stream in the audit trail, and runs it until it ends or the caller's access does.
    async fn serve<F: Future<Output: Send> + Send>(
        self,
        caller: Caller,
        action: &'static str,
        client: OnUpgrade,
        relay: impl FnOnce(TokioIo<Upgraded>) -> F + Send + 'static,
    ) -> Answer {
        let (credentials, project, name) = (caller.credentials.clone(), self.lease.project, self.node.name.clone());
        let noted = caller
            .site
            .engine
            .write(move |txn| credentials.sign_in(txn).map(|_| txn.log(Some(project), action, name, "")));
        noted.await?;
        let denied = caller.until_denied(move |state, actor| {
            state.machines.get(self.node.id).is_some_and(|machine| machine.holder() == Some(self.lease.id))
                && state.may_control(actor, &self.node, Role::Member)
        });
        tokio::spawn(async move {
            let Ok(client) = client.await else { return };
            tokio::select! {
                biased;
                () = denied => {}
                _ = relay(TokioIo::new(client)) => {}
            }
        });
        Ok(switching())
    }
}

/// A held node's serial console, as a stream of bytes both ways.
#[utoipa::path(get, path = "/v1/nodes/{node}/console", responses((status = SWITCHING_PROTOCOLS)))]
async fn open_console(caller: Caller, Path(node): Path<String>, request: Request) -> Answer {
    let held = Held::with_console(&caller, &node)?;
    let client = upgrade(request)?;
    let ended = || Failure::conflict("the lease has just ended");
    let (mut output, input) = caller.site.consoles.attach((held.lease.id, held.node.id)).ok_or_else(ended)?;
    held.serve(caller, "node.console", client, |client| async move {
        let (mut keyboard, mut screen) = tokio::io::split(client);
        let press = async {
            let mut keys = BytesMut::new();
            while keyboard.read_buf(&mut keys).await.is_ok_and(|read| read > 0)
                && input.send(keys.split().freeze()).await.is_ok()
            {}
        };
        let show = async {
            loop {
                match output.recv().await {
                    Ok(bytes) if screen.write_all(&bytes).await.is_ok() && screen.flush().await.is_ok() => {}
                    // A slow reader misses some, and holds nobody up. The log has it all.
                    Err(RecvError::Lagged(_)) => {}
                    _ => break,
                }
            }
        };
        tokio::select! { () = press => {}, () = show => {} }
    })
    .await
}

/// What a held node has printed during this lease, up to the last mebibyte.
#[utoipa::path(get, path = "/v1/nodes/{node}/console/log", responses((status = OK, content_type = "application/octet-stream")))]
async fn console_log(caller: Caller, Path(node): Path<String>) -> Answer {
    let held = Held::by(&caller, &node)?;
    let log = caller.site.consoles.log((held.lease.id, held.node.id)).await;
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], log).into_response())
}

/// A stream to port 22 of a held node that runs from a volume. It can reach nothing else.
#[utoipa::path(get, path = "/v1/nodes/{node}/tunnel", responses((status = SWITCHING_PROTOCOLS)))]
async fn open_tunnel(caller: Caller, Path(node): Path<String>, request: Request) -> Answer {
    let held = Held::by(&caller, &node)?;
    let name = &held.node.name;
    let export = match caller.state.machines[held.node.id].boot.map(|boot| &caller.state.exports[boot.export]) {
        _ if held.node.is_simulated() => {
            return Err(Failure::conflict(format!("{name} is simulated, so nothing runs on it")));
        }
        Some(export) if export.state == ExportState::Open => export.clone(),
        Some(_) => {
            return Err(Failure::conflict(format!(
                "{name} has not booted yet; `rackshare node show {name}` follows it"
            )));
        }
        None => {
            return Err(Failure::conflict(format!(
                "{name} runs no volume; `rackshare node boot {name} --image IMAGE` starts one"
            )));
        }
    };
    let client = upgrade(request)?;
    let mut stream = caller.site.link.open_at(export.provisioner, StreamJob::Tunnel { export: export.id.0 }).await?;
    provisioning::reply(&mut stream).await?;
    held.serve(caller, "node.tunnel", client, |mut client| async move {
        tokio::io::copy_bidirectional(&mut client, &mut stream).await
    })
    .await
}
