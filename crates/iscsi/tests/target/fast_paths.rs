//! Reads that go from a file's pages to the socket.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rackshare_iscsi::BlockDevice;

use crate::fixture::{DISK_BYTES, Fixture, lun, pattern};
use crate::initiator::{Initiator, NO_TAG, Packet, READ, WRITE, cdb_10};

struct FileDisk {
    file: Arc<File>,
    blocking_reads: AtomicUsize,
}

impl BlockDevice for FileDisk {
    fn size(&self) -> u64 {
        DISK_BYTES as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.blocking_reads.fetch_add(1, SeqCst);
        self.file.read_exact_at(buffer, offset)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(data, offset)
    }

    fn flush(&self) -> io::Result<()> {
        unreachable!()
    }

    fn zero(&self, _: u64, _: u64) -> io::Result<()> {
        unreachable!()
    }

    fn backing(&self, offset: u64, _: usize) -> Option<(Arc<File>, u64)> {
        Some((self.file.clone(), offset))
    }
}

/// The first half is in the page cache, and the second is a hole that nobody has read.
fn serve_file() -> (Fixture, Initiator, Arc<FileDisk>) {
    let file = tempfile::tempfile().unwrap();
    file.set_len(DISK_BYTES as u64).unwrap();
    file.write_all_at(&pattern(DISK_BYTES / 2), 0).unwrap();
    let disk = Arc::new(FileDisk { file: file.into(), blocking_reads: 0.into() });
    let fixture = Fixture::with(|target| target.luns = [(0, lun(1, disk.clone()))].into());
    let initiator = fixture.log_in(1);
    (fixture, initiator, disk)
}

#[test]
fn only_pages_in_memory_are_sent_from_the_event_loop() {
    let (_fixture, mut initiator, disk) = serve_file();
    let length = 7 << 20;
    assert!(initiator.read(0, &cdb_10(READ, 0, 3, length), length).unwrap() == pattern(1536 + length)[1536..]);
    assert_eq!(disk.blocking_reads.load(SeqCst), 0);
    assert!(initiator.read(0, &cdb_10(READ, 0, 30_000, 1 << 17), 1 << 17).unwrap() == [0; 1 << 17]);
    assert_eq!(disk.blocking_reads.load(SeqCst), 1);
}

#[test]
fn an_ordered_write_does_not_change_an_earlier_read_in_the_socket() {
    let (_fixture, mut initiator, _) = serve_file();
    let read = initiator.command(0xc1, 0, &cdb_10(READ, 0, 0, 1 << 16), 1 << 16);
    let write = initiator.command(0xa2, 0, &cdb_10(WRITE, 0, 0, 512), 512).with_data(&[0; 512]);
    initiator.send(&read);
    initiator.send(&write);
    assert!(initiator.receive(0x25).data == pattern(1 << 16));
    let ping = initiator.receive(0x20);
    initiator.ping();
    initiator.send(&Packet::new(0x40, 0x80, NO_TAG).with_word(20, ping.word(20)));
    initiator.receive(0x21).outcome().unwrap();
}
