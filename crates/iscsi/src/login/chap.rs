//! CHAP with MD5 (RFC 1994), the one algorithm that every initiator has.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use crate::Target;
use crate::text::Answers;

pub(super) const MD5: &str = "5";

pub(super) struct Challenge {
    id: u8,
    bytes: [u8; 16],
}

impl Challenge {
    pub(super) fn issue(answers: &mut Answers) -> Self {
        let challenge = Self { id: rand::random(), bytes: rand::random() };
        // iPXE hashes each key as it meets it, so the order matters.
        answers.push("CHAP_A", MD5);
        answers.push("CHAP_I", challenge.id);
        answers.push("CHAP_C", format_args!("0x{}", hex::encode(challenge.bytes)));
        challenge
    }

    pub(super) fn is_met(&self, target: &Target, user: &str, response: &str) -> bool {
        let secret = target.chap_secret.expose_secret();
        let expected = Md5::new().chain_update([self.id]).chain_update(secret).chain_update(self.bytes).finalize();
        let response = decode(response).unwrap_or_default();
        (expected[..].ct_eq(&response) & target.chap_user.as_bytes().ct_eq(user.as_bytes())).into()
    }
}

fn decode(value: &str) -> Option<Vec<u8>> {
    match value.split_at_checked(2)? {
        // A leading zero digit may be left out.
        ("0x" | "0X", digits) => hex::decode(format!("{}{digits}", "0".repeat(digits.len() % 2))).ok(),
        ("0b" | "0B", digits) => STANDARD.decode(digits).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn responses_come_in_hex_or_base64() {
        for spelling in ["0x0abc", "0XABC", "0bCrw="] {
            assert_eq!(decode(spelling), Some(vec![0x0a, 0xbc]));
        }
        for spelling in ["", "0", "abcd", "0xzz", "€"] {
            assert_eq!(decode(spelling), None);
        }
    }
}
