//! The encrypted channel from a verifier to a stage, by the Noise pattern NX.
//!
//! The handshake proves the verifier's key to the stage. The stage has no key: its quote over the handshake's hash says
//! who it is.

use rackshare_tpm::{Blob, Channel, Digest, VerifierKey};
use snow::params::DHChoice;
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::{Builder, HandshakeState, TransportState};
use std::io::{self, BufRead, Read};

const PATTERN: &str = "Noise_NX_25519_ChaChaPoly_SHA256";
const MAX_FRAME_BYTES: usize = u16::MAX as usize;
const TAG_BYTES: usize = 16;
pub const MAX_PIECE_BYTES: usize = MAX_FRAME_BYTES - TAG_BYTES;

fn builder<'a>() -> Result<Builder<'a>, snow::Error> {
    Builder::new(PATTERN.parse()?).prologue(b"rackshare stage")
}

fn broken(error: snow::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the encrypted channel is broken: {error}"))
}

/// Why a verifier asks for proof. The handshake carries it, so nobody between the two can change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Examine,
    /// Keys will follow. Any other kernel could find the channel's own in memory, so from now on the stage starts only
    /// what this verifier has sealed.
    Start,
}

fn say(handshake: &mut HandshakeState, payload: &[u8]) -> Result<Blob, snow::Error> {
    let mut message = [0; 128];
    handshake.write_message(payload, &mut message).map(|length| Blob::from(&message[..length]))
}

/// The stage's half of a handshake that has begun.
pub struct Greeter(HandshakeState);

impl Greeter {
    /// Also gives the greeting to send.
    pub fn new() -> io::Result<(Self, Blob)> {
        let mut handshake = builder().and_then(Builder::build_initiator).map_err(broken)?;
        let greeting = say(&mut handshake, &[]).map_err(broken)?;
        Ok((Self(handshake), greeting))
    }

    pub fn finish(mut self, reply: &[u8]) -> io::Result<(Seal, Purpose)> {
        let mut payload = [0];
        self.0.read_message(reply, &mut payload).map_err(broken)?;
        let purpose = if payload == [Purpose::Examine as u8] { Purpose::Examine } else { Purpose::Start };
        let verifier = self.0.get_remote_static().expect("NX has sent it").into();
        Ok((Seal::of(self.0, verifier).map_err(broken)?, purpose))
    }
}

pub struct Seal {
    transport: TransportState,
    pub verifier: VerifierKey,
    pub channel: Channel,
}

impl Seal {
    /// The verifier's half. Also gives the reply to send.
    pub fn accept(private_key: &Digest, greeting: &[u8], purpose: Purpose) -> io::Result<(Self, Blob)> {
        let accept = || {
            let mut handshake = builder()?.local_private_key(private_key)?.build_responder()?;
            handshake.read_message(greeting, &mut [])?;
            let reply = say(&mut handshake, &[purpose as u8])?;
            let mut pair = DefaultResolver.resolve_dh(&DHChoice::Curve25519).expect("the feature is on");
            pair.set(private_key);
            Ok((Self::of(handshake, pair.pubkey().into())?, reply))
        };
        accept().map_err(broken)
    }

    fn of(handshake: HandshakeState, verifier: Blob) -> Result<Self, snow::Error> {
        let channel = Channel(handshake.get_handshake_hash().into());
        Ok(Self { transport: handshake.into_transport_mode()?, verifier: VerifierKey(verifier), channel })
    }

    /// The next frame, of a piece of at most [`MAX_PIECE_BYTES`].
    pub fn wrap(&mut self, piece: &[u8]) -> Vec<u8> {
        let length = u16::try_from(piece.len() + TAG_BYTES).expect("the piece fits a frame");
        let mut frame = length.to_be_bytes().to_vec();
        frame.resize(2 + usize::from(length), 0);
        self.transport.write_message(piece, &mut frame[2..]).expect("it has room");
        frame
    }

    /// Reads no frame before one is needed, so that what follows them stays in `frames`.
    pub fn open(&mut self, frames: impl Read) -> impl BufRead {
        Opened { seal: self, frames, frame: Vec::new(), piece: Vec::new(), taken: 0 }
    }
}

struct Opened<'a, R> {
    seal: &'a mut Seal,
    frames: R,
    frame: Vec<u8>,
    piece: Vec<u8>,
    taken: usize,
}

impl<R: Read> BufRead for Opened<'_, R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.taken == self.piece.len() {
            let mut length = [0; 2];
            self.frames.read_exact(&mut length)?;
            self.frame.resize(u16::from_be_bytes(length).into(), 0);
            self.frames.read_exact(&mut self.frame)?;
            self.piece.resize(self.frame.len().saturating_sub(TAG_BYTES), 0);
            // Nothing of a frame that fails is left to be read.
            self.taken = self.piece.len();
            self.seal.transport.read_message(&self.frame, &mut self.piece).map_err(broken)?;
            self.taken = 0;
        }
        Ok(&self.piece[self.taken..])
    }

    fn consume(&mut self, bytes: usize) {
        self.taken += bytes;
    }
}

impl<R: Read> Read for Opened<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Seal, Seal) {
        let (greeter, greeting) = Greeter::new().unwrap();
        let (verifier, reply) = Seal::accept(&Digest([7; 32]), &greeting, Purpose::Start).unwrap();
        let (stage, purpose) = greeter.finish(&reply).unwrap();
        assert_eq!(purpose, Purpose::Start);
        (verifier, stage)
    }

    #[test]
    fn both_ends_agree_on_the_key_and_on_a_channel_that_no_other_pair_has() {
        let ((verifier, stage), (again, _)) = (pair(), pair());
        assert_eq!((&verifier.verifier, &verifier.channel), (&stage.verifier, &stage.channel));
        assert_eq!(again.verifier, stage.verifier);
        assert_ne!(again.channel, stage.channel);
    }

    #[test]
    fn frames_open_only_unchanged_in_order_and_on_their_own_channel() {
        let read = |stage: &mut Seal, frames: &[u8]| {
            let mut text = [0; 8];
            stage.open(frames).read_exact(&mut text).map(|()| text).ok()
        };
        let (mut verifier, mut stage) = pair();
        let [first, second] = [b"some", b"keys"].map(|piece| verifier.wrap(piece));
        let frames = [&first[..], &second].concat();
        let mut changed = frames.clone();
        changed[3] ^= 1;
        assert_eq!(read(&mut pair().1, &frames), None);
        assert_eq!(read(&mut stage, &changed), None);
        assert_eq!(read(&mut stage, &[second, first].concat()), None);
        assert_eq!(read(&mut stage, &frames), Some(*b"somekeys"));
    }
}
