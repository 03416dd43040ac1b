use std::io::{Read, Write};
use std::net::Shutdown;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fixture::{Fixture, pattern};
use crate::initiator::{Credentials, GOOD, IPXE, Initiator, LINUX, NO_TAG, Packet, READ, WRITE, cdb_10};

fn logged_in() -> (Fixture, Initiator) {
    let fixture = Fixture::new();
    let initiator = Initiator::log_in(fixture.address, &GOOD).unwrap();
    (fixture, initiator)
}

#[test]
fn short_and_long_transfers_arrive_whole() {
    for (offer, cached) in [(IPXE, false), (LINUX, false), (IPXE, true), (LINUX, true)] {
        let fixture = Fixture::new();
        fixture.disk.state().cached = cached;
        let mut initiator = Initiator::log_in(fixture.address, &Credentials { offer, ..GOOD }).unwrap();
        for (block, length) in [(0, 512), (3, 65_536), (9, 300 << 10), (1, 9 << 20)] {
            let data = pattern(length);
            initiator.write(0, &cdb_10(WRITE, 0, block, length), &data).unwrap();
            assert!(fixture.disk.state().bytes[block as usize * 512..][..length] == data);
            assert!(initiator.read(0, &cdb_10(READ, 0, block, length), length).unwrap() == data);
        }
    }
}

#[test]
fn flushes_and_forced_writes_reach_the_device() {
    let (fixture, mut initiator) = logged_in();
    fixture.disk.state().cached = true;
    let caching = initiator.read(0, &[0x1a, 0x08, 0x08, 0, 255], 255).unwrap();
    assert_eq!((caching[2] & 0x10, caching[4], caching[6] & 0x04), (0x10, 0x08, 0x04), "FUA and WCE are advertised");

    for synchronize in [0x35, 0x91] {
        initiator.write(0, &cdb_10(WRITE, 0, 0, 512), &[1; 512]).unwrap();
        assert!(fixture.disk.state().unflushed);
        initiator.read(0, &[synchronize], 0).unwrap();
        assert!(!fixture.disk.state().unflushed);
    }
    initiator.write(0, &cdb_10(WRITE, 0x08, 0, 2 << 20), &pattern(2 << 20)).unwrap();
    assert!(!fixture.disk.state().unflushed);
}

#[test]
fn refusals_carry_sense_and_keep_the_session() {
    let (fixture, mut initiator) = logged_in();
    assert!(initiator.read(1, &cdb_10(READ, 0, 0, 512), 512).unwrap().starts_with(b"#cloud-config\0"));
    assert_eq!(initiator.write(1, &cdb_10(WRITE, 0, 0, 512), &[1; 512]), Err([7, 0x27, 0]));
    assert_eq!(initiator.write(0, &cdb_10(WRITE, 0, 32_767, 65_536), &pattern(65_536)), Err([5, 0x21, 0]));
    assert_eq!(initiator.read(0, &[&[0x88, 0][..], &[0xff; 12]].concat(), 512), Err([5, 0x21, 0]));
    assert_eq!(initiator.read(2, &[0x00], 0), Err([5, 0x25, 0]));
    assert_eq!(initiator.read(0, &[0xee], 0), Err([5, 0x20, 0]));
    assert_eq!(fixture.disk.state().writes_started, 0);

    fixture.disk.state().full = true;
    assert_eq!(initiator.write(0, &cdb_10(WRITE, 0, 0, 3 << 20), &pattern(3 << 20)), Err([7, 0x27, 7]));
    fixture.disk.state().full = false;
    initiator.write(0, &cdb_10(WRITE, 0, 0, 512), &[1; 512]).unwrap();
}

#[test]
fn a_write_with_misnumbered_or_missing_data_fails_alone() {
    let (fixture, mut initiator) = logged_in();
    let write = initiator.command(0x21, 0, &cdb_10(WRITE, 0, 0, 512), 512);
    initiator.send(&write);
    initiator
        .send(&Packet::new(0x05, 0x80, write.word(16)).with_word(20, NO_TAG).with_word(36, 5).with_data(&[1; 512]));
    assert_eq!(initiator.receive(0x21).outcome(), Err([0x0b, 0x47, 5]));
    assert_eq!(initiator.read(0, &cdb_10(WRITE, 0, 0, 512), 512), Err([5, 0x0e, 3]));
    assert_eq!(fixture.disk.state().writes_started, 0);
}

/// A ping that waits behind disk work gets a guest's file system remounted read-only.
#[test]
fn bd5_pings_are_answered_while_a_full_window_of_writes_stalls() {
    let (fixture, mut initiator) = logged_in();
    fixture.disk.set_stalled(true);
    let pong = initiator.ping();
    let window = pong.word(32).wrapping_sub(pong.word(28)) + 1;
    for block in 0..window {
        initiator.start_write(block, 1);
    }
    // One too many, which is ignored.
    initiator.start_write(window, 1);
    drop(fixture.disk.wait_until(|disk| disk.writes_started > 0));
    assert_eq!(initiator.ping().word(32), pong.word(32));

    fixture.disk.set_stalled(false);
    for _ in 0..window {
        initiator.receive(0x21).outcome().unwrap();
    }
    assert_eq!(initiator.ping().word(32), pong.word(32).wrapping_add(window));
    assert_eq!(fixture.disk.state().writes_started, window as usize);
}

#[test]
fn an_ordered_command_waits_for_earlier_ones() {
    let (fixture, mut initiator) = logged_in();
    fixture.disk.set_stalled(true);
    initiator.start_write(0, 9);
    let read = initiator.command(0xc2, 0, &cdb_10(READ, 0, 0, 512), 512);
    initiator.send(&read);
    initiator.ping();
    fixture.disk.set_stalled(false);
    initiator.receive(0x21);
    assert_eq!(initiator.receive(0x25).data, [9; 512]);
}

#[test]
fn an_abort_is_confirmed_only_when_its_write_cannot_land() {
    let (fixture, mut initiator) = logged_in();
    let manage = |function: u8, tag: u32| Packet::new(0x42, 0x80 | function, 500).with_word(20, tag);

    let unfinished = initiator.command(0xa1, 0, &cdb_10(WRITE, 0, 0, 512), 512);
    initiator.send(&unfinished);
    let transfer_tag = initiator.receive(0x31).word(20);
    initiator.send(&manage(1, unfinished.word(16)));
    assert_eq!(initiator.receive(0x22).header[2], 0);
    initiator.send_burst(unfinished.word(16), transfer_tag, 0, &[1; 512]);
    initiator.ping();
    assert_eq!(fixture.disk.state().writes_started, 0);

    fixture.disk.set_stalled(true);
    let running = initiator.start_write(0, 2);
    drop(fixture.disk.wait_until(|disk| disk.writes_started > 0));
    initiator.send(&manage(1, running));
    initiator.ping();
    fixture.disk.set_stalled(false);
    initiator.receive(0x21);
    assert_eq!(initiator.receive(0x22).header[2], 1, "the task had finished");

    for (request, response) in
        [(manage(5, NO_TAG), 0), (manage(5, NO_TAG).with(9, &[9]), 2), (manage(6, NO_TAG), 0), (manage(3, NO_TAG), 5)]
    {
        initiator.send(&request);
        assert_eq!(initiator.receive(0x22).header[2], response);
    }
    initiator.send(&Packet::new(0x46, 0x80, 501));
    assert_eq!(initiator.receive(0x26).header[2], 0);
}

#[test]
fn a_malformed_packet_closes_only_its_own_connection() {
    let (fixture, mut bystander) = logged_in();
    let scripts: [fn(&mut Initiator); 5] = [
        |bad| bad.send(&Packet::new(0x1f, 0x80, 1)),
        |bad| bad.send(&Packet::new(0x43, 0x87, 1)),
        |bad| bad.send(&Packet::new(0x40, 0x80, 1).with_word(4, 0x00ff_ffff)),
        |bad| {
            let overfull = bad.command(0xa1, 0, &cdb_10(WRITE, 0, 0, 512), 512).with_data(&[1; 1024]);
            bad.send(&overfull);
        },
        |bad| {
            let write = bad.command(0xa1, 0, &cdb_10(WRITE, 0, 0, 1024), 1024);
            bad.send(&write);
            let transfer_tag = bad.receive(0x31).word(20);
            bad.send_burst(write.word(16), transfer_tag, 512, &[1; 512]);
        },
    ];
    for script in scripts {
        let mut bad = Initiator::log_in(fixture.address, &Credentials { isid: 2, ..GOOD }).unwrap();
        script(&mut bad);
        bad.assert_reset();
        bystander.ping();
    }
    assert_eq!(fixture.disk.state().writes_started, 0);
}

#[test]
fn random_commands_are_all_answered() {
    let (_fixture, mut initiator) = logged_in();
    let mut random = StdRng::seed_from_u64(1);
    for opcode in (0..=255).cycle().take(8192) {
        let mut cdb = [0_u8; 16].map(|_| if random.random_bool(0.25) { random.random() } else { 0 });
        cdb[0] = opcode;
        let length = random.random_range(0..2000);
        assert!(initiator.read(random.random_range(0..3), &cdb, length).unwrap_or_default().len() <= length);
    }
}

#[test]
fn random_packets_leave_other_sessions_alone() {
    let (fixture, mut bystander) = logged_in();
    let mut random = StdRng::seed_from_u64(2);
    for _ in 0..200 {
        let mut bad = Initiator::log_in(fixture.address, &Credentials { isid: 2, ..GOOD }).unwrap();
        let mut bytes = Vec::new();
        for _ in 0..8 {
            let mut header = [0_u8; 48].map(|_| if random.random_bool(0.2) { random.random() } else { 0 });
            header[..2].copy_from_slice(&[0x40 | random.random_range(0..7), random.random()]);
            header[4..8].fill(0);
            bytes.extend(header);
        }
        bad.stream.write_all(&bytes).unwrap();
        // Either fails if the target hung up first.
        let _ = bad.stream.shutdown(Shutdown::Write);
        let _ = bad.stream.read_to_end(&mut Vec::new());
    }
    bystander.ping();
}
