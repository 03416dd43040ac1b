//! Both ends of the socket through which the tenant's commands reach a running enclave: a line of JSON each way.

use crate::folder::Folder;
use crate::run::Enclave;
use crate::{Config, Status};
use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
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
}

#[derive(Serialize, Deserialize)]
pub struct Login {
    pub user: String,
    /// Another whenever the node's host key may be.
    pub instance: Uuid,
}

async fn send(stream: &mut Stream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes()).await?)
}

async fn receive<T: DeserializeOwned>(stream: &mut Stream) -> Result<T> {
    let mut line = String::new();
    tokio::time::timeout(PATIENCE, stream.take(MAX_LINE_BYTES).read_line(&mut line)).await??;
    Ok(serde_json::from_str(&line)?)
}

async fn reply(stream: &mut Stream, outcome: Result<impl Serialize>) -> Result<()> {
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
    }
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

    /// A connection to the node's port 22.
    pub async fn tunnel(&self, node: &str) -> Result<BufReader<UnixStream>> {
        Ok(self.ask::<()>(Request::Tunnel(node.into())).await?.1)
    }
}
