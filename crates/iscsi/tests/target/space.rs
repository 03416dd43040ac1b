//! Freeing space, and running out of it.

use std::time::Duration;

use crate::fixture::{DISK_BYTES, Fixture, pattern};
use crate::initiator::{Initiator, READ, WRITE, cdb_10};

fn unmap(initiator: &mut Initiator, ranges: &[(u64, u32)]) -> Result<(), [u8; 3]> {
    let length = u8::try_from(16 * ranges.len()).unwrap();
    let mut list = vec![0, length + 6, 0, length, 0, 0, 0, 0];
    for (block, count) in ranges {
        list.extend([&block.to_be_bytes()[..], &count.to_be_bytes(), &[0; 4]].concat());
    }
    initiator.write(0, &[0x42, 0, 0, 0, 0, 0, 0, 0, length + 8], &list)
}

#[test]
fn unmap_and_write_same_free_their_ranges_and_no_more() {
    let fixture = Fixture::new();
    let mut initiator = fixture.log_in(1);
    let mut expected = pattern(DISK_BYTES);
    fixture.disk.state().bytes.clone_from(&expected);

    assert_eq!(unmap(&mut initiator, &[(0, 8), (32_767, 2)]), Err([5, 0x21, 0]));
    unmap(&mut initiator, &[(8, 16), (101, 1)]).unwrap();
    initiator.write(0, &cdb_10(0x41, 0x08, 200, 4096), &[0; 512]).unwrap();
    initiator.write(0, &cdb_10(0x41, 0, 1000, 3 << 20), &[9; 512]).unwrap();
    for (block, count, fill) in [(8, 16, 0), (101, 1, 0), (200, 8, 0), (1000, 6144, 9)] {
        expected[block * 512..][..count * 512].fill(fill);
    }
    assert!(fixture.disk.state().bytes == expected);
    assert_eq!(fixture.disk.state().bytes_freed, 25 * 512);

    let status = initiator.read(0, &[0x9e, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 56], 56).unwrap();
    let ranges: Vec<_> = status[8..].chunks(16).map(|range| (range[7], range[11], range[12])).collect();
    assert_eq!(ranges, [(0, 8, 0), (8, 16, 1), (24, 176, 0)]);
    assert_eq!(initiator.write(1, &cdb_10(0x41, 0x08, 0, 512), &[0; 512]), Err([7, 0x27, 0]));
}

#[test]
fn writes_wait_for_space_while_reads_unmaps_and_pings_go_on() {
    let fixture = Fixture::with(|target| target.space_wait = Duration::from_secs(600));
    let mut initiator = fixture.log_in(1);
    fixture.disk.state().full = true;
    for block in 0..40 {
        initiator.start_write(block, 7);
    }
    drop(fixture.disk.wait_until(|disk| disk.writes_started > 80));
    initiator.ping();
    assert_eq!(initiator.read(0, &cdb_10(READ, 0, 0, 512), 512).unwrap(), [0; 512]);
    unmap(&mut initiator, &[(800, 8)]).unwrap();

    fixture.disk.state().full = false;
    for _ in 0..40 {
        initiator.receive(0x21).outcome().unwrap();
    }
    assert_eq!(fixture.disk.state().bytes[..40 * 512], [7; 40 * 512]);
}

#[test]
fn writes_fail_once_the_wait_is_over() {
    let fixture = Fixture::with(|target| target.space_wait = Duration::from_millis(300));
    fixture.disk.state().full = true;
    assert_eq!(fixture.log_in(1).write(0, &cdb_10(WRITE, 0, 0, 512), &[1; 512]), Err([7, 0x27, 7]));
    assert!(fixture.disk.state().writes_started > 1);
}

#[test]
#[ignore = "it waits 15 s"]
fn a_held_write_is_handed_back_before_the_guest_times_out() {
    let fixture = Fixture::with(|target| target.space_wait = Duration::from_secs(600));
    fixture.disk.state().full = true;
    assert_eq!(fixture.log_in(1).write(0, &cdb_10(WRITE, 0, 0, 512), &[1; 512]), Err([2, 0x04, 0x14]));
}
