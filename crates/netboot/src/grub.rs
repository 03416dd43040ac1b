//! The scripts of the distribution's signed network GRUB. Debian 12's has no HTTP, so it fetches all by TFTP.
//!
//! They name no address, so that every machine that starts the same system measures the same text.

use crate::files::{INITRD_PATH, KERNEL_PATH, RETRY_SECONDS};
use rackshare_facts::Architecture;

/// Where that GRUB looks.
pub(crate) const FIRST_SCRIPT_PATH: &str = "grub/grub.cfg";

/// Never ends: GRUB would offer a prompt, and the firmware after it a local disk.
pub(crate) fn first_script() -> String {
    format!("while true; do\n  source /$grub_cpu/boot.grub\n  sleep {RETRY_SECONDS}\ndone\n")
}

pub(crate) fn linux_script(architecture: Architecture, command_line: &str, nic_argument: Option<&str>) -> String {
    let arguments: String = words(command_line).map(|word| format!(" '{}'", word.replace('\'', r"'\''"))).collect();
    let nic = nic_argument.map(|word| format!(" {word}$net_default_mac")).unwrap_or_default();
    let start = |efi| {
        format!(
            "if linux{efi} {KERNEL_PATH}{arguments}{nic}; then\n  if initrd{efi} {INITRD_PATH}; then boot; fi\nfi\n"
        )
    };
    // Without Secure Boot, GRUB 2.06's `linux` passes over the kernel's EFI stub, which alone keeps the TPM's event log.
    // GRUB 2.12 has no other.
    if architecture == Architecture::X86_64 { start("efi") + &start("") } else { start("") }
}

/// As the kernel splits them. GRUB puts the double quotes back around a word that has a space.
fn words(command_line: &str) -> impl Iterator<Item = String> {
    let mut is_quoted = false;
    let words = command_line.split(move |letter| {
        is_quoted ^= letter == '"';
        letter == ' ' && !is_quoted
    });
    words.map(|word| word.replace('"', "")).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_cannot_become_syntax() {
        let script = linux_script(Architecture::Aarch64, r#"ro  a="b c" $x;halt it's"#, None);
        assert!(script.starts_with(r"if linux /kernel 'ro' 'a=b c' '$x;halt' 'it'\''s'; then"), "{script}");
    }
}
