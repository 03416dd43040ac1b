//! Packets with any header in a session. They are framed and numbered rightly, so that they get past the parser.

#![cfg_attr(feature = "run", no_main)]

use rackshare_fuzz::{login_packet, packet, with_client};

const OFFERS: [&[u8]; 3] = [
    b"InitialR2T=No\0MaxRecvDataSegmentLength=262144",
    b"ImmediateData=No",
    b"InitialR2T=No\0MaxBurstLength=512\0MaxRecvDataSegmentLength=600",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [offer, packets @ ..] = input else { return };
    let (mut bytes, mut cmd_sn) = (login_packet(0x87, OFFERS[usize::from(*offer) % OFFERS.len()]), 0_u32);
    // The data is as long as the header's bytes 6 and 7 say, and starts with the 32 bytes after the header.
    for chunk in packets.as_chunks::<80>().0 {
        let (mut header, mut data) = (*chunk.first_chunk::<48>().unwrap(), chunk[48..].to_vec());
        data.resize(u16::from_be_bytes([header[6], header[7]]).into(), 0);
        header[0] &= 0x47;
        header[24..28].copy_from_slice(&cmd_sn.to_be_bytes());
        cmd_sn += u32::from(header[0] & 0x40 == 0 && header[0] != 0x05);
        bytes.extend(packet(header, &data));
    }
    with_client(async |mut client| {
        client.authenticate().await;
        client.finish(&bytes).await;
    });
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
