use crate::run;
use clap::Parser;
use rackshare_core::Credits;
use rackshare_sim::{Policy, PolicyResult, command};

/// A job at the start, and two hours later four jobs of an hour.
const JOBS: &str = "submit,duration,cores\n0,1,1\n7200,3600,1\n7200,3600,1\n7200,3600,1\n7200,3600,1\n";
const QUIET: &str = "time,nodes\n0,1\n86400,1\n";

/// A batch cluster of one node, beside a cloud of four.
fn pair(top: &str, batch: &str, demand: &str, policy: Policy) -> PolicyResult {
    let scenario = format!(
        "policies = ['static', '{}']\n{top}\n\
         [[cluster]]\nname = 'queue'\nkind = 'batch'\ntrace = 'jobs'\nnodes = 1\nstrategy = {{ lend = false, {batch} }}\n\
         [[cluster]]\nname = 'cloud'\nkind = 'on-demand'\ntrace = 'demand'\nnodes = 4\n\
         strategy = {{ reserve = 'none', lend_after = '30m', shelf = 100 }}",
        policy.name()
    );
    run(&scenario, &[("jobs", JOBS), ("demand", demand)]).unwrap().policies.remove(&policy).unwrap()
}

#[test]
fn borrowed_nodes_work_after_one_move_and_are_paid_for() {
    assert_eq!(pair("", "", QUIET, Policy::Static).mean_wait_s, 6.0 * 3600.0 / 5.0);
    for market in ["posted", "dynamic", "auction"] {
        let result = pair(&format!("market = '{market}'"), "", QUIET, Policy::Market);
        assert_eq!((result.mean_wait_s, result.moves, result.duration_s), (3.0 * 300.0 / 5.0, 3, 11_100), "{market}");
        let [queue, cloud] = &result.clusters[..] else { panic!() };
        assert_eq!(queue.credits_spent, cloud.credits_earned);
        // Each node's rent is rounded to a millionth.
        let above_posted = (queue.credits_spent - Credits::whole(1).rent(3 * 3900)).0;
        assert!(
            if market == "dynamic" { above_posted >= -3 } else { above_posted.abs() <= 3 },
            "{market}: {above_posted}"
        );
        assert_eq!((queue.worse_off, cloud.worse_off), (Some(false), Some(false)));
    }
    let free = pair("move_time = '20m'\nslowdown = 50", "", QUIET, Policy::Watermark);
    assert_eq!((free.duration_s, free.clusters[0].credits_spent), (7200 + 1200 + 5400, Credits::ZERO));
}

#[test]
fn a_recall_preempts_after_its_notice_and_the_cloud_that_kept_no_reserve_is_worse_off() {
    let result = pair("", "", "time,nodes\n0,1\n8000,2\n86400,2\n", Policy::Watermark);
    assert_eq!((result.requests_refused, result.clusters[1].worse_off), (1, Some(true)));
    let need = "policies = ['watermark']\n\
        [[cluster]]\nname = 'queue'\nkind = 'batch'\ntrace = 'jobs'\nnodes = 1\nstrategy.lend = false\n\
        [[cluster]]\nname = 'owner'\nkind = 'batch'\ntrace = 'own'\nnodes = 3\nstrategy = { shelf = 100, lend_after = '30m' }";
    let own = "submit,duration,cores\n0,1,1\n8400,60,3\n";
    let result = &run(need, &[("jobs", JOBS), ("own", own)]).unwrap().policies[&Policy::Watermark];
    assert_eq!((result.clusters[0].jobs_preempted, result.jobs_completed), (3, 7));
    assert_eq!(result.clusters[1].p95_wait_s, 600, "the notice, and a move");
}

#[test]
fn leases_are_renewed_and_a_budget_is_never_passed() {
    let renewed = pair("", "term = '20m'", QUIET, Policy::Market);
    assert_eq!((renewed.jobs_preempted, renewed.moves), (0, 3));
    let poor = pair("", "term = '20m', budget = 2, max_price = 1", QUIET, Policy::Market);
    let spent = poor.clusters[0].credits_spent;
    assert!(Credits::ZERO < spent && spent <= Credits::whole(2), "{spent}");
    assert_eq!(poor.jobs_completed, 5);
}

#[test]
fn nodes_that_were_booked_for_a_need_are_there_on_time() {
    let need = "need = [{ name = 'paper', nodes = 4, by = '2027-03-01T02:00:00Z', for = '2h', budget = 10, recallable = true }]";
    let result = pair("", need, QUIET, Policy::Market);
    assert_eq!((result.mean_wait_s, result.moves), (0.0, 3));
}

#[test]
fn a_cluster_whose_log_has_ended_lends_nothing() {
    let wait = |more: &str| {
        let scenario = format!(
            "policies = ['watermark']\n\
             [[cluster]]\nname = 'queue'\nkind = 'batch'\ntrace = 'jobs'\nnodes = 1\nstrategy.lend = false\n\
             [[cluster]]\nname = 'ended'\nkind = 'batch'\ntrace = 'short'\nnodes = 3\n\
             strategy = {{ shelf = 100, lend_after = '30m' }}\n{more}"
        );
        let files = [("jobs", JOBS), ("short", "submit,duration,cores\n0,3600,1\n")];
        run(&scenario, &files).unwrap().policies[&Policy::Watermark].clusters[0].mean_wait_s
    };
    assert_eq!([wait(""), wait("idle_after_trace = true")], [6.0 * 3600.0 / 5.0, 3.0 * 300.0 / 5.0]);
}

#[test]
fn dated_logs_of_one_period_keep_in_step() {
    let duration = |year: u32| {
        let log = |year, hours: [u32; 2]| {
            let lines = hours.map(|hour| format!("{year}-05-01T{hour:02}:00:00,60,1\n"));
            format!("submit,duration,cores\n{}", lines.concat())
        };
        let cluster = |name| format!("[[cluster]]\nname = '{name}'\nkind = 'batch'\ntrace = '{name}'\nnodes = 1\n");
        let scenario = ["policies = ['static']\n", &cluster("a"), &cluster("b")].concat();
        let results = run(&scenario, &[("a", &log(2026, [0, 9])), ("b", &log(year, [4, 5]))]).unwrap();
        results.policies[&Policy::Static].duration_s
    };
    assert_eq!([2026, 2025].map(duration), [5 * 3600 + 60, 9 * 3600 + 60]);
}

#[test]
fn a_clouds_utilisation_does_not_depend_on_the_interval() {
    let result = pair("interval = '5h'", "", QUIET, Policy::Static);
    assert_eq!((result.duration_s, result.clusters[1].utilisation), (21_600, 0.25));
}

#[test]
fn a_seed_repeats_a_run() {
    let with_seed = |seed: u32| {
        let scenario = format!(
            "days = 2\nseed = {seed}\nload = 1.5\n\
             [[cluster]]\nname = 'a'\nkind = 'batch'\nnodes = 8\nsynthetic = {{ jobs_per_day = 100 }}\n\
             [[cluster]]\nname = 'b'\nkind = 'on-demand'\nnodes = 16\nsynthetic = {{ busy = 40 }}"
        );
        let results = run(&scenario, &[]).unwrap();
        assert!(results.policies[&Policy::Market].moves > 0);
        serde_json::to_string(&results).unwrap()
    };
    assert_eq!(with_seed(1), with_seed(1));
    assert_ne!(with_seed(1), with_seed(2));
}

#[test]
fn a_report_needs_no_other_file_and_keeps_names_as_text() {
    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        flags: command::Flags,
    }
    let folder = tempfile::tempdir().unwrap();
    let [scenario, jobs, report] = ["s.toml", "jobs", "r.html"].map(|name| folder.path().join(name));
    let cluster = |name| format!("[[cluster]]\nname = '{name}'\nkind = 'batch'\ntrace = 'jobs'\nnodes = 1\n");
    let top = "title = '</title>'\nsweep = { move_time = ['0', '4m'], slowdown = [], load = [2] }\n";
    std::fs::write(&scenario, [top, &cluster("<script>"), &cluster("b")].concat()).unwrap();
    std::fs::write(&jobs, JOBS).unwrap();
    let write_to = |file: &std::path::Path| {
        command::run(&Arguments::parse_from(["simulate".as_ref(), &*scenario, "--report".as_ref(), file]).flags, true)
    };
    write_to(&report).unwrap();
    let page = std::fs::read_to_string(report).unwrap();
    assert!(page.contains("&lt;script&gt; first") && page.contains("<svg") && page.contains("Servers in silos"));
    assert!(!page.contains("<script") && !page.contains("://") && page.matches("</title><style>").count() == 1);
    assert!(write_to(&jobs).is_err());
    assert_eq!(std::fs::read_to_string(jobs).unwrap(), JOBS);
}

#[test]
fn a_bad_scenario_names_its_fault() {
    let cluster = "[[cluster]]\nname = 'a'\nkind = 'batch'\nnodes = 1\n";
    let cases = [
        (format!("{cluster}trace = 'missing'"), "cannot read the trace"),
        (format!("{cluster}trace = 'demand'"), "set kind = \"on-demand\""),
        (format!("{cluster}trace = 'jobs'\n{cluster}trace = 'jobs'"), "two clusters"),
        (format!("{cluster}synthetic = {{}}"), "set days"),
        (format!("days = nan\n{cluster}trace = 'jobs'"), "days is above 0"),
        (format!("{cluster}trace = 'jobs'\nskip = '1d'"), "5 outside the simulated time"),
    ];
    for (scenario, cause) in cases {
        let error = format!("{:#}", run(&scenario, &[("jobs", JOBS), ("demand", QUIET)]).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}
