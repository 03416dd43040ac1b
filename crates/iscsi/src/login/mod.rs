//! The login phase (RFC 7143, section 6).
//!
//! An unknown target, a wrong secret and a wrong initiator name all get a challenge and then the same refusal, so a
//! stranger cannot tell which targets exist.

mod chap;
mod parameters;

use std::net::SocketAddr;
use std::sync::Arc;
use std::{io, mem};

use bytes::Bytes;

use self::chap::Challenge;
pub(crate) use self::parameters::Parameters;
use crate::Login;
use crate::export::{Export, Exports, Identity, Seat};
use crate::pdu::{Header, Pdu, field, opcode, violation};
use crate::target::MAX_NAME_BYTES;
use crate::text::{self, Answers, offers};
use crate::wire::{DEFAULT_SEGMENT, Wire};

const MAX_PACKETS: usize = 16;

const TRANSIT: u8 = 0x80;
const CONTINUE: u8 = 0x40;
const SECURITY: u8 = 0;
const OPERATIONAL: u8 = 1;
const FULL_FEATURE: u8 = 3;

/// The text is for our log. The initiator gets only the status.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("{0}")]
    Authentication(&'static str),
    #[error("the protocol version is not 0")]
    Version,
    #[error("the initiator's or the target's name is missing")]
    MissingName,
    #[error("it tried to add a connection to a session")]
    NoSuchSession,
    #[error("the target was removed")]
    Removed,
    #[error("another server has taken the disk")]
    Fenced,
}

impl Refusal {
    /// Class and detail.
    fn status(&self) -> [u8; 2] {
        match self {
            Self::Malformed(_) => [2, 0x00],
            Self::Authentication(_) => [2, 0x01],
            Self::Removed => [2, 0x04],
            Self::Version => [2, 0x05],
            Self::MissingName => [2, 0x07],
            Self::NoSuchSession => [2, 0x0a],
            // "Service unavailable", which initiators take as a reason to try again.
            Self::Fenced => [3, 0x01],
        }
    }
}

#[derive(Default)]
enum Proof {
    #[default]
    NeedsMethod,
    NeedsAlgorithm,
    NeedsResponse(Challenge),
    Given(Arc<Export>),
}

#[derive(Default)]
struct Negotiation {
    stage: u8,
    /// Of a request that continues in the next packet.
    text: Vec<u8>,
    initiator: String,
    /// Nothing for discovery.
    target: Option<String>,
    proof: Proof,
    parameters: Parameters,
    segment_declared: bool,
}

/// Returns with the last response queued.
pub(crate) async fn run(wire: &mut Wire, peer: SocketAddr, exports: &Exports) -> io::Result<(Arc<Seat>, Parameters)> {
    let mut negotiation = Negotiation::default();
    let mut packets = 0;
    while packets < MAX_PACKETS {
        let Some(request) = wire.input.next()? else {
            wire.transfer(false).await?;
            continue;
        };
        packets += 1;
        if request.header.opcode() != opcode::LOGIN {
            return Err(violation("a packet came before the login was complete"));
        }
        wire.output.exp_cmd_sn = request.header.word(field::CMD_SN);
        let isid = request.header.bytes(field::ISID);
        let response =
            |flags| Header::new(opcode::LOGIN_RESPONSE, flags, request.header.task_tag()).with(field::ISID, isid);

        let refusal = match negotiation.step(&request, exports) {
            Err(refusal) => refusal,
            Ok((flags, answers)) if negotiation.stage != FULL_FEATURE => {
                wire.output.send(response(flags), &answers);
                continue;
            }
            Ok(_) if matches!(&negotiation.proof, Proof::Given(export) if export.is_fenced()) => Refusal::Fenced,
            Ok((flags, answers)) => match negotiation.take_seat(isid, peer).await {
                None => Refusal::Removed,
                Some(seat) => {
                    // Nothing refers to the session's handle later, since no connection can be added.
                    let handle: u16 = rand::random_range(1..=u16::MAX);
                    wire.output.send(response(flags).with(field::TSIH, handle.to_be_bytes()), &answers);
                    wire.start_session(parameters::MAX_SEGMENT, negotiation.parameters.digests);
                    return Ok((seat, negotiation.parameters));
                }
            },
        };
        tracing::info!(%peer, initiator = ?negotiation.initiator, name = ?negotiation.target, %refusal, "iSCSI login refused");
        wire.output.send(response(0).with(field::LOGIN_STATUS, refusal.status()), &[]);
        wire.say_farewell().await;
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal));
    }
    Err(violation("the login took too many packets"))
}

impl Negotiation {
    /// Returns the response's flags and text.
    fn step(&mut self, request: &Pdu, exports: &Exports) -> Result<(u8, Bytes), Refusal> {
        let flags = request.header.flags();
        let (stage, next_stage) = (flags >> 2 & 3, flags & 3);
        self.check(&request.header, stage)?;
        if self.text.len() + request.data.len() > text::MAX_BYTES {
            return Err(Refusal::Malformed("the login text is too long"));
        }
        self.text.extend_from_slice(request.data);
        if flags & CONTINUE != 0 {
            return Ok((stage << 2, Bytes::new()));
        }

        let answers = self.answer(exports)?;
        if flags & TRANSIT == 0 || !matches!(self.proof, Proof::Given(_)) {
            return Ok((stage << 2, answers));
        }
        if next_stage <= stage || ![OPERATIONAL, FULL_FEATURE].contains(&next_stage) {
            return Err(Refusal::Malformed("the next stage is not valid"));
        }
        self.stage = next_stage;
        Ok((TRANSIT | stage << 2 | next_stage, answers))
    }

    fn check(&self, request: &Header, stage: u8) -> Result<(), Refusal> {
        if request.bytes(field::VERSION_MIN) != [0] {
            Err(Refusal::Version)
        } else if request.bytes(field::TSIH) != [0, 0] {
            Err(Refusal::NoSuchSession)
        } else if stage == self.stage {
            Ok(())
        } else if self.stage == SECURITY {
            Err(Refusal::Authentication("it skipped authentication"))
        } else {
            Err(Refusal::Malformed("the stage is not the agreed one"))
        }
    }

    fn answer(&mut self, exports: &Exports) -> Result<Bytes, Refusal> {
        let text = mem::take(&mut self.text);
        let pairs = text::parse(&text).ok_or(Refusal::Malformed("the login text is not key=value pairs"))?;
        let value = |wanted: &str| pairs.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value);
        let mut answers = Answers::default();

        // Only the first request names the parties: they cannot change after authentication.
        if matches!(self.proof, Proof::NeedsMethod) {
            let name = |key| {
                let name = value(key).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
                name.map(str::to_ascii_lowercase).ok_or(Refusal::MissingName)
            };
            self.initiator = name("InitiatorName")?;
            if value("SessionType") != Some("Discovery") {
                self.target = Some(name("TargetName")?);
                answers.push("TargetPortalGroupTag", 1);
            }
        }
        self.authenticate(&value, exports, &mut answers)?;

        for (key, value) in &pairs {
            let settled = ["InitiatorName", "InitiatorAlias", "TargetName", "SessionType", "AuthMethod"];
            if !settled.contains(key) && !key.starts_with("CHAP_") {
                let refusal = Refusal::Malformed("it gave a key an invalid value");
                self.parameters.negotiate(key, value, &mut answers).ok_or(refusal)?;
            }
        }
        if self.stage == OPERATIONAL && !mem::replace(&mut self.segment_declared, true) {
            answers.push("MaxRecvDataSegmentLength", parameters::MAX_SEGMENT);
        }
        let answers = answers.into_bytes();
        if answers.len() > DEFAULT_SEGMENT { Err(Refusal::Malformed("it offered too many keys")) } else { Ok(answers) }
    }

    fn authenticate<'a>(
        &mut self,
        value: &dyn Fn(&str) -> Option<&'a str>,
        exports: &Exports,
        answers: &mut Answers,
    ) -> Result<(), Refusal> {
        let offered = |key, choice| value(key).is_some_and(|list| offers(list, choice));
        self.proof = match &self.proof {
            Proof::Given(_) => return Ok(()),
            Proof::NeedsMethod if offered("AuthMethod", "CHAP") => {
                answers.push("AuthMethod", "CHAP");
                Proof::NeedsAlgorithm
            }
            Proof::NeedsAlgorithm if offered("CHAP_A", chap::MD5) => Proof::NeedsResponse(Challenge::issue(answers)),
            Proof::NeedsMethod | Proof::NeedsAlgorithm => {
                return Err(Refusal::Authentication("it did not offer CHAP with MD5"));
            }
            Proof::NeedsResponse(_) if value("CHAP_C").is_some() => {
                return Err(Refusal::Authentication("it asked for mutual CHAP"));
            }
            Proof::NeedsResponse(challenge) => {
                let (user, response) = (value("CHAP_N").unwrap_or_default(), value("CHAP_R").unwrap_or_default());
                Proof::Given(self.find_export(exports, |export| challenge.is_met(&export.target, user, response))?)
            }
        };
        Ok(())
    }

    /// Discovery finds the one target whose credentials the caller holds.
    fn find_export(&self, exports: &Exports, is_proven: impl Fn(&Export) -> bool) -> Result<Arc<Export>, Refusal> {
        let mut candidates = match &self.target {
            Some(name) => vec![exports.get(name).ok_or(Refusal::Authentication("this portal has no such target"))?],
            None => exports.all(),
        };
        candidates.retain(|export| is_proven(export));
        if candidates.is_empty() {
            return Err(Refusal::Authentication("the CHAP user or secret is wrong"));
        }
        let allows = |export: &Arc<Export>| {
            export.target.initiator.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&self.initiator))
        };
        candidates.into_iter().find(allows).ok_or(Refusal::Authentication("the target is for another initiator"))
    }

    async fn take_seat(&self, isid: [u8; 6], peer: SocketAddr) -> Option<Arc<Seat>> {
        let Proof::Given(export) = &self.proof else { return None };
        let discovery = self.target.is_none();
        let seat = Seat::take(export.clone(), Identity { initiator: self.initiator.clone(), isid, discovery }).await?;
        if let Some(on_login) = export.target.on_login.as_ref().filter(|_| !discovery) {
            on_login(&Login { initiator: self.initiator.clone(), peer });
        }
        Some(seat)
    }
}
