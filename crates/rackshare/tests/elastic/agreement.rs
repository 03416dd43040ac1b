//! One scenario, simulated and run live. Live, the controller and the site are real, and only the schedulers are models.

use crate::queue::serve;
use crate::rig::{Controller, cluster, exchange, until};
use rackshare_sim::trace::Job;
use rackshare_sim::workload::{Batch, Scheduler, Workload};
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const NODES: u32 = 4;
const MOVE_S: i64 = 6;
const STRATEGY: [&str; 3] =
    ["strategy.lend_after = '8s'", "strategy.give_back_after = '6s'", "strategy.notice = '60s'"];

/// One job at the start, which fixes a trace's origin, and later a burst.
fn jobs(burst_at: i64) -> Vec<Job> {
    let job = |submit, run| Job { submit, run, limit: run, cores: 1 };
    [job(0, 5)].into_iter().chain((0..32).map(|n| job(burst_at + i64::from(n / 8), 14 + n * 7 % 13))).collect()
}

struct Model {
    batch: Batch,
    own: std::ops::RangeInclusive<u32>,
    /// Whether each member is leaving.
    members: BTreeMap<u32, bool>,
    arrivals: BTreeMap<u32, i64>,
    now: i64,
    /// Whether the scenario's time runs from the next survey.
    is_armed: bool,
    began: Option<Instant>,
}

impl Model {
    fn survey(&mut self) -> String {
        if self.is_armed {
            let elapsed = self.began.get_or_insert_with(Instant::now).elapsed() + Duration::from_millis(500);
            self.now = elapsed.as_secs().try_into().unwrap();
            self.batch.advance(self.now);
        }
        for (node, _) in self.arrivals.extract_if(.., |_, at| !self.is_armed || *at <= self.now) {
            self.members.insert(node, false);
            self.batch.join(node, !self.own.contains(&node));
        }
        if self.is_armed {
            self.batch.advance(self.now);
        }
        let (mut nodes, mut used) = (BTreeMap::new(), 0);
        for (node, is_leaving) in &self.members {
            let work = u32::from(!self.batch.is_idle(*node));
            used += work;
            nodes.insert(
                format!("n{node}"),
                json!({"work": work, "pinned": work > 0, "mark": is_leaving.then_some("leaving")}),
            );
        }
        json!({"used": used, "waiting": self.batch.load().waiting, "nodes": nodes}).to_string()
    }

    fn answer(&mut self, verb: &str, node: &str) -> Option<String> {
        if verb == "survey" {
            return Some(self.survey());
        }
        let node = node.strip_prefix('n')?.parse().ok()?;
        match verb {
            // It was leased a round ago.
            "boot" => _ = self.arrivals.entry(node).or_insert(self.now - 1 + MOVE_S),
            "drain" if self.members.insert(node, true)? => {}
            "drain" => self.batch.drain(node),
            "park" => self.members.remove(&node).map(|_| self.batch.remove(node))?,
            "admit" => {
                self.members.insert(node, false);
                self.batch.remove(node);
                self.batch.join(node, !self.own.contains(&node));
            }
            _ => return None,
        }
        Some(String::new())
    }
}

pub(crate) fn a_live_run_agrees_with_the_simulator() {
    let (site, cloud, hpc) = exchange((2 * NODES).try_into().unwrap(), "posted");
    (NODES + 1..=2 * NODES).for_each(|number| drop(site.ok(&format!("node update n{number} --owner hpc"))));
    let top = format!("interval = '1s'\nmove_time = '{MOVE_S}s'\n");
    let (mut scenario, mut filling, mut trading) = (top.clone(), top.clone(), top);
    let models = [("cloud", &cloud, 1, 15), ("hpc", &hpc, NODES + 1, 90)].map(|(name, user, first, burst_at)| {
        let line = |job: &Job| format!("1 {} -1 {} 1\n", job.submit, job.run);
        site.write(&format!("{name}.swf"), jobs(burst_at).iter().map(line).collect::<String>());
        site.write(&format!("{name}.token"), user.token());
        let strategy = STRATEGY.join("\n");
        scenario += &format!(
            "[[cluster]]\nname = '{name}'\nkind = 'batch'\nnodes = {NODES}\ntrace = '{name}.swf'\nidle_after_trace = true\n{strategy}\n"
        );

        let (batch, own) = (Batch::new(jobs(burst_at).into(), 1, Scheduler::default(), 0), first..=first + NODES - 1);
        let (members, arrivals) = Default::default();
        let model = Arc::new(Mutex::new(Model { batch, own, members, arrivals, now: 0, is_armed: false, began: None }));
        let shared = model.clone();
        let [connector, on_boot] = serve(move |verb, node| shared.lock().unwrap().answer(verb, node));
        let lines = [&connector, &on_boot, &format!("token_file = '{name}.token'"), "strategy.price = 0"];
        filling += &cluster(name, &[&lines[..], &["strategy.lend = false"]].concat());
        trading += &cluster(name, &[&lines[..], &STRATEGY].concat());
        model
    });
    site.write("scenario.toml", format!("policies = ['static', 'watermark']\n{scenario}"));
    let policies = site.json("simulate scenario.toml")["policies"].take();

    // The simulator starts with each cluster's own nodes in it.
    let controller = Controller::with(&hpc, &filling, "");
    until("all have joined", || controller.log().matches("it has joined").count() == 2 * NODES as usize);
    drop(controller);
    models.iter().for_each(|model| model.lock().unwrap().is_armed = true);
    let controller = Controller::with(&hpc, &trading, "");
    let duration = crate::common::eventually("the jobs have run", 400, || {
        models.iter().try_fold(0, |last, model| Some(model.lock().unwrap().batch.finished_at()?.max(last)))
    }) as f64;

    let services = models.map(|model| model.lock().unwrap().batch.service());
    let live = [
        ("duration_s", duration),
        ("mean_wait_s", services[0].mean_wait().midpoint(services[1].mean_wait())),
        ("utilisation", services.iter().map(|it| it.node_seconds).sum::<f64>() / f64::from(2 * NODES) / duration),
        ("jobs_completed", services.iter().map(|it| it.completed).sum::<u64>() as f64),
        ("moves", controller.log().matches(" as elastic.").count() as f64),
    ];
    let figure = |policy: &str, name: &str| policies[policy][name].as_f64().unwrap();
    for (name, value) in live {
        println!(
            "{name}: {value:.3} live, {:.3} simulated, {:.3} in silos",
            figure("watermark", name),
            figure("static", name)
        );
    }
    assert!(live.iter().all(|(name, value)| (value / figure("watermark", name) - 1.0).abs() <= 0.05));
    assert!(figure("static", "mean_wait_s") > 1.3 * live[1].1, "sharing matters in this scenario");
    site.assert_sound();
}
