//! The provisioner against a scripted site, with real initiators and boot clients.

mod agent;
mod airlock;
mod berths;
mod gateway;
mod guards;
mod initiator;
mod install;
mod kernels;
mod legs;
mod network;
mod orders;
#[expect(dead_code, reason = "the verifier's own tests use the rest")]
#[path = "../../../attest/tests/attest/rig.rs"]
mod rig;
mod scans;
mod site;
mod stage;
mod talk;
mod trunk;
mod witness;

use std::time::Duration;

/// The provisioner inspects and scans disks in a child of this program, whose `main` is the test harness's.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn serve() {
        rackshare_provisioner::serve_if_child();
    }
    serve
};

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(60);

async fn in_time<T>(waiting_for: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {waiting_for}"))
}

async fn eventually(waiting_for: &str, mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    in_time(waiting_for, poll).await;
}
