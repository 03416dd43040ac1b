//! A portal on loopback and its client, on one thread, for the iSCSI fuzz targets.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use md5::{Digest, Md5};
use rackshare_iscsi::{BlockDevice, Lun, MemoryDevice, Portal, Target};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use uuid::Uuid;

const SECRET: &str = "sixteen-byte-key";
const DISK_BYTES: u64 = 2 << 20;

/// Keeps nothing, and panics if the target reaches past its end. Its first half is "in memory".
struct Disk;

fn check(offset: u64, length: u64) -> io::Result<()> {
    assert!(offset + length <= DISK_BYTES);
    if offset == 7 * 512 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
}

impl BlockDevice for Disk {
    fn size(&self) -> u64 {
        DISK_BYTES
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        check(offset, buffer.len() as u64)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        check(offset, data.len() as u64)
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn zero(&self, offset: u64, length: u64) -> io::Result<()> {
        check(offset, length)
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.read_at(buffer, offset).is_ok() && offset < DISK_BYTES / 2
    }

    fn try_write_at(&self, data: &[u8], offset: u64) -> bool {
        self.write_at(data, offset).is_ok() && offset < DISK_BYTES / 2
    }
}

static RIG: LazyLock<(Runtime, Portal)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let portal =
        runtime.block_on(async { Portal::on_this_runtime(std::net::TcpListener::bind("127.0.0.1:0")?) }).unwrap();
    let devices: [Arc<dyn BlockDevice>; 2] = [Arc::new(Disk), Arc::new(MemoryDevice::new(vec![1]))];
    let target = Target {
        name: "t".into(),
        chap_user: "u".into(),
        chap_secret: SECRET.into(),
        initiator: None,
        tenant: String::new(),
        luns: (0..).zip(devices.map(|device| Lun { id: Uuid::nil(), device })).collect(),
        space_wait: Duration::ZERO,
        on_login: None,
    };
    portal.add_target(target).unwrap();
    (runtime, portal)
});

/// Sets the lengths in the header, and pads the data.
pub fn packet(mut header: [u8; 48], data: &[u8]) -> Vec<u8> {
    header[4..8].copy_from_slice(&u32::try_from(data.len()).unwrap().to_be_bytes());
    [&header, data, &[0; 3][..data.len().wrapping_neg() % 4]].concat()
}

pub fn login_packet(flags: u8, keys: &[u8]) -> Vec<u8> {
    let mut header = [0; 48];
    header[..2].copy_from_slice(&[0x43, flags]);
    packet(header, keys)
}

pub struct Client(TcpStream);

impl Client {
    async fn login_step(&mut self, flags: u8, keys: &str) -> String {
        self.0.write_all(&login_packet(flags, keys.replace(' ', "\0").as_bytes())).await.unwrap();
        let mut header = [0; 48];
        self.0.read_exact(&mut header).await.unwrap();
        assert_eq!(header[36], 0, "the login was refused");
        let mut text = vec![0; usize::from(u16::from_be_bytes([header[6], header[7]])).next_multiple_of(4)];
        self.0.read_exact(&mut text).await.unwrap();
        String::from_utf8(text).unwrap()
    }

    /// Leaves the login in its operational stage.
    pub async fn authenticate(&mut self) {
        self.login_step(0x81, "InitiatorName=i TargetName=t AuthMethod=CHAP").await;
        let challenge = self.login_step(0x81, "CHAP_A=5").await;
        let value = |key| challenge.split('\0').find_map(|pair| pair.strip_prefix(key)).unwrap();
        let (id, bytes) = (value("CHAP_I=").parse().unwrap(), hex::decode(value("CHAP_C=0x")).unwrap());
        let response = hex::encode(Md5::digest([&[id], SECRET.as_bytes(), &bytes].concat()));
        self.login_step(0x81, &format!("CHAP_N=u CHAP_R=0x{response}")).await;
    }

    /// Sends the bytes and reads until the target hangs up. Errors mean that it did so early, as it may.
    pub async fn finish(mut self, bytes: &[u8]) {
        let (mut reader, mut writer) = self.0.split();
        let send = async {
            writer.write_all(bytes).await?;
            // Gives work on the pool a chance to be reported.
            for _ in 0..8 {
                tokio::task::yield_now().await;
            }
            writer.shutdown().await
        };
        let mut sink = tokio::io::sink();
        let _ = tokio::join!(send, tokio::io::copy(&mut reader, &mut sink));
    }
}

pub fn with_client(script: impl AsyncFnOnce(Client)) {
    let (runtime, portal) = &*RIG;
    runtime.block_on(async {
        let stream = TcpStream::connect(portal.local_addr()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        script(Client(stream)).await;
    });
}
