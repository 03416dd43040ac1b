use crate::{naive, public_traces, run_in};
use rackshare_sim::Policy;
use rackshare_sim::trace::Job;
use rackshare_sim::workload::{Batch, OnDemand, Scheduler, Workload};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::io::Read;

fn job(submit: i64, run: u32, cores: u32) -> Job {
    Job { submit, run, limit: run, cores }
}

#[test]
fn both_schedulers_start_each_job_when_a_naive_one_does() {
    for seed in 0..40 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let draw = |_| {
            let plain = job(random.random_range(0..150), random.random_range(1..20), random.random_range(1..=12));
            Job { limit: plain.run + random.random_range(0..15), ..plain }
        };
        let mut jobs: Vec<_> = (0..40).map(draw).collect();
        jobs.sort_by_key(|job| job.submit);
        let plain: Vec<_> =
            jobs.iter().map(|it| [it.submit, it.run.into(), it.limit.into(), it.cores.into()]).collect();
        for (scheduler, expected) in
            [(Scheduler::Fcfs, naive::fcfs(&plain, 16)), (Scheduler::Easy, naive::easy(&plain, 16))]
        {
            let mut batch = Batch::new(jobs.clone().into(), 4, scheduler, 0);
            (0..4).for_each(|node| batch.join(node, false));
            batch.advance(10_000);
            assert_eq!(
                Vec::from_iter(batch.service().waits.into_iter().map(i64::from)),
                expected,
                "{seed} {scheduler:?}"
            );
        }
    }
}

#[test]
fn a_static_run_of_each_public_log_equals_naive_fcfs() {
    let Some(folder) = public_traces() else { return };
    let logs = [
        ("UniLu-Gaia-2014-2", 167, 12),
        ("RICC-2010-2", 1024, 8),
        ("NASA-iPSC-1993-3.1-cln", 128, 1),
        ("LLNL-Atlas-2006-2.1-cln", 144, 64),
        ("CEA-Curie-sample", 729, 128),
        ("HPC2N-excerpt", 120, 2),
    ];
    for (log, nodes, cores) in logs {
        let mut bytes = Vec::new();
        let file = std::fs::File::open(folder.join(format!("{log}.swf.gz"))).unwrap();
        flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
        let waits = naive::fcfs(&naive::jobs_of_swf(&String::from_utf8_lossy(&bytes), nodes * cores), nodes * cores);
        let scenario = format!(
            "policies = ['static']\ninterval = '1h'\n[[cluster]]\nname = 'a'\nkind = 'batch'\ntrace = '{log}.swf.gz'\n\
             nodes = {nodes}\ncores_per_node = {cores}\nscheduler = 'fcfs'"
        );
        let result = &run_in(&folder, &scenario).unwrap().policies[&Policy::Static].clusters[0];
        let mean = waits.iter().sum::<i64>() as f64 / waits.len() as f64;
        assert_eq!((result.jobs_completed, result.mean_wait_s), (waits.len() as u64, mean), "{log}");
    }
}

#[test]
fn a_preempted_job_starts_again_and_its_lost_work_is_not_counted() {
    let mut batch = Batch::new([job(0, 100, 1), job(0, 100, 1), job(1, 10, 1)].into(), 1, Scheduler::Fcfs, 50);
    batch.join(0, false);
    batch.join(1, true);
    batch.advance(99);
    batch.remove(1);
    batch.advance(150);
    batch.join(2, true);
    batch.advance(1000);
    let service = batch.service();
    assert_eq!((service.waits, service.preempted, service.node_seconds), (vec![0, 100, 149], 1, 210.0));
    assert_eq!(batch.finished_at(), Some(200));
}

#[test]
fn a_cloud_refuses_what_does_not_fit_and_repeats_its_trace() {
    let mut cloud = OnDemand::new([job(0, 50, 6), job(10, 50, 3), job(50, 50, 8)].into(), 100, 4);
    (0..2).for_each(|node| cloud.join(node, false));
    cloud.advance(199);
    let service = cloud.service();
    assert_eq!((service.submitted, service.refused), (6, 2));
    cloud.remove(1);
    assert_eq!(cloud.service().refused, 3, "an eviction counts too");
}
