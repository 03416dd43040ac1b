use super::*;
use crate::hosts::tests::{linux_host, one_host};
use crate::{Boot, Host, Milestone};

const GET: &str = "GET /boot.ipxe HTTP/1.1\r\nHost: server\r\n\r\n";

async fn exchange(hosts: &Hosts, request: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = Vec::new();
    tokio::select! {
        never = serve(listener, hosts) => match never {},
        // A dropped connection may end in a reset.
        _ = stream.read_to_end(&mut response) => String::from_utf8(response).unwrap(),
    }
}

#[tokio::test]
async fn a_host_gets_its_script() {
    let (hosts, milestones) = one_host(Ipv4Addr::LOCALHOST, Some("#!ipxe\n"));
    let response = exchange(&hosts, GET).await;
    assert!(response.starts_with("HTTP/1.1 200") && response.contains("\r\n\r\n#!ipxe\n:again\n"), "{response}");
    assert_eq!(milestones.try_recv(), Ok(Milestone::FetchedScript));
}

#[tokio::test]
async fn nothing_else_is_served() {
    let (hosts, milestones) = one_host(Ipv4Addr::LOCALHOST, Some("#!ipxe\n"));
    assert!(exchange(&hosts, "GET /other HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 404"));
    assert_eq!(exchange(&hosts, "\x01\x02 nonsense\r\n\r\n").await, "");
    assert_eq!(exchange(&hosts, &format!("GET /{}", "a".repeat(MAX_REQUEST_BYTES))).await, "");
    assert!(milestones.try_recv().is_err());

    assert!(exchange(&one_host(Ipv4Addr::LOCALHOST, None).0, GET).await.starts_with("HTTP/1.1 404"));
    assert_eq!(exchange(&one_host(Ipv4Addr::new(192, 0, 2, 10), Some("#!ipxe\n")).0, GET).await, "");
}

async fn get(hosts: &Hosts, path: &str) -> Option<String> {
    let response = exchange(hosts, &format!("GET {path} HTTP/1.1\r\n\r\n")).await;
    let (head, body) = response.split_once("\r\n\r\n")?;
    assert!(head.contains(&format!("Content-Length: {}\r\n", body.len())));
    head.starts_with("HTTP/1.1 200").then(|| body.to_owned())
}

#[tokio::test]
async fn a_start_holds_its_files_from_the_script_to_the_initramfs() {
    let initrd = "0123456789".repeat(CHUNK_BYTES);
    let hosts = linux_host(Ipv4Addr::LOCALHOST, initrd.clone().into(), "a;b");
    for start in ["kernel 1", "kernel 2"] {
        assert_eq!(get(&hosts, "/kernel").await, None);
        assert!(get(&hosts, "/boot.ipxe").await.unwrap().contains("set line:hex 61:3b:62\n"));
        for _ in 0..2 {
            assert_eq!(get(&hosts, "/kernel").await.unwrap(), start);
        }
        assert!(get(&hosts, "/initrd").await.unwrap() == initrd);
    }
}

#[tokio::test]
async fn another_host_gets_none_of_a_start() {
    let neighbour = Ipv4Addr::new(127, 0, 0, 2);
    let hosts = linux_host(neighbour, Vec::new(), "");
    let (host, start) = hosts.with_address(neighbour).unwrap();
    File::at("/boot.ipxe").unwrap().content(&host, &start).await.unwrap();
    let (address, boot) = (Ipv4Addr::LOCALHOST, host.boot.clone());
    assert!(matches!(boot, Boot::Linux { .. }) && start.files().is_some());
    hosts.add(Host { mac: None, address, name: "n2".into(), boot, on_milestone: Box::new(drop) }).unwrap();
    assert_eq!(get(&hosts, "/kernel").await, None);
    hosts.remove(neighbour);
    assert!(start.files().is_none());
}

#[tokio::test]
async fn a_command_line_that_a_loader_would_change_is_refused() {
    for line in ["a\nshell", "a\0b", "${password}", &"a".repeat(2001)] {
        let hosts = linux_host(Ipv4Addr::LOCALHOST, Vec::new(), line);
        assert!(get(&hosts, "/boot.ipxe").await.unwrap().starts_with("#!ipxe\n:again\n"));
        assert_eq!((get(&hosts, "/kernel").await, get(&hosts, "/x86_64/boot.grub").await), (None, None));
    }
}
