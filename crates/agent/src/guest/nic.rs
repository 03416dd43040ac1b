//! The NIC that carries the disks.

use crate::network::interface;
use crate::sysfs;
use anyhow::{Context, Result};
use rackshare_stage::Login;
use std::net::{Ipv4Addr, UdpSocket};
use std::path::PathBuf;

pub(super) struct Nic {
    /// As the kernel gave it. The image may change it, but not the index.
    pub(super) name: String,
    index: String,
}

impl Nic {
    pub(super) fn find(mac: &str) -> Result<Self> {
        let path = with("address", mac).with_context(|| format!("no driver has found the NIC {mac}"))?;
        Ok(Self { name: sysfs::name(&path), index: sysfs::text(path.join("ifindex")) })
    }

    pub(super) fn has_carrier(&self) -> bool {
        with("ifindex", &self.index).is_some_and(|path| sysfs::text(path.join("carrier")) == "1")
    }

    /// Leaves a working NIC alone, even if the tenant has moved the address to a bridge.
    pub(super) fn configure(&self, login: &Login) -> Result<()> {
        let path = with("ifindex", &self.index).context("it is gone")?;
        // Only an interface that is up says whether it has a carrier.
        let is_up = !sysfs::text(path.join("carrier")).is_empty();
        if is_up && UdpSocket::bind((login.address, 0)).is_ok() {
            return Ok(());
        }
        let name = sysfs::name(&path);
        let mask = Ipv4Addr::from(!u32::MAX.unbounded_shr(login.prefix_len.into()));
        interface::bring_up(&name)?;
        interface::set_address(&name, login.address, mask)?;
        Ok(login.router.map_or(Ok(()), interface::add_default_route)?)
    }
}

fn with(attribute: &str, value: &str) -> Option<PathBuf> {
    sysfs::children("/sys/class/net").into_iter().find(|nic| sysfs::text(nic.join(attribute)) == value)
}
