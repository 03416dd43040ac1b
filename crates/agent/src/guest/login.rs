//! The initiator's half of an iSCSI login with CHAP (RFC 7143, section 6), in the four steps that our target takes.

use super::transport::Parameter;
use anyhow::{Context, Result, bail, ensure};
use md5::{Digest, Md5};
use rackshare_stage::Login;
use std::collections::BTreeMap;

pub(super) const HEADER_BYTES: usize = 48;
pub(super) const MAX_SEGMENT: u32 = 256 << 10;

const IMMEDIATE_LOGIN: u8 = 0x43;
const LOGIN_RESPONSE: u8 = 0x23;
// The transit bit, this stage and the next.
const SECURITY: u8 = 0;
const SECURITY_TO_OPERATIONAL: u8 = 0x81;
const OPERATIONAL_TO_FULL_FEATURE: u8 = 0x87;
/// Always the same, so that the target ends this machine's earlier session, even one from before a reboot.
const SESSION_ID: [u8; 6] = [0x80, b'r', b'a', b'c', 0, 0];

/// `exchange` sends a request and returns the response. The result is what the kernel must be told.
pub(super) fn negotiate(
    login: &Login,
    mut exchange: impl FnMut(&[u8; HEADER_BYTES], &[u8]) -> Result<Vec<u8>>,
) -> Result<[(Parameter, u32); 6]> {
    let mut next_status = 0_u32;
    let mut step = |flags: u8, offers: &[String]| {
        let text: String = offers.iter().flat_map(|offer| [offer, "\0"]).collect();
        let mut header = [0; HEADER_BYTES];
        header[..2].copy_from_slice(&[IMMEDIATE_LOGIN, flags]);
        header[4..8].copy_from_slice(&u32::try_from(text.len())?.to_be_bytes());
        header[8..14].copy_from_slice(&SESSION_ID);
        header[28..32].copy_from_slice(&next_status.to_be_bytes());
        let (status_number, answers) = parse(&exchange(&header, text.as_bytes())?, flags)?;
        next_status = status_number.wrapping_add(1);
        anyhow::Ok(answers)
    };

    let names = [format!("InitiatorName={}", login.initiator_iqn), format!("TargetName={}", login.target_iqn)];
    step(SECURITY, &[&names[..], &["SessionType=Normal".into(), "AuthMethod=CHAP".into()]].concat())?;
    let challenge = step(SECURITY, &["CHAP_A=5".into()])?;
    let proof = Md5::new()
        .chain_update([challenge.get("CHAP_I")?.parse::<u8>()?])
        .chain_update(&login.chap_secret)
        .chain_update(hex::decode(challenge.get("CHAP_C")?.trim_start_matches("0x"))?)
        .finalize();
    step(
        SECURITY_TO_OPERATIONAL,
        &[format!("CHAP_N={}", login.chap_user), format!("CHAP_R=0x{}", hex::encode(proof))],
    )?;

    let offers = [
        format!("MaxRecvDataSegmentLength={MAX_SEGMENT}"),
        format!("MaxBurstLength={}", 64 * MAX_SEGMENT - 1024),
        format!("FirstBurstLength={MAX_SEGMENT}"),
        "InitialR2T=No".into(),
        "ImmediateData=Yes".into(),
        "DefaultTime2Wait=0".into(),
    ];
    let agreed = step(OPERATIONAL_TO_FULL_FEATURE, &offers)?;
    Ok([
        (Parameter::MaxTransmitLength, agreed.get("MaxRecvDataSegmentLength")?.parse()?),
        (Parameter::MaxBurst, agreed.get("MaxBurstLength")?.parse()?),
        (Parameter::FirstBurst, agreed.get("FirstBurstLength")?.parse()?),
        (Parameter::InitialR2t, (agreed.get("InitialR2T")? == "Yes").into()),
        (Parameter::ImmediateData, (agreed.get("ImmediateData")? == "Yes").into()),
        (Parameter::ExpectedStatusNumber, next_status),
    ])
}

struct Answers(BTreeMap<String, String>);

impl Answers {
    fn get(&self, key: &str) -> Result<&str> {
        self.0.get(key).map(String::as_str).with_context(|| format!("the target did not give {key}"))
    }
}

/// Returns the response's status number too.
fn parse(packet: &[u8], flags: u8) -> Result<(u32, Answers)> {
    let (header, text) = packet.split_first_chunk::<HEADER_BYTES>().context("the answer is cut short")?;
    ensure!(header[0] & 0x3f == LOGIN_RESPONSE, "the answer is no login response");
    match header[36..38] {
        [0, _] => ensure!(header[1] == flags, "the target did not go on to the next stage"),
        [2, 1] => bail!("the target does not serve this volume to this machine"),
        [3, _] => bail!("the target is unavailable"),
        _ => bail!("the target refused, with status 0x{}", hex::encode(&header[36..38])),
    }
    let length = usize::from(u16::from_be_bytes([header[6], header[7]]));
    let text = str::from_utf8(text.get(..length).context("the answer is cut short")?)?;
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    let answers = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    Ok((u32::from_be_bytes(header[24..28].try_into()?), Answers(answers)))
}
