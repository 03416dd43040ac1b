//! Where a webhook may lead. Every URL here is that of a test's own receiver; the other kinds of address are tested
//! without a connection, in the site's `notices/guard.rs`.

use crate::receivers::Receiver;
use crate::{ALLOW_LOOPBACK, site_with_nodes};
use serde_json::json;

const CLOSED: &str = "the site's own networks";

#[test]
fn no_spelling_of_the_sites_own_machine_is_taken() {
    let (site, receiver) = (site_with_nodes(""), Receiver::web(None));
    let physics = site.project("physics");
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:127.0.0.1]", "a.org@127.1"] {
        physics.refused(&format!("subscription create x --webhook http://{host}:{}/", receiver.port), CLOSED);
    }
    physics.refused(&format!("subscription create x --webhook ftp://127.0.0.1:{}/", receiver.port), "https://");
    assert_eq!((physics.json("subscription list"), receiver.connections()), (json!([]), 0));
}

#[test]
fn an_address_and_a_name_are_checked_again_at_each_delivery() {
    let (mut site, receiver) = (site_with_nodes(ALLOW_LOOPBACK), Receiver::web(None));
    let mut physics = site.project("physics");
    let hosts = [("address", "127.0.0.1"), ("name", "localhost")];
    for (name, host) in hosts {
        physics.ok(&format!("subscription create {name} --webhook http://{host}:{}", receiver.port));
    }
    site.crash_into(&format!("{ALLOW_LOOPBACK}deny = ['127.0.0.0/8']"), &mut physics);
    physics.ok("lease create run --nodes 1 --for 1h");
    for (name, _) in hosts {
        physics.await_problem(&format!("subscription show {name}"), CLOSED);
    }
    assert_eq!(receiver.connections(), 0);
    site.crash_into(ALLOW_LOOPBACK, &mut physics);
    receiver.await_messages(2);
}

#[test]
fn a_bmc_is_closed_even_in_an_allowed_range() {
    let (site, receiver) = (site_with_nodes(ALLOW_LOOPBACK), Receiver::web(None));
    let physics = site.project("physics");
    physics.ok(&format!("subscription create early --webhook {}", receiver.url()));
    // The node stays unmanaged, so its BMC is never called.
    let bmc = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = bmc.local_addr().unwrap().port();
    site.write("real.csv", format!("name,bmc,bmc_user,bmc_password\nreal,ipmi://localhost:{port},admin,word"));
    site.ok("node import real.csv");

    physics.refused(&format!("subscription create late --webhook {}", receiver.url()), CLOSED);
    physics.ok("lease create run --nodes 1 --for 1h");
    physics.await_problem("subscription show early", CLOSED);
    assert_eq!(receiver.connections(), 0);
}

#[test]
fn a_redirect_is_not_followed() {
    let (site, first, second) = (site_with_nodes(ALLOW_LOOPBACK), Receiver::web(None), Receiver::web(None));
    first.answer(&format!("307 Moved\r\nLocation: {}", second.url()));
    site.ok(&format!("subscription create ci --webhook {}", first.url()));
    site.ok("lease create run --nodes 1 --for 1h");
    site.await_problem("subscription show ci", "redirects are not followed");
    assert_eq!(second.connections(), 0);
}
