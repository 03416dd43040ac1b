use super::disks::disk_name;
use super::nodes::{quarantine, status};
use rackshare_api::view;
use rackshare_core::model::{BootStep, Bound, CleaningStep, Lease, LeasePhase, LeaseState, Machine, Phase};
use rackshare_core::{Actor, State};

fn of_held(state: &State, actor: &Actor, machine: &Machine, progress: &mut view::Progress) {
    let status = status(state, actor, machine);
    let step = status.boot.as_ref().map(|boot| boot.step);
    let booting = step.is_some_and(|step| !matches!(step, BootStep::Idle | BootStep::Ready));
    progress.problem = status.networks_problem.or(status.boot_problem);
    progress.done = machine.phase == Phase::Leased && !booting && progress.problem.is_none();
    progress.volume = status.boot.map(|boot| boot.volume);
    progress.step = match step {
        _ if machine.phase == Phase::Preparing => "setting its switch ports",
        Some(BootStep::Ready) if state.nodes[machine.id].is_simulated() => {
            "powered on (simulated, so nothing runs on it)"
        }
        Some(step) => step.describe(),
        None => "handed over",
    }
    .into();
}

fn progress(state: &State, actor: &Actor, lease: &Lease, node: &Bound) -> view::Progress {
    let mut progress =
        view::Progress { node: node.name.to_string(), volume: None, done: false, step: String::new(), problem: None };
    let machine = state.machines.get(node.id);
    let quarantined = machine.and_then(|machine| quarantine(machine)).map(|reason| match actor.is_operator() {
        true => format!("it is quarantined: {reason}"),
        false => {
            "it is quarantined until its hardware confirms that it is clean; the site's operators can see why".into()
        }
    });
    match machine.filter(|machine| machine.lease == Some(lease.id)).map(|machine| (machine, &machine.phase)) {
        Some((_, Phase::Cleaning(cleaning))) => {
            progress.problem = quarantined;
            progress.step = match cleaning.step {
                CleaningStep::PowerOff => "shutting down",
                CleaningStep::CloseDisks => "closing its disks",
                CleaningStep::CutNetworks => "cutting its networks",
                CleaningStep::Wait => "waiting to be cleaned again",
            }
            .into();
        }
        Some((machine, _)) => of_held(state, actor, machine, &mut progress),
        None if lease.phase == LeasePhase::Ended => (progress.done, progress.step) = (true, "given back".into()),
        None => (progress.problem, progress.step) = (quarantined, "being cleaned after its last lease".into()),
    }
    progress
}

pub(crate) fn lease(state: &State, actor: &Actor, lease: &Lease) -> view::Lease {
    let in_hand = lease.phase != LeasePhase::Pending && state.leases.get(lease.id).is_some();
    let progress: Vec<_> = lease.nodes().filter(|_| in_hand).map(|node| progress(state, actor, lease, node)).collect();
    view::Lease {
        id: lease.id.0,
        name: lease.name.to_string(),
        project: lease.project_name.to_string(),
        state: match lease.phase {
            LeasePhase::Pending => LeaseState::Pending,
            LeasePhase::Active if progress.iter().any(|node| node.problem.is_some()) => LeaseState::Degraded,
            LeasePhase::Active => LeaseState::Active,
            LeasePhase::Ended => LeaseState::Ended,
        },
        start: lease.start,
        end: lease.end,
        nodes: lease.nodes().map(|node| node.name.to_string()).collect(),
        // Only a project's own nodes and the site's pool can be leased, and both are free.
        cost: "0".into(),
        image: lease.boot.as_ref().and_then(|boot| disk_name(state, actor, boot.image)),
        settled: lease.phase != LeasePhase::Pending && progress.iter().all(|node| node.done),
        progress,
    }
}
