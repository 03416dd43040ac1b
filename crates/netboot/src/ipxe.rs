//! iPXE's scripts.

use crate::files::{INITRD_PATH, KERNEL_PATH, RETRY_SECONDS};
use std::net::Ipv4Addr;

/// iPXE passes all of this on to the operating system, in the iBFT.
pub struct SanBoot<'a> {
    /// On the standard port.
    pub portal: Ipv4Addr,
    pub target_iqn: &'a str,
    pub lun: u8,
    pub initiator_iqn: &'a str,
    pub chap_user: &'a str,
    pub chap_secret: &'a str,
}

const PUNCTUATION: &str = ".-:_+/=@";

/// Does not quote the value, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("the {0} cannot go in a boot script: it must consist of ASCII letters, digits and {PUNCTUATION}")]
pub struct UnsafeValue(&'static str);

impl SanBoot<'_> {
    /// iPXE has no reliable quoting, so a value that it could take for syntax is refused.
    pub fn script(&self) -> Result<String, UnsafeValue> {
        let word = |what, value: &str| {
            let is_plain = |letter: char| letter.is_ascii_alphanumeric() || PUNCTUATION.contains(letter);
            if !value.is_empty() && value.chars().all(is_plain) { Ok(value.to_owned()) } else { Err(UnsafeValue(what)) }
        };
        Ok(format!(
            "#!ipxe\nset initiator-iqn {}\nset username {}\nset password {}\nsanboot iscsi:{}:::{:x}:{} ||\n",
            word("initiator name", self.initiator_iqn)?,
            word("CHAP user", self.chap_user)?,
            word("CHAP secret", self.chap_secret)?,
            self.portal,
            self.lun,
            word("target name", self.target_iqn)?,
        ))
    }
}

pub(crate) const EMPTY_SCRIPT: &str = "#!ipxe\n";

/// The command line goes in hexadecimal, so no part of it is parsed. iPXE would still expand a `${` in it.
pub(crate) fn linux_script(command_line: &str, nic_argument: Option<&str>) -> String {
    let octets: Vec<_> = command_line.bytes().map(|octet| format!("{octet:02x}")).collect();
    let nic = nic_argument.map(|word| format!(" {word}${{netX/mac}}")).unwrap_or_default();
    // On UEFI an image's name is the first word of its command line, and there the kernel must be told of its initramfs.
    format!(
        "{EMPTY_SCRIPT}imgfree\nset line:hex {}\nkernel --name initrd=initrd {KERNEL_PATH} ${{line:string}}{nic} && \
         initrd --name initrd {INITRD_PATH} && boot ||\n",
        octets.join(":")
    )
}

/// A script that ended would return to the firmware, which would try a local disk.
pub(crate) fn retrying(script: &str) -> String {
    format!("{script}:again\nsleep {RETRY_SECONDS} ||\nchain --replace --autofree boot.ipxe || goto again\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOT: SanBoot = SanBoot {
        portal: Ipv4Addr::new(192, 0, 2, 1),
        target_iqn: "iqn.2000-01.example:disk",
        lun: 10,
        initiator_iqn: "iqn.2000-01.example:node",
        chap_user: "node",
        chap_secret: "0123456789abcdef",
    };

    #[test]
    fn the_script_logs_in_and_boots() {
        let expected = "#!ipxe\nset initiator-iqn iqn.2000-01.example:node\nset username node\n\
                        set password 0123456789abcdef\nsanboot iscsi:192.0.2.1:::a:iqn.2000-01.example:disk ||\n";
        assert_eq!(BOOT.script().unwrap(), expected);
    }

    #[test]
    fn a_value_cannot_become_syntax() {
        for chap_secret in ["", "two words", "line\nshell", "${mac}", "a||b", "a\\", "#a"] {
            assert!(SanBoot { chap_secret, ..BOOT }.script().is_err(), "{chap_secret:?}");
        }
    }
}
