//! A real Slurm, from `scripts/slurm-cluster`.

use crate::common::tools::printed;
use crate::common::{User, eventually};
use crate::lab::{Guest, Lab, PATIENCE_S};
use crate::queue::Queue;
use crate::rig::{Controller, cluster, exchange, items, until};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/slurm-cluster");

/// It is taken down when dropped.
struct Slurm(PathBuf);

impl Slurm {
    fn start(user: &User) -> Self {
        let slurm = Self(user.home.join("slurm"));
        printed(&mut slurm.script("up"));
        slurm
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg(verb).arg(&self.0);
        command
    }

    fn sh(&self, line: &str) -> String {
        printed(Command::new(self.0.join("run")).args(["sh", "-ec", line])).trim().into()
    }

    fn submit(&self, flags: &str, script: &str) -> String {
        self.sh(&format!("sbatch --parsable --exclusive --output /dev/null {flags} --wrap '{script}'"))
    }

    /// A field of `squeue --Format`.
    fn job(&self, id: &str, field: &str) -> String {
        self.sh(&format!("squeue --noheader --states all --jobs {id} --Format {field}:"))
    }

    #[track_caller]
    fn await_state(&self, id: &str, state: &str) {
        eventually(&format!("job {id} is {state}"), 2 * PATIENCE_S, || {
            std::thread::sleep(Duration::from_millis(300));
            (self.job(id, "State") == state).then_some(())
        });
    }

    /// `joining` is the script's verb for a node that has booted, with what follows the folder.
    fn cluster(&self, name: &str, joining: (&str, &str), changes: &[&str]) -> String {
        let (folder, (verb, rest)) = (self.0.display(), joining);
        let connector = format!("connector = {{ kind = 'slurm', partition = 'all', wrapper = ['{folder}/run'] }}");
        cluster(
            name,
            &[changes, &[&connector, &format!("on_boot = ['{SCRIPT}', '{verb}', '{folder}', {rest}]")]].concat(),
        )
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        self.script("down").status().unwrap();
    }
}

pub(crate) fn an_offered_window_is_reserved_and_long_jobs_stay_off_it() {
    let (_site, cloud, _) = exchange(1, "posted");
    let slurm = Slurm::start(&cloud);
    let controller = Controller::start(&cloud, &slurm.cluster("own", ("join", ""), &["strategy.lend = false"]));
    controller.await_line("count n1 in");
    let offer = cloud.json("offer create night --market spare --all --start +1h --end +9h --price 1");
    until("the window is reserved", || slurm.sh("scontrol show reservation").contains("=rackshare-own.n1-"));
    until("the lease ends there", || cloud.json("lease show elastic.own.1")["end"] == offer["start"]);
    let [long, short] = ["--time 120", "--time 30"].map(|flags| slurm.submit(flags, "true"));
    slurm.await_state(&short, "COMPLETED");
    assert_eq!(slurm.job(&long, "State"), "PENDING");

    slurm.sh("scontrol create reservation reservationname=rackshare-own-2.n1-0 nodes=n1 starttime=now+2days duration=5 users=root flags=maint");
    cloud.ok("offer delete night");
    slurm.await_state(&long, "COMPLETED");
    // This fails if the controller has deleted another cluster's reservation.
    slurm.sh("scontrol delete reservationname=rackshare-own-2.n1-0");
    let suspended = slurm.submit("", "sleep 600");
    slurm.await_state(&suspended, "RUNNING");
    slurm.sh(&format!("scontrol suspend {suspended}"));
    cloud.ok("offer create now --market spare --all --end +9h --price 1");
    controller.await_line("drain n1: a time is near");
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(items(&cloud, "lease list").len(), 1, "a suspended job is work");
    slurm.sh(&format!("scancel {suspended}"));
    until("it has left", || items(&cloud, "lease list").is_empty() && slurm.sh("sinfo -h -N").is_empty());
    controller.assert_untroubled();
}

pub(crate) fn a_preempted_job_goes_back_to_the_queue() {
    let (_site, cloud, hpc) = exchange(2, "posted");
    cloud.ok("offer create idle --market spare --all --end +2d --price 1 --recall-notice 10s");
    let slurm = Slurm::start(&hpc);
    let controller = Controller::start(&hpc, &slurm.cluster("hpc", ("join", ""), &[]));
    let job = slurm.submit("--time 60 --nodes 2", "sleep 600");
    slurm.await_state(&job, "RUNNING");
    cloud.ok("offer recall idle");
    until("both have left", || slurm.sh("sinfo -h -N").is_empty());
    assert!(controller.log().contains("its time is up"));
    assert_eq!([slurm.job(&job, "State"), slurm.job(&job, "RestartCnt")], ["PENDING", "1"]);
}

pub(crate) fn a_backlog_borrows_a_lab_machine_and_gives_it_back_drained() {
    let lab = Lab::of("--nodes 1 --firmware bios --warm 1");
    let [cloud, hpc] = ["cloud", "hpc"].map(|name| lab.project(name));
    lab.ok("node update node1 --owner cloud");
    lab.ok("market create spare --rule posted --starting-grant 1000");
    let slurm = Slurm::start(&hpc);
    printed(slurm.script("image").arg(rackshare_lab::debian_image().unwrap()).arg("slurm.img"));
    hpc.ok("image import slurm slurm/slurm.img");

    let keys = format!("ssh_keys = ['{}']", std::fs::read_to_string(lab.home.join("key.pub")).unwrap().trim());
    let vms = Queue::with_jobs(1);
    let owner = Controller::start(&cloud, &vms.cluster("cloud", &["image = 'debian'", "disks = 'erase'", &keys]));
    let await_owner = || eventually("the owner's work runs", PATIENCE_S, || (vms.state().running() == 1).then_some(()));
    await_owner();
    Guest { tenant: &cloud, node: "node1" }.sh("echo kept > note; sync");

    let link = ("link", &*format!("'{}'", lab.home.join("key").display()));
    let borrower = Controller::start(&hpc, &slurm.cluster("hpc", link, &["image = 'slurm'", &keys]));
    let on_the_machine = "grep -q LAB0001 /sys/class/dmi/id/product_serial";
    let [first, second, third] = ["true", "until test -e /run/go; do sleep 1; done", "true"]
        .map(|work| slurm.submit("", &format!("{on_the_machine} && {work}")));
    vms.state().finish_all();
    slurm.await_state(&second, "RUNNING");

    vms.state().waiting = 1;
    until("Slurm drains it", || slurm.sh("sinfo -h -N -o %T") == "draining");
    Guest { tenant: &hpc, node: "node1" }.sh("touch /run/go");
    await_owner();
    assert_eq!(Guest { tenant: &cloud, node: "node1" }.sh("cat note"), "kept");
    let fates = [first, second, third].map(|job| slurm.job(&job, "State") + &slurm.job(&job, "RestartCnt"));
    assert_eq!(fates, ["COMPLETED0", "COMPLETED0", "PENDING0"]);
    assert_eq!(slurm.sh("sinfo -h -N"), "");
    [owner, borrower].iter().for_each(Controller::assert_untroubled);
    lab.assert_untroubled();
}
