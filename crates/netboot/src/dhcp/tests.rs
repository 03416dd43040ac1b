use super::*;
use crate::hosts::tests::{MAC, one_host, one_host_with};
use dhcproto::Decodable;
use rackshare_facts::Firmware;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const NODE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);

type RawOption<'a> = (u8, &'a [u8]);
const DISCOVER: RawOption = (53, &[1]);
const REQUEST: RawOption = (53, &[3]);
const PXE: RawOption = (60, b"PXEClient:Arch:00000:UNDI:002001");
const FULL_IPXE: RawOption = (175, &[0xb1, 5, 1, 0x1a, 0xf4, 0x10, 0, 0x13, 1, 1, 0x11, 1, 1]);
const IPXE_WITHOUT_ISCSI: RawOption = (175, &[0x13, 1, 1]);

fn packet(mac: Mac, options: &[RawOption]) -> Vec<u8> {
    let mut packet = vec![1, 1, 6, 0, 0xde, 0xad, 0xbe, 0xef];
    packet.resize(28, 0);
    packet.extend(mac.0);
    packet.resize(236, 0);
    packet.extend(dhcproto::v4::MAGIC);
    for (code, data) in options {
        packet.extend([*code, data.len().try_into().unwrap()]);
        packet.extend(*data);
    }
    packet.push(255);
    packet
}

fn ask(hosts: &Hosts, packet: &[u8]) -> Option<(Message, Ipv4Addr)> {
    let link = Link { interface: "test0".into(), address: SERVER, prefix_len: 24, offers: crate::Offers::default() };
    let names = ["undionly.kpxe", "snponly.efi", "shimx64.efi", "grubx64.efi", "shimaa64.efi", "grubaa64.efi"];
    answer(packet, &link, hosts, &Loaders::of(names.map(|name| (name, Vec::new()))))
        .map(|(reply, to)| (Message::from_bytes(&reply).unwrap(), to))
}

#[test]
fn each_client_gets_its_next_stage_only_while_the_host_has_a_script() {
    let cases: [(&[RawOption], Option<&str>); 8] = [
        (&[DISCOVER, PXE, (93, &[0, 0])], Some("undionly.kpxe")),
        (&[DISCOVER, PXE], Some("undionly.kpxe")),
        (&[DISCOVER, PXE, (93, &[0, 7])], Some("snponly.efi")),
        (&[DISCOVER, PXE, (93, &[0, 9])], Some("snponly.efi")),
        (&[DISCOVER, PXE, (93, &[0, 11])], None),
        (&[DISCOVER, PXE, (93, &[0, 7]), FULL_IPXE], Some("http://192.0.2.1/boot.ipxe")),
        (&[DISCOVER, PXE, (93, &[0, 0]), IPXE_WITHOUT_ISCSI], Some("undionly.kpxe")),
        (&[DISCOVER], None),
    ];
    for (options, expected) in cases {
        for (script, expected) in [(Some("#!ipxe"), expected), (None, None)] {
            let (offer, _) = ask(&one_host(NODE, script).0, &packet(MAC, options)).unwrap();
            let file = offer.fname_str().map(|file| file.unwrap().trim_end_matches('\0'));
            assert_eq!((offer.yiaddr(), file), (NODE, expected), "{options:?}");
            assert_eq!(offer.siaddr() == SERVER, expected.is_some());
        }
    }
}

#[test]
fn linux_starts_through_the_signed_chain_unless_secure_boot_is_known_to_be_off() {
    let cases = [
        (0, None, "undionly.kpxe"),
        (7, None, "shimx64.efi"),
        (7, Some(Firmware::SecureBoot), "shimx64.efi"),
        (7, Some(Firmware::Uefi), "snponly.efi"),
        (11, None, "shimaa64.efi"),
        (11, Some(Firmware::Uefi), "shimaa64.efi"),
    ];
    for (architecture, firmware, expected) in cases {
        let source = std::sync::Arc::new(|_| Box::pin(async { None }) as _);
        let (hosts, _) = one_host_with(NODE, Boot::Linux { source, firmware });
        let (offer, _) = ask(&hosts, &packet(MAC, &[DISCOVER, PXE, (93, &[0, architecture])])).unwrap();
        assert_eq!(offer.fname_str().unwrap().unwrap().trim_end_matches('\0'), expected, "{firmware:?}");
    }
}

#[test]
fn a_system_gets_its_address_for_ever_and_no_router() {
    let (hosts, milestones) = one_host(NODE, Some("#!ipxe"));
    let (ack, to) = ask(&hosts, &packet(MAC, &[REQUEST, (50, &NODE.octets()), (54, &SERVER.octets())])).unwrap();
    let expected = [
        DhcpOption::MessageType(MessageType::Ack),
        DhcpOption::ServerIdentifier(SERVER),
        DhcpOption::SubnetMask(Ipv4Addr::new(255, 255, 255, 0)),
        DhcpOption::AddressLeaseTime(u32::MAX),
        DhcpOption::Hostname("n1".into()),
    ];
    assert_eq!(*ack.opts(), expected.into_iter().collect());
    assert_eq!((ack.xid(), ack.chaddr(), to), (0xdead_beef, &MAC.0[..], Ipv4Addr::BROADCAST));
    assert_eq!(milestones.try_recv(), Ok(Milestone::AskedForAddress));

    let mut renewal = packet(MAC, &[REQUEST]);
    renewal[12..16].copy_from_slice(&NODE.octets());
    assert_eq!(ask(&hosts, &renewal).unwrap().1, NODE);
}

#[test]
fn ipxe_is_told_not_to_wait_for_proxy_dhcp() {
    let (offer, _) = ask(&one_host(NODE, Some("#!ipxe")).0, &packet(MAC, &[DISCOVER, FULL_IPXE])).unwrap();
    let Some(DhcpOption::Unknown(option)) = offer.opts().get(175.into()) else { panic!("{offer:?}") };
    assert_eq!(option.data(), [0xb0, 1, 1]);
}

#[test]
fn a_request_for_another_address_is_refused() {
    let (nak, _) = ask(&one_host(NODE, None).0, &packet(MAC, &[REQUEST, (50, &[192, 0, 2, 99])])).unwrap();
    assert_eq!((nak.opts().msg_type(), nak.yiaddr()), (Some(MessageType::Nak), Ipv4Addr::UNSPECIFIED));
}

#[test]
fn strangers_and_malformed_packets_get_nothing() {
    let (hosts, milestones) = one_host(NODE, Some("#!ipxe"));
    let good = packet(MAC, &[DISCOVER]);
    let with = |offset: usize, value| [&good[..offset], &[value], &good[offset + 1..]].concat();
    let cases = [
        ("unknown MAC", packet(Mac([2; 6]), &[DISCOVER, PXE])),
        ("another server's", packet(MAC, &[REQUEST, (50, &NODE.octets()), (54, &[192, 0, 2, 2])])),
        ("no type", packet(MAC, &[])),
        ("empty type", packet(MAC, &[(53, &[])])),
        ("a reply", with(0, 2)),
        ("long hardware address", with(2, 255)),
        ("relayed", with(24, 10)),
        ("bad cookie", with(236, 0)),
        ("option past the end", with(241, 200)),
        ("truncated", good[..100].to_vec()),
    ];
    for (case, packet) in cases {
        assert!(ask(&hosts, &packet).is_none(), "{case}");
    }
    assert!(milestones.try_recv().is_err());
}

#[test]
fn random_options_never_change_the_offer() {
    let (hosts, _milestones) = one_host(NODE, Some("#!ipxe"));
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..5000 {
        let data: Vec<u8> = (0..random.random_range(0..12)).map(|_| random.random()).collect();
        let mut packet = packet(MAC, &[DISCOVER, PXE, (random.random(), &data)]);
        packet.truncate(packet.len() - random.random_range(0..4));
        assert_eq!(ask(&hosts, &packet).unwrap().0.yiaddr(), NODE);
    }
}
