//! The switch's LLDP (IEEE 802.1AB): every port announces its name each second.
//!
//! Open vSwitch's own is slower, and names the switch only as part of Auto-Attach.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, netdevice, send, socket_with};

const INTERVAL: Duration = Duration::from_secs(1);
const NEAREST_BRIDGE: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 0x0e];
const SWITCH_MAC: [u8; 6] = [0x52, 0x54, 0, 0xff, 0xff, 0xff];
const ETHERTYPE: [u8; 2] = [0x88, 0xcc];
const MIN_FRAME_BYTES: usize = 60;

const CHASSIS_ID: u8 = 1;
const PORT_ID: u8 = 2;
const TIME_TO_LIVE: u8 = 3;
const PORT_DESCRIPTION: u8 = 4;
const SYSTEM_NAME: u8 = 5;
const END: u8 = 0;
const CHASSIS_ID_IS_MAC: u8 = 4;
const PORT_ID_IS_NAME: u8 = 5;

/// Announces until it is dropped.
pub(crate) struct Announcer(#[expect(dead_code, reason = "its drop ends the thread")] Sender<()>);

impl Announcer {
    pub(crate) fn start(switch: &str, port: &str) -> io::Result<Self> {
        let (socket, frame, (stop, stopped)) = (sender_on(port)?, frame(switch, port), channel());
        thread::Builder::new().name("lab-lldp".into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let _ = send(&socket, &frame, SendFlags::DONTWAIT); // Lost while the machine is off.
            }
        })?;
        Ok(Self(stop))
    }
}

/// With no protocol, the socket receives nothing.
fn sender_on(port: &str) -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let address = libc::sockaddr_ll {
        sll_family: AddressFamily::PACKET.as_raw(),
        sll_ifindex: netdevice::name_to_index(&socket, port)?.cast_signed(),
        sll_protocol: 0,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address).try_into().expect("the address is small");
    // SAFETY: the pointer and the length describe `address`, which outlives the call.
    match unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) } {
        0 => Ok(socket),
        _ => Err(io::Error::last_os_error()),
    }
}

fn frame(switch: &str, port: &str) -> Vec<u8> {
    let mut frame = [&NEAREST_BRIDGE[..], &SWITCH_MAC, &ETHERTYPE].concat();
    for (kind, value) in [
        (CHASSIS_ID, &[&[CHASSIS_ID_IS_MAC][..], &SWITCH_MAC].concat()[..]),
        (PORT_ID, &[&[PORT_ID_IS_NAME], port.as_bytes()].concat()),
        (TIME_TO_LIVE, &120_u16.to_be_bytes()),
        (PORT_DESCRIPTION, port.as_bytes()),
        (SYSTEM_NAME, switch.as_bytes()),
        (END, &[]),
    ] {
        frame.extend([kind << 1, value.len().try_into().expect("names are short")]);
        frame.extend(value);
    }
    frame.resize(frame.len().max(MIN_FRAME_BYTES), 0);
    frame
}
