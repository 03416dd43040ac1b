//! The files that are one host's own, whichever protocol carries them.

use crate::boot::Start;
use crate::loaders::Platform;
use crate::{Boot, Host, LinuxSource, Milestone, grub, ipxe};
use bytes::Bytes;
use rackshare_facts::Architecture;

pub(crate) const KERNEL_PATH: &str = "/kernel";
pub(crate) const INITRD_PATH: &str = "/initrd";
/// How long a loader waits after a failed start.
pub(crate) const RETRY_SECONDS: u32 = 5;
/// What x86 and arm64 kernels take, less room for the word that a loader adds.
const MAX_COMMAND_LINE_BYTES: usize = 2000;

pub(crate) fn ipxe_script_path(platform: Platform) -> &'static str {
    if platform == Platform::Uefi(Architecture::Aarch64) { "/arm64/boot.ipxe" } else { "/boot.ipxe" }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum File {
    IpxeScript(Architecture),
    GrubScript(Architecture),
    Kernel,
    Initrd,
}

impl File {
    pub(crate) fn at(path: &str) -> Option<Self> {
        Some(match path {
            "/boot.ipxe" => Self::IpxeScript(Architecture::X86_64),
            "/arm64/boot.ipxe" => Self::IpxeScript(Architecture::Aarch64),
            "/x86_64/boot.grub" => Self::GrubScript(Architecture::X86_64),
            "/arm64/boot.grub" => Self::GrubScript(Architecture::Aarch64),
            KERNEL_PATH => Self::Kernel,
            INITRD_PATH => Self::Initrd,
            _ => return None,
        })
    }

    /// Asking for a script begins a start.
    pub(crate) async fn content(self, host: &Host, start: &Start) -> Option<Bytes> {
        let script = match (self, &host.boot) {
            (Self::IpxeScript(_), Boot::San(script)) => ipxe::retrying(script),
            (Self::IpxeScript(architecture), Boot::Linux { source, .. }) => {
                let Some((line, nic)) = begin(host, start, source, architecture).await else {
                    return Some(ipxe::retrying(ipxe::EMPTY_SCRIPT).into());
                };
                ipxe::retrying(&ipxe::linux_script(&line, nic))
            }
            (Self::GrubScript(architecture), Boot::Linux { source, .. }) => {
                let (line, nic) = begin(host, start, source, architecture).await?;
                grub::linux_script(architecture, &line, nic)
            }
            (Self::Kernel, Boot::Linux { .. }) => return Some(start.files()?.kernel.clone()),
            (Self::Initrd, Boot::Linux { .. }) => return Some(start.files()?.initrd.clone()),
            _ => return None,
        };
        (host.on_milestone)(Milestone::FetchedScript);
        Some(script.into())
    }
}

/// The new start's command line, and its [`crate::Linux::nic_argument`].
async fn begin(
    host: &Host,
    start: &Start,
    source: &LinuxSource,
    architecture: Architecture,
) -> Option<(String, Option<&'static str>)> {
    let linux = start.begin(source, architecture).await?;
    let line = linux.command_line.trim().replace('\t', " ");
    if line.len() > MAX_COMMAND_LINE_BYTES || line.contains(char::is_control) || line.contains("${") {
        tracing::warn!(
            host = host.name,
            "cannot boot: a kernel's command line must be one line of at most {MAX_COMMAND_LINE_BYTES} bytes, without `${{`"
        );
        start.end();
        return None;
    }
    Some((line, linux.nic_argument))
}
