//! What of an agent's words may be passed on to the site, which stores and shows them.

use super::AgentError;
use rackshare_stage::Answer;
use serde_json::Value;

const MAX_ANSWER_BYTES: usize = 256 << 10;
const MAX_ENTRIES: usize = 512;
const MAX_TEXT_BYTES: usize = 1024;
/// For UEFI's boot entries and the TPM's key.
const MAX_HEX_BYTES: usize = 16 << 10;
const MAX_REASON_CHARS: usize = 500;
/// These two become evidence, which may have 1 MiB.
const MAX_IDENTITY_BYTES: usize = 32 << 10;
const MAX_PROOF_BYTES: usize = 960 << 10;
const TOO_MUCH: AgentError = AgentError::Breach("more than any server has to tell");

pub(super) fn is_boot_id(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

pub(super) fn reason(text: &str) -> String {
    printable(text).take(MAX_REASON_CHARS).collect()
}

/// Too much is refused and not cut, since a shortened list of disks would pass for a whole one.
pub(super) fn answer(line: &[u8]) -> Result<Answer, AgentError> {
    let garbled = |_| AgentError::Breach("a line that is not an answer");
    let answer = serde_json::from_slice(line).map_err(garbled)?;
    match answer {
        Answer::Discovered(_) | Answer::Erased { .. } => {}
        Answer::Identity { .. } if line.len() > MAX_IDENTITY_BYTES => return Err(TOO_MUCH),
        Answer::Proof(_) if line.len() > MAX_PROOF_BYTES => return Err(TOO_MUCH),
        answer => return Ok(answer),
    }
    // Measured as it will be sent, with the fields that the agent left out.
    let mut value = serde_json::to_value(answer).map_err(garbled)?;
    if !tidy(&mut value) || value.to_string().len() > MAX_ANSWER_BYTES {
        return Err(TOO_MUCH);
    }
    serde_json::from_value(value).map_err(garbled)
}

/// Blanks control characters, which firmware does leave in names, and says whether all is within the limits.
fn tidy(value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            *text = printable(text).collect();
            let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
            text.len() <= if is_hex { MAX_HEX_BYTES } else { MAX_TEXT_BYTES }
        }
        Value::Array(items) => items.len() <= MAX_ENTRIES && items.iter_mut().all(tidy),
        Value::Object(fields) => {
            let is_name = |key: &str| key.len() <= 64 && !key.contains(char::is_control);
            fields.len() <= MAX_ENTRIES && fields.iter_mut().all(|(key, value)| is_name(key) && tidy(value))
        }
        _ => true,
    }
}

fn printable(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|letter| if letter.is_control() { ' ' } else { letter })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn discovered(mut fields: Value) -> Result<Answer, AgentError> {
        fields["is"] = "discovered".into();
        answer(fields.to_string().as_bytes())
    }

    #[test]
    fn a_large_server_passes_and_loses_only_control_characters() {
        let entries = json!({ "Boot0001": "0a".repeat(4000) });
        let fields =
            json!({ "model": "R6\u{0}\u{1b}", "dimms": vec![json!({}); 192], "boot_menu": { "entries": entries } });
        let Ok(Answer::Discovered(hardware)) = discovered(fields) else { panic!("refused") };
        assert_eq!((&*hardware.model, hardware.dimms.len()), ("R6  ", 192));
    }

    #[test]
    fn too_much_is_refused() {
        for fields in [
            json!({ "model": "x".repeat(MAX_TEXT_BYTES + 1) }),
            json!({ "disks": vec![json!({}); MAX_ENTRIES + 1] }),
            json!({ "gpus": vec!["x".repeat(MAX_TEXT_BYTES); MAX_ENTRIES] }),
            json!({ "boot_menu": { "entries": { "Boot\u{0}": "00" } } }),
        ] {
            assert!(matches!(discovered(fields), Err(AgentError::Breach(_))));
        }
        assert_eq!(reason(&"é\n".repeat(1000)), "é ".repeat(MAX_REASON_CHARS / 2));
        assert!(is_boot_id("8d5f0c1e-7b1a-4c0e-9f59-3a1d2b6c7e80") && !is_boot_id("") && !is_boot_id("a\nb"));
    }
}
