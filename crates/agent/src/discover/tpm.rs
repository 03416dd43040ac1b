//! The TPM's endorsement key, which it derives afresh from its seed and a template: nothing is stored.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{ErrorKind, Read, Write};

/// `TPM2_CreatePrimary` with template L-1 (RSA 2048) of the TCG's EK Credential Profile.
fn create_primary() -> Result<Vec<u8>> {
    let size = |bytes: &[u8]| u16::try_from(bytes.len()).map(u16::to_be_bytes);
    let template = hex::decode(concat!(
        "0001000b000300b2",                                                     // RSA, SHA-256, attributes
        "0020837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa", // policy: the endorsement secret
        "0006008000430010",                                                     // AES-128 in CFB mode, no scheme
        "0800000000000100", // 2048 bits, the default exponent, and 256 zeros to follow
    ))?;
    let template = [template, vec![0; 256]].concat();
    let body = hex::decode(concat!(
        "000001314000000b",           // the command, in the endorsement hierarchy
        "00000009400000090000000000", // an empty password
        "000400000000",               // no secret of its own
    ))?;
    let no_outside_data_or_pcrs = [0; 6];
    let body = [&body[..], &size(&template)?, &template, &no_outside_data_or_pcrs].concat();
    Ok([&[0x80, 0x02][..], &u32::try_from(6 + body.len())?.to_be_bytes(), &body].concat())
}

/// None without a TPM 2.0.
pub(super) fn endorsement_key() -> Result<Option<String>> {
    // The kernel's resource manager drops the key when this closes.
    let mut tpm = match File::options().read(true).write(true).open("/dev/tpmrm0") {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        tpm => tpm?,
    };
    tpm.write_all(&create_primary()?)?;
    let mut response = [0; 4096];
    let length = tpm.read(&mut response)?;
    Ok(Some(hex::encode(public_part(&response[..length])?)))
}

fn public_part(response: &[u8]) -> Result<&[u8]> {
    let code = response.get(6..10).context("its answer is cut short")?;
    ensure!(code == [0; 4], "it answered with the error 0x{}; clear it in the firmware's settings", hex::encode(code));
    // After the header come the key's handle and the size of all parameters.
    let public =
        response.get(18..).and_then(|rest| rest.get(..2 + usize::from(u16::from_be_bytes(*rest.first_chunk()?))));
    public.context("its answer is cut short")
}

#[cfg(test)]
mod tests {
    use super::public_part;

    #[test]
    fn takes_the_public_part_or_names_the_error() {
        let response = hex::decode("8002000000190000000080000000000000070003aabbccffff").unwrap();
        assert_eq!(public_part(&response).unwrap(), [0, 3, 0xaa, 0xbb, 0xcc]);
        assert!(public_part(&response[..21]).is_err());
        let refusal = public_part(&hex::decode("80010000000a000009a2").unwrap()).unwrap_err();
        assert!(refusal.to_string().contains("0x000009a2"));
    }
}
