//! Schedulers as a textbook gives them, which share no code with the simulator.

/// Its submission, run time, limit and cores.
pub(crate) type Job = [i64; 4];

pub(crate) fn jobs_of_swf(text: &str, cores: i64) -> Vec<Job> {
    let records = text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with(';'));
    let job = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        [1, 3, 8, 4].map(|index| fields[index].parse().unwrap())
    };
    let mut jobs: Vec<Job> = records.map(job).filter(|job| job[1] > 0 && (1..=cores).contains(&job[3])).collect();
    jobs.sort_by_key(|job| job[0]);
    jobs
}

/// Each job's wait.
pub(crate) fn fcfs(jobs: &[Job], cores: i64) -> Vec<i64> {
    let (mut running, mut free, mut now) = (std::collections::BTreeMap::<i64, i64>::new(), cores, 0);
    let wait = |&[submit, run, _, size]: &Job| {
        now = now.max(submit);
        while free < size {
            let (end, freed) = running.pop_first().unwrap();
            (now, free) = (now.max(end), free + freed);
        }
        free -= size;
        *running.entry(now + run).or_default() += size;
        now - submit
    };
    jobs.iter().map(wait).collect()
}

/// Second by second.
pub(crate) fn easy(jobs: &[Job], cores: i64) -> Vec<i64> {
    let mut starts = vec![None; jobs.len()];
    for now in 0.. {
        let mut reserved = None;
        for (index, &[submit, _, limit, size]) in jobs.iter().enumerate() {
            if submit > now || starts[index].is_some() {
                continue;
            }
            let started = jobs.iter().zip(&starts).filter_map(|(job, start)| Some((job, (*start)?)));
            let running: Vec<(&Job, i64)> = started.filter(|(job, start)| start + job[1] > now).collect();
            let free_at = |at| cores - running.iter().filter(|it| it.1 + it.0[2] > at).map(|it| it.0[3]).sum::<i64>();
            let delays = |(at, wanted)| now + limit > at && free_at(at) - size < wanted;
            if size <= free_at(now) && !reserved.is_some_and(delays) {
                starts[index] = Some(now);
            } else if reserved.is_none() {
                reserved = (now..).find(|at| free_at(*at) >= size).map(|at| (at, size));
            }
        }
        if starts.iter().all(Option::is_some) {
            break;
        }
    }
    jobs.iter().zip(starts).map(|(job, start)| start.unwrap() - job[0]).collect()
}
