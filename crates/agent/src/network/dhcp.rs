//! The few DHCP messages (RFC 2131) that get an address. It is never renewed: a provisioner's do not expire.

use std::net::Ipv4Addr;

pub(super) const CLIENT_PORT: u16 = 68;
pub(super) const SERVER_PORT: u16 = 67;

const COOKIE: [u8; 4] = [99, 130, 83, 99];
const OPTIONS_AT: usize = 240;
const MIN_BYTES: usize = 300;

const PAD: u8 = 0;
const SUBNET_MASK: u8 = 1;
const REQUESTED_ADDRESS: u8 = 50;
const MESSAGE_TYPE: u8 = 53;
const SERVER: u8 = 54;
const WANTED_OPTIONS: u8 = 55;
const END: u8 = 255;

const DISCOVER: u8 = 1;
const OFFER: u8 = 2;
const REQUEST: u8 = 3;
const ACK: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub(super) address: Ipv4Addr,
    pub(super) mask: Ipv4Addr,
    pub(super) server: Ipv4Addr,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Reply {
    Offer(Lease),
    Ack(Lease),
}

pub(super) struct Client {
    pub(super) mac: [u8; 6],
    pub(super) transaction: [u8; 4],
}

impl Client {
    pub(super) fn discover(&self) -> Vec<u8> {
        self.message(DISCOVER, &[])
    }

    pub(super) fn request(&self, offer: Lease) -> Vec<u8> {
        self.message(REQUEST, &[(REQUESTED_ADDRESS, offer.address), (SERVER, offer.server)])
    }

    fn message(&self, kind: u8, addresses: &[(u8, Ipv4Addr)]) -> Vec<u8> {
        let mut message = vec![0; OPTIONS_AT];
        message[..3].copy_from_slice(&[1, 1, 6]);
        message[4..8].copy_from_slice(&self.transaction);
        // Asks for broadcast replies, the only ones that reach a socket with no address.
        message[10] = 0x80;
        message[28..34].copy_from_slice(&self.mac);
        message[236..].copy_from_slice(&COOKIE);
        message.extend([MESSAGE_TYPE, 1, kind, WANTED_OPTIONS, 1, SUBNET_MASK]);
        for (code, address) in addresses {
            message.extend([*code, 4].into_iter().chain(address.octets()));
        }
        message.push(END);
        message.resize(MIN_BYTES, PAD);
        message
    }

    pub(super) fn parse(&self, message: &[u8]) -> Option<Reply> {
        let (fixed, options) = message.split_at_checked(OPTIONS_AT)?;
        if fixed[0] != 2 || fixed[4..8] != self.transaction || fixed[28..34] != self.mac || fixed[236..] != COOKIE {
            return None;
        }
        let address = |bytes: &[u8]| <[u8; 4]>::try_from(bytes).ok().map(Ipv4Addr::from);
        let lease = Lease {
            address: address(&fixed[16..20])?,
            mask: address(option(options, SUBNET_MASK)?)?,
            server: address(option(options, SERVER)?)?,
        };
        match option(options, MESSAGE_TYPE)? {
            [OFFER] => Some(Reply::Offer(lease)),
            [ACK] => Some(Reply::Ack(lease)),
            _ => None,
        }
    }
}

fn option(mut options: &[u8], wanted: u8) -> Option<&[u8]> {
    loop {
        options = match options {
            [PAD, rest @ ..] => rest,
            [code, length, rest @ ..] if *code != END => {
                let (value, rest) = rest.split_at_checked(usize::from(*length))?;
                if *code == wanted {
                    return Some(value);
                }
                rest
            }
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: Client = Client { mac: [2, 0, 0, 0, 0, 1], transaction: [1, 2, 3, 4] };

    fn offer() -> Vec<u8> {
        let mut reply = CLIENT.discover()[..OPTIONS_AT].to_vec();
        reply[0] = 2;
        reply[16..20].copy_from_slice(&[10, 0, 0, 9]);
        reply.extend([0, 12, 2, b'n', b'1', 53, 1, 2, 54, 4, 10, 0, 0, 1, 1, 4, 255, 255, 255, 0]);
        reply
    }

    #[test]
    fn requests_what_was_offered() {
        let Some(Reply::Offer(lease)) = CLIENT.parse(&offer()) else { panic!("no offer") };
        assert_eq!(lease.mask, Ipv4Addr::new(255, 255, 255, 0));
        let request = CLIENT.request(lease);
        let value = |code| option(&request[OPTIONS_AT..], code).unwrap();
        assert_eq!([value(53), value(50), value(54)], [&[3][..], &[10, 0, 0, 9], &[10, 0, 0, 1]]);
    }

    #[test]
    fn ignores_cut_replies_and_those_to_others() {
        assert!((0..offer().len()).all(|length| CLIENT.parse(&offer()[..length]).is_none()));
        assert_eq!(Client { transaction: [0; 4], ..CLIENT }.parse(&offer()), None);
        assert_eq!(Client { mac: [2; 6], ..CLIENT }.parse(&offer()), None);
    }
}
