//! Both ends of the socket through which the tenant's commands reach a running enclave: a line of JSON each way.

use crate::folder::Folder;
use crate::run::Enclave;
use crate::{Config, Status};
use anyhow::{Context, Result, anyhow};
use rackshare_api::provisioning::{ScanOrder, Since};
use rackshare_findings::{Observed, Plan};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const MAX_LINE_BYTES: u64 = 64 << 20;
/// Longer than a tunnel takes to fail.
const PATIENCE: Duration = Duration::from_secs(15);

type Stream = BufReader<UnixStream>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Status,
    Restart(String),
    Login(String),
    /// After the reply, the connection leads to the node's port 22.
    Tunnel(String),
    /// Of a node's volume, or else of the image. A second reply has the result, and hanging up calls it off.
    Scan {
        node: Option<String>,
        plan: Plan,
        since: Since,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Login {
    pub user: String,
    /// Another whenever the node's host key may be.
    pub instance: Uuid,
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes()).await?)
}

async fn receive<T: DeserializeOwned>(stream: &mut Stream) -> Result<T> {
    tokio::time::timeout(PATIENCE, wait_for(stream)).await?
}

async fn wait_for<T: DeserializeOwned>(stream: &mut Stream) -> Result<T> {
    let mut line = String::new();
    stream.take(MAX_LINE_BYTES).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

async fn reply(stream: &mut (impl AsyncWrite + Unpin), outcome: Result<impl Serialize>) -> Result<()> {
    send(stream, &outcome.map_err(|error| format!("{error:#}"))).await
}

pub(crate) async fn serve(listener: UnixListener, enclave: &Arc<Enclave>) -> Infallible {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(answer(BufReader::new(stream), enclave.clone()))),
            Err(error) => {
                tracing::warn!("cannot take a command: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn answer(mut stream: Stream, enclave: Arc<Enclave>) -> Result<()> {
    let (terms, export_of) = (&enclave.terms, |node: &str| enclave.state.borrow().export_of(node));
    match receive(&mut stream).await? {
        Request::Status => {
            let status = enclave.state.borrow().status(true, terms.allowed.is_some());
            reply(&mut stream, Ok(status)).await
        }
        Request::Restart(node) => reply(&mut stream, enclave.change(|state| state.restart(&node))).await,
        Request::Login(node) => {
            reply(&mut stream, export_of(&node).map(|instance| Login { user: terms.user.clone(), instance })).await
        }
        Request::Tunnel(node) => match async { Ok(enclave.provisioner.tunnel(export_of(&node)?).await?) }.await {
            Ok(tunnel) => {
                reply(&mut stream, Ok(())).await?;
                Ok(tunnel.relay(&mut stream).await?)
            }
            Err(error) => reply(&mut stream, Err::<(), _>(error)).await,
        },
        Request::Scan { node, plan, since } => {
            let disk = enclave.state.borrow().disk_of(node.as_deref());
            reply(&mut stream, disk.as_ref().map(drop).map_err(|error| anyhow!("{error}"))).await?;
            let key = terms.passphrase.clone();
            let order = ScanOrder { id: Uuid::new_v4(), tenant: Uuid::nil(), disk: disk?, plan, since, key };
            scan(stream, &enclave, order).await;
            Ok(())
        }
    }
}

async fn scan(stream: Stream, enclave: &Enclave, order: ScanOrder) {
    let ((mut reader, mut writer), hung_up) = (stream.into_inner().into_split(), CancellationToken::new());
    let listen = async {
        _ = reader.read_u8().await;
        hung_up.cancel();
    };
    let deliver = async |outcome: Result<Observed, _>| reply(&mut writer, outcome.map_err(Into::into)).await.is_ok();
    tokio::join!(listen, enclave.provisioner.scan(order, &hung_up, deliver));
}

/// An enclave, as another process of its owner reaches it.
pub struct Remote(Folder);

impl Remote {
    pub fn of(config: &Config) -> Result<Self> {
        Folder::open(&config.data).map(Self)
    }

    async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<(T, Stream)> {
        let exchange = async {
            let mut stream = BufReader::new(UnixStream::connect(self.0.socket()).await?);
            send(&mut stream, &request).await?;
            anyhow::Ok((receive::<Result<T, String>>(&mut stream).await?, stream))
        };
        let (outcome, stream) =
            exchange.await.context("the enclave does not answer; is `rackshare enclave run` running?")?;
        Ok((outcome.map_err(|refusal| anyhow!(refusal))?, stream))
    }

    /// From its files, if it does not answer.
    pub async fn status(&self) -> Result<Status> {
        match self.ask(Request::Status).await {
            Ok((status, _)) => Ok(status),
            Err(error) => Ok(self.0.load()?.ok_or(error)?.status(false, false)),
        }
    }

    pub async fn restart(&self, node: &str) -> Result<()> {
        self.ask::<()>(Request::Restart(node.into())).await?;
        Ok(())
    }

    pub async fn login(&self, node: &str) -> Result<Login> {
        Ok(self.ask(Request::Login(node.into())).await?.0)
    }

    /// Scans a node's volume, or without a node the image.
    pub async fn scan(&self, node: Option<&str>, plan: Plan, since: Since) -> Result<Observed> {
        let ((), mut stream) = self.ask(Request::Scan { node: node.map(Into::into), plan, since }).await?;
        let outcome = wait_for::<Result<Observed, String>>(&mut stream).await;
        outcome.context("the enclave stopped during the scan")?.map_err(|reason| anyhow!(reason))
    }

    /// A connection to the node's port 22.
    pub async fn tunnel(&self, node: &str) -> Result<BufReader<UnixStream>> {
        Ok(self.ask::<()>(Request::Tunnel(node.into())).await?.1)
    }
}
