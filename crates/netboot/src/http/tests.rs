use super::*;
use crate::hosts::tests::one_host;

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
