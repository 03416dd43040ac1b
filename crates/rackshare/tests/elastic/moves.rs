//! Nodes moving between clusters, on simulated hardware.

use crate::queue::{Node, Queue};
use crate::rig::{Controller, exchange, items, until};
use jiff::{SignedDuration, Timestamp};

pub(crate) fn a_node_is_lent_recalled_drained_and_back_on_its_old_volume() {
    let (site, cloud, hpc) = exchange(1, "posted");
    let [vms, jobs] = [1, 1].map(Queue::with_jobs);
    let owner = Controller::start(&cloud, &vms.cluster("cloud", &[]));
    let borrower = Controller::start(&hpc, &jobs.cluster("hpc", &[]));
    vms.await_running(1);
    let volume = cloud.json("volume show elastic.cloud.n1")["id"].take();
    assert!(items(&cloud, "offer list").is_empty(), "a node with work is not on offer");

    vms.state().finish_all();
    jobs.await_running(1);
    vms.state().waiting = 1;
    jobs.await_mark("n1", "leaving");
    jobs.await_rounds(1);
    assert_eq!(site.json("node show n1")["status"]["project"], "hpc", "it stays while its job runs");

    jobs.state().finish_all();
    vms.await_running(1);
    let back = cloud.json("volume show elastic.cloud.n1");
    assert_eq!((&back["id"], &back["node"]), (&volume, &"n1".into()));
    assert_eq!([&vms, &jobs].map(|queue| queue.state().preempted), [0, 0]);
    assert_eq!(jobs.state().nodes["n1"].mark, Some("away"));
    assert!(owner.log().contains("cloud: decided to recall 1: a demand of 1"));
    assert!(borrower.log().contains("hpc: drain n1: it is recalled"));
    [owner, borrower].iter().for_each(Controller::assert_untroubled);
    site.assert_sound();
}

pub(crate) fn work_is_preempted_when_the_notice_runs_out() {
    let (_site, cloud, hpc) = exchange(1, "posted");
    cloud.ok("offer create idle --market spare --all --end +1d --price 1 --recall-notice 7s");
    let jobs = Queue::with_jobs(1);
    let _controller = Controller::start(&hpc, &jobs.cluster("hpc", &[]));
    jobs.await_running(1);
    let recalled = Timestamp::now();
    cloud.ok("offer recall idle");
    jobs.await_running(0);
    assert!(recalled.duration_until(Timestamp::now()) >= SignedDuration::from_secs(7 - 3));
    jobs.await_mark("n1", "away");
    let state = jobs.state();
    assert_eq!((state.preempted, state.waiting), (1, 1));
}

pub(crate) fn one_controller_serves_two_projects_through_an_auction() {
    let (site, cloud, hpc) = exchange(2, "auction");
    let [vms, jobs] = [1, 3].map(Queue::with_jobs);
    cloud.write("cloud.token", format!("{}\n", cloud.token()));
    let clusters = vms.cluster("cloud", &["token_file = 'cloud.token'"]) + &jobs.cluster("hpc", &[]);
    let controller = Controller::start(&hpc, &clusters);
    controller.await_line("hpc: bid in spare as elastic.hpc.1");
    jobs.await_rounds(2);
    assert_eq!(items(&hpc, "bid list").len(), 1, "one node is on offer");

    site.ok("market clear spare");
    jobs.await_running(1);
    assert_eq!(hpc.json("volume show elastic.hpc.n2")["node"], "n2");
    assert_eq!(vms.state().running(), 1);
    jobs.state().waiting = 0;
    jobs.state().finish_all();
    jobs.await_mark("n2", "away");
    assert!([cloud.token(), hpc.token()].iter().all(|token| !controller.log().contains(token)));
    controller.assert_untroubled();
    site.assert_sound();
}

pub(crate) fn a_bid_is_withdrawn_when_its_demand_has_gone() {
    let (_site, cloud, hpc) = exchange(1, "auction");
    cloud.ok("offer create idle --market spare --all --end +9d --price 1");
    let jobs = Queue::with_jobs(1);
    let _controller = Controller::start(&hpc, &jobs.cluster("hpc", &[]));
    let is_bidding = || items(&hpc, "bid list").iter().any(|bid| bid["state"] == "open");
    for _ in 0..2 {
        jobs.state().waiting = 1;
        until("it bids", is_bidding);
        jobs.state().waiting = 0;
        until("the bid is withdrawn", || !is_bidding());
    }
}

pub(crate) fn a_lease_is_renewed_until_its_offer_ends() {
    let (_site, cloud, hpc) = exchange(1, "posted");
    let offer = cloud.json("offer create idle --market spare --all --end +10m --price 1");
    let jobs = Queue::with_jobs(1);
    let ahead = ["strategy.term = '14s'", "drain_ahead = '2s'", "preempt_ahead = '1s'"];
    let _controller = Controller::start(&hpc, &jobs.cluster("hpc", &ahead));
    until("it is leased", || !items(&hpc, "lease list").is_empty());
    let end = || hpc.json("lease show elastic.hpc.1")["end"].as_str().unwrap().parse::<Timestamp>().unwrap();
    let last = end() + SignedDuration::from_secs(5);
    cloud.ok(&format!("offer update {} --end {last}", offer["name"].as_str().unwrap()));
    until("the lease is extended as far as it can be", || end() == last);
    assert_eq!(jobs.state().running(), 1);
}

pub(crate) fn a_need_is_booked_ahead_once() {
    let (site, cloud, hpc) = exchange(3, "posted");
    cloud.ok("offer create idle --market spare --all --end +9d --price 1");
    let (jobs, by) = (Queue::with_jobs(0), Timestamp::now() + SignedDuration::from_hours(48));
    let need = format!("strategy.need = [{{ name = 'exam', nodes = 2, by = '{by}', for = '3h', budget = 10 }}]");
    let _controller = Controller::start(&hpc, &jobs.cluster("hpc", &[&need]));
    until("both are booked", || items(&hpc, "lease list").len() >= 2);
    jobs.await_rounds(3);
    let leases = items(&hpc, "lease list");
    assert!(leases.len() == 2 && leases.iter().all(|lease| lease["state"] == "pending"), "{leases:?}");
    site.assert_sound();
}

pub(crate) fn an_adopted_node_is_lent_from_its_home() {
    let (site, cloud, hpc) = exchange(1, "posted");
    site.ok("node disable n1");
    site.ok("node adopt n1");
    let [vms, jobs] = [0, 1].map(Queue::with_jobs);
    vms.state().nodes.insert("n1".into(), Node { is_busy: true, mark: None });
    let owner = Controller::start(&cloud, &vms.cluster("cloud", &["at_home = true", "disks = 'expose'"]));
    let _borrower = Controller::start(&hpc, &jobs.cluster("hpc", &[]));
    vms.await_rounds(2);
    assert!(items(&cloud, "offer list").is_empty());

    vms.state().finish_all();
    jobs.await_running(1);
    assert_eq!(vms.state().nodes["n1"].mark, Some("away"));
    vms.state().waiting = 1;
    jobs.state().finish_all();
    vms.await_running(1);
    assert_eq!(site.json("node show n1")["state"], "home");
    assert!(items(&cloud, "lease list --all").is_empty());
    owner.assert_untroubled();
}
