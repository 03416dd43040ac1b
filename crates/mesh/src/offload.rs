//! The kernel hands the TUN device up to 64 KiB of a TCP stream at once, and takes as much. Here such a frame is cut into
//! packets, and packets are joined into one. A frame is a `virtio_net_hdr` and an IPv4 packet.

use std::net::Ipv4Addr;

const HEADER: usize = 10;
pub(crate) const FRAME_BYTES: usize = HEADER + u16::MAX as usize;
const NEEDS_CHECKSUM: u8 = 1;
const GSO_TCPV4: u8 = 1;
const IP_HEADER: usize = 20;
const TCP: u8 = 6;
/// Offsets in a TCP header.
const SEQUENCE: usize = 4;
const FLAGS: usize = 13;
const CHECKSUM: usize = 16;
const FIN: u8 = 0x01;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;

/// The source and the destination of an IPv4 packet.
pub(crate) fn addresses(packet: &[u8]) -> Option<(Ipv4Addr, Ipv4Addr)> {
    (packet.len() >= IP_HEADER && packet[0] >> 4 == 4).then(|| (long(packet, 12).into(), long(packet, 16).into()))
}

pub(crate) fn packet_of(frame: &[u8]) -> &[u8] {
    &frame[HEADER..]
}

/// Gives `each` the packets of a frame that the kernel made. Headers are written over what has been given already.
pub(crate) fn cut(frame: &mut [u8], mut each: impl FnMut(&[u8])) {
    let (header, packet) = frame.split_at_mut(HEADER);
    let field = |at: usize| usize::from(u16::from_ne_bytes([header[at], header[at + 1]]));
    let (step, transport, checksum) = (field(4), field(6), field(8));
    if header[1] != GSO_TCPV4 {
        if header[0] & NEEDS_CHECKSUM != 0 {
            finish_checksum(&mut packet[transport..], checksum);
        }
        return each(packet);
    }
    let headers = transport + usize::from(packet[transport + 12] >> 4) * 4;
    let mut template = [0; 120];
    template[..headers].copy_from_slice(&packet[..headers]);
    let (mut id, mut sequence) = (short(packet, 4), long(packet, transport + SEQUENCE));
    let total = packet.len();
    for start in (0..total - headers).step_by(step) {
        let end = total.min(start + headers + step);
        let piece = &mut packet[start..end];
        piece[..headers].copy_from_slice(&template[..headers]);
        piece[4..6].copy_from_slice(&id.to_be_bytes());
        piece[transport + SEQUENCE..][..4].copy_from_slice(&sequence.to_be_bytes());
        if end < total {
            piece[transport + FLAGS] &= !(FIN | PSH);
        }
        set_length(piece, transport);
        finish_checksum(&mut piece[transport..], CHECKSUM);
        each(piece);
        (id, sequence) = (id.wrapping_add(1), sequence.wrapping_add(narrow(step).into()));
    }
}

/// Collects consecutive packets of one TCP stream. WireGuard has vouched for their bytes, so checksums are not read.
pub(crate) struct Joiner {
    frame: Vec<u8>,
    /// The length of the first packet's headers, and of its data. Zeros if nothing can follow it.
    headers: usize,
    step: usize,
}

impl Joiner {
    pub(crate) fn new() -> Self {
        Self { frame: Vec::with_capacity(FRAME_BYTES), headers: 0, step: 0 }
    }

    pub(crate) fn push(&mut self, packet: &[u8], deliver: impl FnOnce(&[u8])) {
        let headers = joinable_headers(packet);
        if headers == Some(self.headers) && self.is_continued_by(packet) {
            self.frame[HEADER + IP_HEADER + FLAGS] |= packet[IP_HEADER + FLAGS];
            self.frame.extend_from_slice(&packet[self.headers..]);
        } else {
            self.flush(deliver);
            self.frame.extend_from_slice(&[0; HEADER]);
            self.frame.extend_from_slice(packet);
            (self.headers, self.step) = headers.map_or((0, 0), |headers| (headers, packet.len() - headers));
        }
    }

    fn is_continued_by(&self, next: &[u8]) -> bool {
        let first = packet_of(&self.frame);
        let (held, more) = (first.len() - self.headers, next.len() - self.headers);
        // All but the length, the id, the sequence number, the flags and the checksums.
        let same = [0..2, 6..10, 12..24, 28..33, 34..36, 38..self.headers];
        held.is_multiple_of(self.step)
            && more <= self.step
            && self.frame.len() + more <= FRAME_BYTES
            && long(next, IP_HEADER + SEQUENCE) == long(first, IP_HEADER + SEQUENCE).wrapping_add(narrow(held).into())
            && same.into_iter().all(|range| first[range.clone()] == next[range])
    }

    pub(crate) fn flush(&mut self, deliver: impl FnOnce(&[u8])) {
        let Some((header, packet)) = self.frame.split_at_mut_checked(HEADER) else { return };
        if self.step > 0 && packet.len() > self.headers + self.step {
            header[..2].copy_from_slice(&[NEEDS_CHECKSUM, GSO_TCPV4]);
            for (field, value) in header[2..].chunks_mut(2).zip([self.headers, self.step, IP_HEADER, CHECKSUM]) {
                field.copy_from_slice(&narrow(value).to_ne_bytes());
            }
            set_length(packet, IP_HEADER);
        }
        deliver(&self.frame);
        self.frame.clear();
        (self.headers, self.step) = (0, 0);
    }
}

/// The length of the headers of a whole TCP packet with data, no IP options and no flag that must stand alone.
fn joinable_headers(packet: &[u8]) -> Option<usize> {
    let tcp = packet.get(IP_HEADER..IP_HEADER + 20)?;
    let headers = IP_HEADER + usize::from(tcp[12] >> 4) * 4;
    let is_plain = packet[0] == 0x45 && short(packet, 6) & 0x3fff == 0 && packet[9] == TCP && tcp[FLAGS] & !PSH == ACK;
    (is_plain && (IP_HEADER + 20..packet.len()).contains(&headers)).then_some(headers)
}

/// Sets a TCP packet's length and its IP checksum, and begins its TCP checksum with the pseudo-header.
fn set_length(packet: &mut [u8], transport: usize) {
    let length = packet.len();
    packet[2..4].copy_from_slice(&narrow(length).to_be_bytes());
    packet[10..12].fill(0);
    finish_checksum(&mut packet[..transport], 10);
    let mut pseudo_header = [0; 12];
    pseudo_header[..8].copy_from_slice(&packet[12..20]);
    pseudo_header[9] = TCP;
    pseudo_header[10..].copy_from_slice(&narrow(length - transport).to_be_bytes());
    packet[transport + CHECKSUM..][..2].copy_from_slice(&sum(&pseudo_header).to_ne_bytes());
}

pub(crate) fn finish_checksum(bytes: &mut [u8], at: usize) {
    // To UDP, zero means that there is none.
    let checksum = match !sum(bytes) {
        0 => u16::MAX,
        checksum => checksum,
    };
    bytes[at..at + 2].copy_from_slice(&checksum.to_ne_bytes());
}

/// RFC 1071's, which is the same in either byte order.
fn sum(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let value = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    let mut total = words.iter().map(value).fold(value(&last), u64::wrapping_add);
    loop {
        match u16::try_from(total) {
            Ok(sum) => return sum,
            Err(_) => total = (total >> 16) + (total & 0xffff),
        }
    }
}

fn short(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn long(bytes: &[u8], at: usize) -> u32 {
    u32::from(short(bytes, at)) << 16 | u32::from(short(bytes, at + 2))
}

fn narrow(length: usize) -> u16 {
    u16::try_from(length).expect("an IPv4 packet is shorter than 64 KiB")
}
