//! A connection's socket and buffers. One system call carries many packets each way.

mod input;
mod output;
mod resident;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use tokio::net::TcpStream;

use self::input::Input;
pub(crate) use self::output::Output;
pub(crate) use self::resident::Resident;

/// The longest data segment before another length is declared.
pub(crate) const DEFAULT_SEGMENT: usize = 8192;
/// How many commands an initiator may have outstanding.
pub(crate) const WINDOW: u32 = 64;

const FAREWELL_TIME_LIMIT: Duration = Duration::from_secs(1);

/// Which parts of a packet are followed by their CRC32C.
#[derive(Clone, Copy, Default)]
pub(crate) struct Digests {
    pub(crate) header: bool,
    pub(crate) data: bool,
}

pub(crate) struct Wire {
    stream: TcpStream,
    pub(crate) input: Input,
    pub(crate) output: Output,
}

impl Wire {
    pub(crate) fn new(stream: TcpStream) -> io::Result<Self> {
        // Closing resets, so that no socket lingers and keeps its network namespace alive.
        stream.set_zero_linger()?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, input: Input::new(), output: Output::new() })
    }

    /// Leaves this runtime. Call the result in another.
    pub(crate) fn detach(self) -> io::Result<impl FnOnce() -> io::Result<Self>> {
        let (stream, input, output) = (self.stream.into_std()?, self.input, self.output);
        Ok(|| Ok(Self { stream: TcpStream::from_std(stream)?, input, output }))
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    /// Applies what the login agreed to the packets that follow it.
    pub(crate) fn start_session(&mut self, max_segment: usize, digests: Digests) {
        (self.input.max_segment, self.input.digests, self.output.digests) = (max_segment, digests, digests);
    }

    /// Sends what it can, and waits until something was read or, if `wants_room`, all was sent. Safe to cancel.
    pub(crate) async fn transfer(&mut self, wants_room: bool) -> io::Result<()> {
        poll_fn(|context| {
            let is_sent = self.output.poll_send(&self.stream, context)?.is_ready();
            let has_read = !self.output.is_overfull() && self.input.poll_read(&mut self.stream, context)?.is_ready();
            if has_read || is_sent && wants_room { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Gives the peer a moment to read our last words and hang up, since our reset could overtake them.
    pub(crate) async fn say_farewell(&mut self) {
        let until_hung_up = async {
            self.input.discard();
            while self.transfer(false).await.is_ok() {
                self.input.discard();
            }
        };
        let _ = tokio::time::timeout(FAREWELL_TIME_LIMIT, until_hung_up).await;
    }
}
