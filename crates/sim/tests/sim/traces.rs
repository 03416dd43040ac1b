use crate::{public_traces, run};
use rackshare_sim::Policy;
use rackshare_sim::trace::{Content, Hints, Trace, Unit};
use std::io::Write;

/// Each one's submission from the first, run time, limit and cores.
fn jobs(trace: &Trace) -> Vec<(i64, u32, u32, u32)> {
    let Content::Jobs(jobs) = &trace.content else { panic!("it is a demand") };
    jobs.iter().map(|job| (job.submit - jobs[0].submit, job.run, job.limit, job.cores)).collect()
}

fn parse(text: &str) -> anyhow::Result<Trace> {
    Trace::parse(text, &Hints::default())
}

#[test]
fn every_notation_gives_the_same_jobs() {
    let texts = [
        "; MaxNodes: 4\n1 0 5 1500 8 -1 -1 8 -1\r\n2 90 5 60 1 -1 -1 1 -1\r\n",
        "Jobs of March\n\nSubmit Time;Run time (min);CPUs\n0;25,0;8\n;;\n90;1;1\nTotal;26;9\n",
        "time,,load\rsubmit,duration,cores\r0,\"1,500\",8\r90,1m,1\r",
        "submission_time\tduration\tcpu_count\n1664575200000\t1500000\t8\n1664575290000\t60000\t1\n",
        "start,end,cpu_milli\n2027/03/01 09:00:00,2027-03-01T10:25:00+01:00,8000\n2027-03-01 09:01:30,2027-03-01 09:02:30,250\n",
        "JobID|Submit|Elapsed|NCPUS|Timelimit|JobName\n7|2027-03-01T09:00:00|25:00|8|UNLIMITED|\"a|b\n8|2027-03-01T09:01:30|00:01:00|1||c\n",
        "JobID              Submit    Elapsed NCPUS \n----- ------------------- ---------- ----- \n\
         7     2027-03-01T09:00:00   00:25:00     8 \n8     2027-03-01T09:01:30 0-00:01:00     1 \n",
    ];
    for text in texts {
        assert_eq!(jobs(&parse(text).unwrap()), [(0, 1500, 1500, 8), (90, 60, 60, 1)], "{text}");
    }
}

#[test]
fn gzip_and_utf16_are_found_from_the_bytes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text: Vec<_> = "\u{feff}time,nodes\n0,3\n60,4.5\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    flate2::write::GzEncoder::new(&file, flate2::Compression::fast()).write_all(&text).unwrap();
    let demand = Content::Demand { points: vec![(0, 3.0), (60, 4.5)], unit: Unit::Nodes };
    assert_eq!(Trace::read(file.path(), &Hints::default()).unwrap().content, demand);
}

#[test]
fn what_is_skipped_is_counted_by_its_reason() {
    let log = "JobID|Submit|Start|End|NCPUS\n1_[1-3,7]|0|5|65|2\n1_1.batch|5|5|65|2\n2|9|None|20|1\n3|9|10|Unknown|1\n\
               4|9|10|10|1\n5|9|10|20|0\n6|9|10|20|99\n7|soon|10|20|1\n";
    let results = run("[[cluster]]\nname = 'a'\nkind = 'batch'\ntrace = 'log'\nnodes = 8", &[("log", log)]).unwrap();
    let tally = &results.traces["a"];
    let reasons =
        "a step of another job,never started,no cores,no run time,still running,unreadable,wider than the cluster";
    assert_eq!(tally.skipped, reasons.split(',').map(|reason| (reason, 1)).collect());
    assert!(tally.first_unreadable.as_ref().unwrap().starts_with("line 9: Submit is \"soon\""));
    assert_eq!((tally.records, results.policies[&Policy::Market].jobs_completed), (8, 4));
}

#[test]
fn what_cannot_be_read_for_certain_is_refused() {
    let cases = [
        ("time;cores\n0;1.200\n60;900\n", "line 2: \"1.200\" may have decimals or thousands"),
        ("time,cores\n01/02/2027 09:00,1\n01/02/2027 09:05,2\n", "like 2027-03-01T09:00:00"),
        ("JobID|JobName|AllocCPUS|State\n1|a|4|COMPLETED\n", "--format JobID,Submit"),
        ("submit,duration,cores\n46447.375,60,1\n46447.5,60,1\n", "a spreadsheet's count of days"),
        ("submit,duration,cores\n", "no records"),
        ("1 0 5 -1 8\n", "1 no run time"),
    ];
    for (text, cause) in cases {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn public_traces_give_their_published_totals() {
    let Some(folder) = public_traces() else { return };
    let read = |name| Trace::read(&folder.join(name), &Hints::default()).unwrap();
    for (name, records, core_seconds) in
        [("UniLu-Gaia-2014-2.swf.gz", 51_987, 6_978_070_499), ("sacct-xdmod-pozidriv.log.gz", 11_704, 259_143_395)]
    {
        let trace = read(name);
        let total: u64 = jobs(&trace).iter().map(|job| u64::from(job.1) * u64::from(job.3)).sum();
        assert_eq!((trace.tally.records, total), (records, core_seconds), "{name}");
    }
    let tables = [
        ("surf-month-tasks.csv.gz", 68_648, "submission_time, duration, cpu_count, in milliseconds"),
        ("alibaba-2025-dlrm-instances.csv.gz", 23_871, "creation_time, deletion_time, cpu_request"),
        ("alibaba-2023-gpu-pods.csv.gz", 8152, "creation_time, deletion_time, cpu_milli"),
        ("azure-2019-vm-demand-5min.csv", 8640, "timestamp, cpu_usage"),
        ("alibaba-2018-usage-5min.csv", 2243, "cpu_util_percent"),
    ];
    for (name, records, columns) in tables {
        let tally = read(name).tally;
        assert_eq!(
            (tally.records, tally.format, tally.first_unreadable),
            (records, format!("columns {columns}"), None)
        );
    }
}
