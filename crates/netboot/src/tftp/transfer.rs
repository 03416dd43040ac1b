//! One request and its transfer, without sockets.

use bytes::Bytes;
use std::time::Duration;
use tokio::time::Instant;

const READ: u8 = 1;
const WRITE: u8 = 2;
pub(super) const DATA: u8 = 3;
pub(super) const ACK: u8 = 4;
pub(super) const ERROR: u8 = 5;
const OPTION_ACK: u8 = 6;

const DEFAULT_BLOCK_BYTES: usize = 512;
const MIN_BLOCK_BYTES: usize = 8;
/// Fills an Ethernet frame. Firmware seldom reassembles fragments.
const MAX_BLOCK_BYTES: usize = 1468;
const MAX_WINDOW_BLOCKS: usize = 16;
/// Few enough for the receive ring of a firmware's NIC driver.
const BLOCKS_AHEAD: usize = 16;
/// A loss halves that, and it grows by one again after this many blocks.
const BLOCKS_TO_WIDEN: usize = 512;
/// Each further resend waits this much longer: a silent client is given up after 11 s.
const RESEND_STEP: Duration = Duration::from_millis(200);
const MAX_SENDS: u32 = 10;

pub(crate) enum Refusal {
    NotFound,
    ReadOnly,
    NotBinary,
}

impl Refusal {
    pub(super) fn packet(&self) -> Vec<u8> {
        let (code, message) = match self {
            Self::NotFound => (1, "no such file"),
            Self::ReadOnly => (2, "this server is read-only"),
            Self::NotBinary => (4, "use octet mode"),
        };
        [&[0, ERROR, 0, code], message.as_bytes(), &[0]].concat()
    }
}

pub(crate) enum Step {
    Send,
    Wait,
    End,
}

#[derive(PartialEq, Eq)]
pub(crate) struct Request {
    pub(super) name: String,
    options: Vec<(String, usize)>,
}

impl Request {
    /// `None` for a malformed one.
    pub(crate) fn parse(packet: &[u8]) -> Option<Result<Self, Refusal>> {
        let [0, operation @ (READ | WRITE), fields @ .., 0] = packet else { return None };
        let mut fields = fields.split(|byte| *byte == 0).map(String::from_utf8_lossy);
        let (name, mode) = (fields.next()?, fields.next()?);
        if *operation == WRITE {
            return Some(Err(Refusal::ReadOnly));
        }
        if !mode.eq_ignore_ascii_case("octet") {
            return Some(Err(Refusal::NotBinary));
        }
        let mut options = Vec::new();
        while let (Some(option), Some(value)) = (fields.next(), fields.next()) {
            options.extend(value.parse().map(|value| (option.into_owned(), value)));
        }
        Some(Ok(Self { name: name.into_owned(), options }))
    }
}

pub(crate) struct Transfer {
    file: Bytes,
    block_bytes: usize,
    window_blocks: usize,
    /// The client acknowledges each block, not each window.
    runs_ahead: bool,
    /// Sent in place of data until the client acknowledges it as block 0.
    option_ack: Option<Vec<u8>>,
    pub(super) acknowledged: usize,
    sent: usize,
    /// The last block ever sent, which the client may have although `sent` went back.
    furthest: usize,
    sends: u32,
    pub(super) resend_at: Instant,
}

impl Transfer {
    /// GRUB cannot ask for a window, but takes blocks that come before it has acknowledged the last. `may_run_ahead`
    /// sends them so, which spares it a round trip for each kilobyte.
    pub(crate) fn new(request: &Request, file: Bytes, may_run_ahead: bool) -> Self {
        let (mut block_bytes, mut window, mut accepted) = (DEFAULT_BLOCK_BYTES, None, String::new());
        for (option, value) in &request.options {
            let granted = match (option.to_ascii_lowercase().as_str(), *value) {
                ("blksize", asked @ MIN_BLOCK_BYTES..) => {
                    block_bytes = asked.min(MAX_BLOCK_BYTES);
                    block_bytes
                }
                ("windowsize", asked @ 1..) => *window.insert(asked.min(MAX_WINDOW_BLOCKS)),
                ("tsize", _) => file.len(),
                _ => continue,
            };
            accepted += &format!("{option}\0{granted}\0");
        }
        let runs_ahead = may_run_ahead && window.is_none();
        Self {
            file,
            block_bytes,
            window_blocks: window.unwrap_or(if runs_ahead { BLOCKS_AHEAD } else { 1 }),
            runs_ahead,
            option_ack: (!accepted.is_empty()).then(|| [&[0, OPTION_ACK], accepted.as_bytes()].concat()),
            acknowledged: 0,
            sent: 0,
            furthest: 0,
            sends: 0,
            resend_at: Instant::now(),
        }
    }

    /// The last block is short, and may be empty.
    fn blocks(&self) -> usize {
        self.file.len() / self.block_bytes + 1
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.option_ack.is_some()
    }

    pub(super) fn is_all_sent(&self) -> bool {
        self.furthest == self.blocks()
    }

    pub(crate) fn next_packets(&mut self) -> Vec<Vec<u8>> {
        self.sends += 1;
        self.resend_at = Instant::now() + RESEND_STEP * self.sends;
        if let Some(option_ack) = &self.option_ack {
            return vec![option_ack.clone()];
        }
        let first = if self.runs_ahead { self.sent } else { self.acknowledged } + 1;
        let last = self.blocks().min(self.acknowledged + self.window_blocks);
        (self.sent, self.furthest) = (last, self.furthest.max(last));
        (first..=last).map(|block| self.data_packet(block)).collect()
    }

    /// After a silence. False if the client has been silent for too long.
    pub(crate) fn go_back(&mut self) -> bool {
        if self.runs_ahead && !self.is_unanswered() {
            (self.sent, self.window_blocks) = (self.acknowledged, self.window_blocks.div_ceil(2));
        }
        self.sends < MAX_SENDS
    }

    fn data_packet(&self, block: usize) -> Vec<u8> {
        let bytes = &self.file[(block - 1) * self.block_bytes..self.file.len().min(block * self.block_bytes)];
        [&[0, DATA], &wire_number(block), bytes].concat()
    }

    pub(crate) fn receive(&mut self, packet: &[u8]) -> Step {
        match *packet {
            [0, ERROR, ..] => return Step::End,
            [0, ACK, 0, 0] if self.option_ack.is_some() => self.option_ack = None,
            [0, ACK, high, low] if self.option_ack.is_none() => {
                // Answering a repeated acknowledgement would double every later packet.
                let mut in_flight = self.acknowledged + 1..=self.furthest;
                let Some(block) = in_flight.find(|block| wire_number(*block) == [high, low]) else {
                    return Step::Wait;
                };
                (self.acknowledged, self.sent) = (block, self.sent.max(block));
                if self.runs_ahead && block.is_multiple_of(BLOCKS_TO_WIDEN) {
                    self.window_blocks = BLOCKS_AHEAD.min(self.window_blocks + 1);
                }
            }
            _ => return Step::Wait,
        }
        self.sends = 0;
        if self.acknowledged == self.blocks() { Step::End } else { Step::Send }
    }
}

/// Block numbers wrap around to 0.
pub(super) fn wire_number(block: usize) -> [u8; 2] {
    let [.., high, low] = block.to_be_bytes();
    [high, low]
}
