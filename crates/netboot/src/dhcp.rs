//! DHCP (RFC 2131) for a fixed table: it keeps no state, so a restart loses nothing.

use crate::loaders::Platform;
use crate::server::{pause_after, send};
use crate::{Boot, Host, Hosts, Link, Loaders, Mac, Milestone, files};
use dhcproto::Encodable;
use dhcproto::v4::borrowed::{self, DhcpOptionIterator};
use dhcproto::v4::{
    CLIENT_PORT, DhcpOption, HType, MIN_PACKET_SIZE, Message, MessageType, Opcode, OptionCode, UnknownOption,
};
use rackshare_facts::Architecture;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddrV4};
use tokio::net::UdpSocket;

const MAX_PACKET_BYTES: usize = 1500;
const INFINITE_LEASE: u32 = u32::MAX;

/// iPXE nests its own options in this one.
const IPXE_OPTIONS: u8 = 175;
const IPXE_HAS_ISCSI: u8 = 0x11;
const IPXE_HAS_HTTP: u8 = 0x13;
/// Spares the 2 s that iPXE would wait for a ProxyDHCP server.
const IPXE_NO_PXEDHCP: u8 = 0xb0;

pub(crate) async fn serve(socket: UdpSocket, link: &Link, hosts: &Hosts, loaders: &Loaders) -> Infallible {
    let mut packet = [0; MAX_PACKET_BYTES];
    loop {
        match socket.recv(&mut packet).await {
            Ok(length) => {
                if let Some((reply, to)) = answer(&packet[..length], link, hosts, loaders) {
                    send(&socket, &reply, SocketAddrV4::new(to, CLIENT_PORT)).await;
                }
            }
            Err(error) => pause_after("DHCP", error).await,
        }
    }
}

/// Read through dhcproto's borrowed view, because its owned decoder panics on some malformed options.
struct Request<'a>(borrowed::Message<'a>);

impl<'a> Request<'a> {
    fn parse(packet: &'a [u8]) -> Option<Self> {
        let message = borrowed::Message::new(packet).ok()?;
        let is_ethernet = message.htype() == HType::Eth && message.hlen() == 6;
        let is_direct = message.giaddr().is_unspecified();
        (message.opcode() == Opcode::BootRequest && is_ethernet && is_direct).then_some(Self(message))
    }

    fn option(&self, code: OptionCode) -> Option<Vec<u8>> {
        self.0.opts().find(|option| option.code() == code).map(|option| option.data().to_vec())
    }

    fn address(&self, code: OptionCode) -> Option<Ipv4Addr> {
        <[u8; 4]>::try_from(self.option(code)?).ok().map(Ipv4Addr::from)
    }

    /// Some cards carry an iPXE that was built without what the script needs. They are treated as firmware.
    fn can_run_script(&self) -> bool {
        let features = self.option(IPXE_OPTIONS.into()).unwrap_or_default();
        let has = |feature| DhcpOptionIterator::new(&features).any(|option| u8::from(option.code()) == feature);
        has(IPXE_HAS_ISCSI) && has(IPXE_HAS_HTTP)
    }

    fn platform(&self) -> Option<Platform> {
        // RFC 4578 and its erratum disagree on whether x64 UEFI is 7 or 9, and firmware uses both.
        match self.option(OptionCode::ClientSystemArchitecture).as_deref() {
            None | Some([0, 0, ..]) => Some(Platform::Bios),
            Some([0, 7 | 9, ..]) => Some(Platform::Uefi(Architecture::X86_64)),
            Some([0, 11, ..]) => Some(Platform::Uefi(Architecture::Aarch64)),
            Some(_) => None,
        }
    }

    fn boot_file(&self, host: &Host, server: Ipv4Addr, loaders: &Loaders) -> Option<String> {
        let is_firmware = self.option(OptionCode::ClassIdentifier).is_some_and(|class| class.starts_with(b"PXEClient"));
        if matches!(host.boot, Boot::Nothing) || !(is_firmware || self.can_run_script()) {
            return None;
        }
        let platform = self.platform()?;
        let shim = loaders.shim(platform, &host.boot);
        if shim.is_none() && self.can_run_script() {
            return Some(format!("http://{server}{}", files::ipxe_script_path(platform)));
        }
        let loader = shim.or(loaders.ipxe(platform));
        if loader.is_none() {
            tracing::warn!(host = host.name, ?platform, "cannot boot: its loader was missing when this server started");
        }
        loader.map(String::from)
    }
}

/// The reply to a packet and where it goes, if it deserves one.
pub(crate) fn answer(packet: &[u8], link: &Link, hosts: &Hosts, loaders: &Loaders) -> Option<(Vec<u8>, Ipv4Addr)> {
    let request = Request::parse(packet)?;
    let mac = Mac(request.0.chaddr().try_into().ok()?);
    let host = hosts.with_mac(mac)?;
    let current = request.0.ciaddr();
    let kind = match MessageType::from(*request.option(OptionCode::MessageType)?.first()?) {
        MessageType::Discover => MessageType::Offer,
        MessageType::Request => {
            if request.address(OptionCode::ServerIdentifier).is_some_and(|chosen| chosen != link.address) {
                return None;
            }
            // A volume that last ran elsewhere asks for its old address. A refusal makes it start again at once.
            let wanted = request.address(OptionCode::RequestedIpAddress).unwrap_or(current);
            if wanted == host.address { MessageType::Ack } else { MessageType::Nak }
        }
        _ => return None,
    };
    (host.on_milestone)(Milestone::AskedForAddress);

    let none = Ipv4Addr::UNSPECIFIED;
    let mut reply = Message::new_with_id(request.0.xid(), none, none, none, none, &mac.0);
    reply.set_opcode(Opcode::BootReply).set_flags(request.0.flags());
    let mut options = vec![DhcpOption::MessageType(kind), DhcpOption::ServerIdentifier(link.address)];
    if kind != MessageType::Nak {
        reply.set_yiaddr(host.address);
        let mask = !u32::MAX.unbounded_shr(link.prefix_len.into());
        options.extend([
            DhcpOption::SubnetMask(mask.into()),
            DhcpOption::AddressLeaseTime(INFINITE_LEASE),
            DhcpOption::Hostname(host.name.clone()),
        ]);
        options.extend(link.offers.router.then(|| DhcpOption::Router(vec![link.address])));
        options.extend(link.offers.dns.then(|| DhcpOption::DomainNameServer(vec![link.address])));
        options.extend(link.offers.ntp.then(|| DhcpOption::NtpServers(vec![link.address])));
        if request.option(IPXE_OPTIONS.into()).is_some() {
            options.push(DhcpOption::Unknown(UnknownOption::new(IPXE_OPTIONS.into(), vec![IPXE_NO_PXEDHCP, 1, 1])));
        }
        if let Some(file) = request.boot_file(&host, link.address, loaders) {
            reply.set_siaddr(link.address).set_fname_str(file);
        }
    }
    reply.set_opts(options.into_iter().collect());

    // A client without its address cannot answer ARP, so it is reached by broadcast.
    let mut to = Ipv4Addr::BROADCAST;
    if kind == MessageType::Ack && current == host.address {
        reply.set_ciaddr(current);
        to = current;
    }
    let mut bytes = reply.to_vec().ok()?;
    bytes.resize(bytes.len().max(MIN_PACKET_SIZE), 0);
    Some((bytes, to))
}

#[cfg(test)]
mod tests;
