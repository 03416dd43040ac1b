//! A node's live serial console.

use crate::output::{note, unless_closed};
use crate::terminal::{Modes, interruption};
use crate::wait::{PAUSE, patiently};
use anyhow::{Context, Result, bail};
use rackshare_api::{Client, Stream};
use std::future::pending;
use std::io::IsTerminal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{Receiver, Sender, channel};

/// Ctrl-]
const ESCAPE: u8 = 0x1d;

pub(super) async fn attach(client: &Client, node: &str) -> Result<()> {
    let stream = client.console(node).await?;
    let interruption = interruption()?;
    let _raw = Modes::change(|modes| {
        // Our own remarks still need their line ends translated, and a console's are none the worse for it.
        let output_modes = modes.output_modes;
        modes.make_raw();
        modes.output_modes = output_modes;
    })?;
    if std::io::stdin().is_terminal() {
        note(format_args!("Connected to the console of {node}. Leave with Ctrl-]."));
    }
    let (sender, keys) = channel(64);
    let escape = async {
        read_keys(sender).await;
        // What was typed before it is still sent, unless the console is down.
        tokio::time::sleep(PAUSE).await;
    };
    tokio::select! {
        outcome = stay_connected(client, node, stream, keys) => outcome,
        () = escape => Ok(()),
        () = interruption => bail!("interrupted"),
    }
}

/// Returns at the escape key. The end of the input ends nothing, for the answer to it is still to come.
async fn read_keys(sender: Sender<Vec<u8>>) {
    let (mut stdin, mut buffer) = (tokio::io::stdin(), [0; 4096]);
    while let Ok(count @ 1..) = stdin.read(&mut buffer).await {
        let escape = buffer[..count].iter().position(|key| *key == ESCAPE);
        if sender.send(buffer[..escape.unwrap_or(count)].to_vec()).await.is_err() || escape.is_some() {
            return;
        }
    }
    pending().await
}

async fn stay_connected(client: &Client, node: &str, mut stream: Stream, mut keys: Receiver<Vec<u8>>) -> Result<()> {
    while let End::Dropped = converse(stream, &mut keys).await? {
        tokio::time::sleep(PAUSE).await;
        stream = patiently(async || client.console(node).await).await.context("the console has closed")?;
        note("[the console was reconnected]");
    }
    Ok(())
}

enum End {
    Dropped,
    UserLeft,
}

async fn converse(stream: Stream, keys: &mut Receiver<Vec<u8>>) -> Result<End> {
    let (mut from_node, mut to_node) = tokio::io::split(stream);
    let typing = async {
        while let Some(typed) = keys.recv().await {
            if to_node.write_all(&typed).await.and(to_node.flush().await).is_err() {
                // The other half sees the drop too, once it has shown all that came before.
                return pending().await;
            }
        }
    };
    let showing = async {
        let (mut stdout, mut buffer) = (tokio::io::stdout(), [0; 16 << 10]);
        while let Ok(count @ 1..) = from_node.read(&mut buffer).await {
            if let failure @ Err(_) = stdout.write_all(&buffer[..count]).await.and(stdout.flush().await) {
                return unless_closed(failure).map(|()| End::UserLeft);
            }
        }
        Ok(End::Dropped)
    };
    tokio::select! {
        () = typing => Ok(End::UserLeft),
        end = showing => end,
    }
}
