use super::*;
use crate::hosts::tests::{linux_host, one_host};
use std::time::Duration;
use transfer::{ACK, DATA, ERROR, wire_number};

/// A client of a server of its own, on loopback.
struct Client {
    socket: UdpSocket,
    server: SocketAddr,
    transfers: SocketAddr,
    loaders: Loaders,
}

impl Client {
    async fn new(script: Option<&str>) -> Self {
        Self::of(one_host(Ipv4Addr::LOCALHOST, script).0).await
    }

    async fn of(hosts: Hosts) -> Self {
        let bind = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let file = |length| (0..=250).cycle().take(length).collect();
        let loaders = Loaders::of([("undionly.kpxe", file(1024)), ("snponly.efi", file(50_000))]);
        let (requests, data, served) = (bind().await, bind().await, loaders.clone());
        let (server, transfers) = (requests.local_addr().unwrap(), data.local_addr().unwrap());
        tokio::spawn(async move { serve(requests, data, &hosts, &served).await });
        Self { socket: bind().await, server, transfers, loaders }
    }

    async fn request(&self, packet: &[u8]) {
        self.socket.send_to(packet, self.server).await.unwrap();
    }

    async fn acknowledge(&self, block: usize) {
        self.socket.send_to(&[[0, ACK], wire_number(block)].concat(), self.transfers).await.unwrap();
    }

    async fn receive(&self) -> Vec<u8> {
        let mut packet = Vec::with_capacity(2000);
        tokio::time::timeout(Duration::from_secs(20), self.socket.recv_buf(&mut packet)).await.unwrap().unwrap();
        packet
    }

    /// Drops the first copy of the block `lost`.
    async fn download(&self, block_bytes: usize, window: usize, mut lost: Option<usize>) -> Vec<u8> {
        let (mut file, mut next) = (Vec::new(), 1);
        loop {
            let packet = self.receive().await;
            if packet[..4] != [[0, DATA], wire_number(next)].concat() || lost.take_if(|lost| *lost == next).is_some() {
                continue;
            }
            file.extend(&packet[4..]);
            if packet.len() - 4 < block_bytes {
                return file;
            }
            if next % window == 0 {
                self.acknowledge(next).await;
            }
            next += 1;
        }
    }
}

#[tokio::test]
async fn a_file_of_whole_blocks_ends_with_an_empty_one() {
    let client = Client::new(Some("#!ipxe")).await;
    client.request(b"\0\x01undionly.kpxe\0octet\0").await;
    assert_eq!(client.download(512, 1, None).await, client.loaders.named("undionly.kpxe").unwrap());
}

#[tokio::test]
async fn options_are_capped_and_a_lost_block_is_sent_again() {
    let client = Client::new(Some("#!ipxe")).await;
    client.request(b"\0\x01snponly.efi\0OCTET\0tsize\x000\0blksize\x009000\0odd\x001\0windowsize\x00999\0").await;
    assert_eq!(client.receive().await, b"\0\x06tsize\x0050000\0blksize\x001468\0windowsize\x0016\0");
    client.acknowledge(0).await;
    assert_eq!(client.download(1468, 16, Some(20)).await, client.loaders.named("snponly.efi").unwrap());
}

#[tokio::test]
async fn firmware_may_ask_for_the_size_and_then_start_again() {
    let client = Client::new(Some("#!ipxe")).await;
    client.request(b"\0\x01undionly.kpxe\0octet\0tsize\x000\0blksize\x000\0windowsize\x000\0").await;
    assert_eq!(client.receive().await, b"\0\x06tsize\x001024\0");
    client.request(b"\0\x01undionly.kpxe\0octet\0").await;
    assert_eq!(client.download(512, 1, None).await, client.loaders.named("undionly.kpxe").unwrap());
}

#[tokio::test]
async fn only_the_loaders_can_be_read_and_nothing_written() {
    let client = Client::new(Some("#!ipxe")).await;
    let cases: [(&[u8], u8); 3] =
        [(b"\0\x01../other\0octet\0", 1), (b"\0\x02snponly.efi\0octet\0", 2), (b"\0\x01snponly.efi\0netascii\0", 4)];
    for (request, code) in cases {
        client.request(request).await;
        assert_eq!(client.receive().await[..4], [0, ERROR, 0, code]);
    }
}

#[tokio::test]
async fn a_host_without_a_script_gets_no_loader() {
    let client = Client::new(None).await;
    client.request(b"\0\x01snponly.efi\0octet\0").await;
    assert_eq!(client.receive().await[..4], [0, ERROR, 0, 1]);
}

#[tokio::test]
async fn strangers_and_malformed_packets_get_nothing() {
    let client = Client::new(Some("#!ipxe")).await;
    let stranger = UdpSocket::bind("127.0.0.2:0").await.unwrap();
    stranger.send_to(b"\0\x01snponly.efi\0octet\0", client.server).await.unwrap();
    for packet in [&b""[..], b"\0", b"\0\x01\0", b"\0\x01snponly.efi\0octet", b"\0\x09a\0b\0", &[1; 4000]] {
        client.request(packet).await;
    }
    // Requests are answered in order, so an answer to any of the above would come first.
    client.request(b"\0\x01undionly.kpxe\0octet\0tsize\x000\0").await;
    assert_eq!(client.receive().await, b"\0\x06tsize\x001024\0");
    assert!(stranger.try_recv(&mut [0; 4]).is_err());
}

#[tokio::test]
async fn grub_gets_its_script_and_files_until_the_host_is_removed() {
    let initrd: Vec<u8> = (0..=250).cycle().take(100_000).collect();
    let hosts = linux_host(Ipv4Addr::LOCALHOST, initrd.clone(), "quiet");
    let mut client = Client::of(hosts.clone()).await;
    let mut fetch = async |name: &str, lost| {
        client.socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        client.request(format!("\0\x01{name}\0octet\0").as_bytes()).await;
        client.download(512, 1, lost).await
    };
    assert!(fetch("/grub/grub.cfg", None).await.starts_with(b"while true"));
    assert!(fetch("/x86_64/boot.grub", None).await.starts_with(b"if linuxefi /kernel 'quiet';"));
    assert_eq!(fetch("/kernel", None).await, b"kernel 1");
    assert!(fetch("/initrd", Some(50)).await == initrd);

    client.socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    client.request(b"\0\x01/initrd\0octet\0tsize\x000\0").await;
    assert_eq!(client.receive().await[..2], [0, 6]);
    hosts.remove(Ipv4Addr::LOCALHOST);
    client.acknowledge(0).await;
    let data = async { while client.receive().await[1] != DATA {} };
    assert!(tokio::time::timeout(Duration::from_millis(300), data).await.is_err());
}

#[test]
fn running_ahead_sends_each_block_once_and_slows_after_a_loss() {
    let request = Request::parse(b"\0\x01/kernel\0octet\0").unwrap().ok().unwrap();
    let mut transfer = Transfer::new(&request, vec![0; 100_000].into(), true);
    let blocks = |transfer: &mut Transfer| transfer.next_packets().iter().map(|packet| packet[3]).collect::<Vec<_>>();
    assert_eq!(blocks(&mut transfer), Vec::from_iter(1..=16));
    transfer.receive(&[0, ACK, 0, 1]);
    assert_eq!(blocks(&mut transfer), [17]);
    assert!(transfer.go_back());
    assert_eq!(blocks(&mut transfer), Vec::from_iter(2..=9));
    // The client had them all, and was only slow.
    transfer.receive(&[0, ACK, 0, 17]);
    assert_eq!(blocks(&mut transfer), Vec::from_iter(18..=25));
}

#[test]
fn only_a_block_in_flight_can_be_acknowledged_and_numbers_wrap() {
    let request = Request::parse(b"\0\x01undionly.kpxe\0octet\0blksize\x008\0windowsize\x004\0").unwrap().ok().unwrap();
    let mut transfer = Transfer::new(&request, vec![0; 8 * 70_000].into(), false);
    assert!(matches!(transfer.receive(&[0, ACK, 0, 1]), Step::Wait));
    assert!(matches!(transfer.receive(&[0, ACK, 0, 0]), Step::Send));
    transfer.next_packets();
    assert!(matches!(transfer.receive(&[0, ACK, 0, 0]), Step::Wait));
    assert!(matches!(transfer.receive(&[0, ACK, 0, 5]), Step::Wait));
    transfer.acknowledged = 65_534;
    transfer.next_packets();
    assert!(matches!(transfer.receive(&[0, ACK, 0, 1]), Step::Send));
    assert_eq!(transfer.acknowledged, 65_537);
}
