//! What the controller does when something around it fails, or is set up wrongly.

use crate::queue::{Node, Queue};
use crate::rig::{BRISK, Controller, cluster, exchange, items, until};
use rustix::process::Signal;
use std::time::Duration;

const OFFER: &str = "offer create idle --market spare --all --end +9d --price 1 --recall-notice 10m";

pub(crate) fn killing_the_controller_and_the_site_loses_nothing_and_buys_nothing_twice() {
    let (mut site, cloud, hpc) = exchange(6, "posted");
    cloud.ok(OFFER);
    let jobs = Queue::with_jobs(3);
    let start = || Controller::start(&hpc, &jobs.cluster("hpc", &[]));
    for lifetime_ms in (0..20).map(|turn| 20 + 10 * turn) {
        // Two at once, as if the first's requests were still on their way.
        let _both = [start(), start()];
        std::thread::sleep(Duration::from_millis(lifetime_ms));
    }
    let controller = start();
    jobs.await_running(3);
    let recalled = jobs.state().nodes.keys().next().unwrap().clone();
    cloud.ok(&format!("offer recall idle --node {recalled}"));
    jobs.await_mark(&recalled, "leaving");
    drop(controller);

    let controller = start();
    until("another node is ready for that job", || jobs.state().nodes.len() == 4);
    site.end(Signal::KILL);
    controller.await_line("cannot read the site");
    jobs.state().nodes.get_mut(&recalled).unwrap().is_busy = false;
    site.start_again();
    jobs.await_mark(&recalled, "away");
    assert_eq!(items(&hpc, "lease list --all").len(), 4);
    let state = jobs.state();
    assert_eq!((state.running(), state.preempted), (2, 0));
    site.assert_sound();
}

pub(crate) fn a_deadline_is_met_while_the_site_is_down() {
    let (mut site, cloud, _) = exchange(1, "posted");
    let vms = Queue::with_jobs(1);
    let _controller = Controller::start(&cloud, &vms.cluster("cloud", &["drain_ahead = '1h'"]));
    vms.await_running(1);
    site.ok("node maintain n1 --reason fans --start +3606s --for 1h");
    vms.await_rounds(2);
    site.end(Signal::KILL);
    vms.await_mark("n1", "leaving");
    assert_eq!(vms.state().running(), 1);
}

pub(crate) fn a_cluster_that_does_not_answer_keeps_its_nodes() {
    let (_site, cloud, _) = exchange(1, "posted");
    let vms = Queue::with_jobs(1);
    let controller = Controller::start(&cloud, &vms.cluster("cloud", &[]));
    vms.await_running(1);
    vms.state().is_broken = true;
    vms.state().finish_all();
    vms.await_rounds(4);
    assert_eq!(controller.log().matches("cloud: its demand is unknown: `bash survey` failed").count(), 1);
    assert_eq!([items(&cloud, "lease list").len(), items(&cloud, "offer list").len()], [1, 0]);

    vms.state().is_broken = false;
    vms.await_mark("n1", "away");
    assert_eq!([items(&cloud, "lease list").len(), items(&cloud, "offer list").len()], [0, 1]);
}

pub(crate) fn a_node_that_does_not_join_is_given_up_and_tried_again() {
    let (_site, cloud, hpc) = exchange(1, "posted");
    cloud.ok(OFFER);
    let jobs = Queue::with_jobs(1);
    jobs.state().refuses_nodes = true;
    let controller = Controller::start(&hpc, &jobs.cluster("hpc", &["join_timeout = '4s'"]));
    controller.await_line("give up n1: it has not joined in time");
    jobs.await_rounds(0);
    jobs.state().refuses_nodes = false;
    jobs.await_running(1);
    assert_eq!(hpc.json("lease list --all").as_array().unwrap().iter().filter(|it| it["state"] != "ended").count(), 1);
    assert!(items(&hpc, "lease list --all").len() > 1 && controller.log().contains("on_boot failed for n1"));
}

pub(crate) fn a_node_that_the_cluster_has_lost_is_given_up() {
    let (_site, cloud, hpc) = exchange(1, "posted");
    cloud.ok(OFFER);
    let jobs = Queue::with_jobs(1);
    let controller = Controller::start(&hpc, &jobs.cluster("hpc", &["join_timeout = '4s'"]));
    until("it has joined", || items(&hpc, "lease list").iter().any(|lease| lease["labels"]["joined"] == "yes"));
    jobs.state().refuses_nodes = true;
    jobs.state().nodes.clear();
    controller.await_line("give up n1: the cluster no longer knows it");
    until("its lease is over", || items(&hpc, "lease list").is_empty());
}

pub(crate) fn a_node_with_a_members_name_is_not_borrowed() {
    let (_site, cloud, hpc) = exchange(2, "posted");
    cloud.ok(OFFER);
    let jobs = Queue::with_jobs(2);
    jobs.state().nodes.insert("n1.physics.org".into(), Node { is_busy: true, mark: None });
    let controller = Controller::start(&hpc, &jobs.cluster("hpc", &[]));
    controller.await_line("will not borrow n1: it would be mistaken for the member n1.physics.org");
    jobs.await_running(2);
    assert_eq!(Vec::from_iter(items(&hpc, "lease list").iter().map(|lease| &lease["nodes"][0])), ["n2"]);
}

pub(crate) fn work_on_a_node_that_was_lent_is_left_alone() {
    let (_site, cloud, _) = exchange(1, "posted");
    let vms = Queue::with_jobs(1);
    let _controller = Controller::start(&cloud, &vms.cluster("cloud", &[]));
    vms.await_running(1);
    vms.state().finish_all();
    vms.await_mark("n1", "away");
    vms.await_rounds(1);
    vms.state().nodes.insert("n1".into(), Node { is_busy: true, mark: None });
    vms.await_rounds(3);
    let state = vms.state();
    assert_eq!((state.running(), state.nodes["n1"].mark), (1, None));
}

pub(crate) fn a_dry_run_changes_nothing() {
    let (site, cloud, _) = exchange(2, "posted");
    let (vms, trail) = (Queue::with_jobs(1), site.ok("audit"));
    let controller = Controller::with(&cloud, &format!("{BRISK}{}", vms.cluster("cloud", &[])), "--dry-run");
    vms.await_rounds(3);
    for line in ["decided to take back 1: a demand of 1", "lease n1 as elastic.cloud.1", "offer n2 at 1"] {
        assert_eq!(controller.log().matches(&format!("cloud (dry run): {line}")).count(), 1, "{line}");
    }
    assert_eq!(site.ok("audit"), trail);
}

pub(crate) fn a_bad_configuration_is_refused() {
    let (_site, cloud, _) = exchange(1, "posted");
    let slurm = |name, change| cluster(name, &["connector.kind = 'slurm'", change]);
    let nova = "connector = { kind = 'nova', auth_url = 'http://keystone.example', credential_id = 'a', \
        secret_file = 'b', node_size = { cpus = 1, memory_gb = 1 } }";
    for (clusters, cause) in [
        (String::new(), "missing field `cluster`"),
        (slurm("a", "colour = 1"), "unknown field `colour`"),
        (slurm("a", "connector.partiton = 'x'"), "unknown field `partiton`"),
        (slurm("a.b", ""), "cannot be a name"),
        (slurm("a", "") + &slurm("a", ""), "two clusters are named"),
        (slurm("a", "on_boot = []"), "with the program first"),
        (slurm("a", "strategy.term = '8s'"), "more than twice `drain_ahead`"),
        (slurm("a", "strategy.low = 101"), "percentages"),
        (slurm("a", "token_file = 'gone'"), "cannot read gone"),
        (cluster("a", &[nova]), "must be https://"),
    ] {
        cloud.write("bad.toml", format!("{BRISK}{clusters}"));
        cloud.refused("elastic bad.toml", cause);
    }
}
