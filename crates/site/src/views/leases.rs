use super::disks::disk_name;
use super::nodes::{quarantine, status};
use rackshare_api::view;
use rackshare_core::model::{
    BootStep, Bound, Choice, CleaningStep, Extra, Group, Lease, LeasePhase, LeaseState, Machine, Phase, Pool, Resource,
    ResourceStep, Unit,
};
use rackshare_core::{Actor, Name, NetworkId, State, Vlan};

fn of_held(state: &State, actor: &Actor, machine: &Machine, progress: &mut view::Progress) {
    let status = status(state, actor, machine);
    let step = status.boot.as_ref().map(|boot| boot.step);
    let booting = step.is_some_and(|step| !matches!(step, BootStep::Idle | BootStep::Ready));
    let alarm = super::attestation::alarm(state, &state.nodes[machine.id]);
    progress.problem = alarm.or(status.networks_problem).or(status.boot_problem);
    progress.done = machine.phase == Phase::Leased && !booting && progress.problem.is_none();
    let cold = status.boot.as_ref().and_then(|boot| boot.cold_because.clone());
    progress.volume = status.boot.map(|boot| boot.volume);
    progress.step = match step {
        _ if machine.phase == Phase::Preparing => "setting its switch ports",
        Some(step) => step.describe(state.nodes[machine.id].is_simulated()),
        None => "handed over",
    }
    .into();
    progress.step.extend(cold.map(|why| format!(" (a cold boot, since {why})")));
}

fn unfinished(name: &Name, step: &str, problem: Option<String>) -> view::Progress {
    view::Progress { node: name.to_string(), volume: None, done: false, step: step.into(), problem }
}

fn finished(name: &Name, step: &str) -> view::Progress {
    view::Progress { done: true, ..unfinished(name, step, None) }
}

fn of_node(state: &State, actor: &Actor, lease: &Lease, node: &Bound) -> view::Progress {
    let ended = lease.phase == LeasePhase::Ended;
    let Some(machine) = state.machines.get(node.id).filter(|machine| !ended || machine.lease == Some(lease.id)) else {
        return finished(&node.name, "given back");
    };
    let window = state.maintenance_of(node.id).find(|window| window.begun && !ended);
    let problem = window.map(|window| format!("it is in maintenance: {}", window.reason)).or_else(|| {
        quarantine(machine).map(|reason| match actor.is_operator() {
            true => format!("it is quarantined: {reason}"),
            false => {
                "it is quarantined until its hardware is known to be sound; the site's operators can see why".into()
            }
        })
    });
    let is_kept_back = !ended && machine.holder() != Some(lease.id) && !state.may_pass_to(lease, node.id);
    let problem = problem.or(is_kept_back.then(|| match state.is_attested_enough(lease, &state.nodes[node.id]) {
        true => "its owner has yet to accept its links, or to choose for its disks".into(),
        false => "it is no longer attestable; an operator can approve a boot of its model".into(),
    }));
    let step = match &machine.phase {
        _ if machine.holder() == Some(lease.id) => {
            let mut progress = unfinished(&node.name, "", None);
            of_held(state, actor, machine, &mut progress);
            return progress;
        }
        Phase::Cleaning(cleaning) if machine.lease == Some(lease.id) => match cleaning.step {
            CleaningStep::PowerOff => "shutting down",
            CleaningStep::CloseDisks => "closing its disks",
            CleaningStep::CutNetworks => "cutting its networks",
            CleaningStep::RestoreBios => "restoring its BIOS settings",
            CleaningStep::Queue | CleaningStep::Stage if problem.is_none() => {
                let step = if cleaning.step == CleaningStep::Queue {
                    "waiting for the boot stage"
                } else {
                    "being wiped in the boot stage"
                };
                return unfinished(&node.name, step, super::stage_problem(state, machine));
            }
            CleaningStep::Queue | CleaningStep::Stage | CleaningStep::Wait | CleaningStep::SetAside => {
                "waiting to be cleaned again"
            }
        },
        Phase::SettingBios if machine.lease == Some(lease.id) => {
            return unfinished(&node.name, "setting its BIOS", problem.or(machine.boot_failure.clone()));
        }
        _ if problem.is_some() => "waiting for it, or for another that matches",
        Phase::Free if machine.upkeep.mooring.is_some() => "starting into the boot stage",
        _ if machine.lease.is_none() && state.awaits_airlock(lease, node.id) => {
            return unfinished(&node.name, "being attested in the boot stage", super::stage_problem(state, machine));
        }
        _ if machine.upkeep.cleared_for == Some(lease.id) => "attested, and being powered off",
        _ => "being cleaned after its last lease",
    };
    unfinished(&node.name, step, problem)
}

/// A hook's own words are the operator's.
pub(super) fn hook_problem(actor: &Actor, resource: &Resource) -> Option<String> {
    let for_tenants = "its hook fails, and is tried again; the site's operators can see why";
    resource.failure.as_ref().map(|reason| if actor.is_operator() { reason.clone() } else { for_tenants.into() })
}

fn of_unit(state: &State, actor: &Actor, lease: &Lease, extra: &Extra, unit: &Unit) -> view::Progress {
    let ended = lease.phase == LeasePhase::Ended;
    if let Some((network, name)) = &extra.network {
        return match state.networks.get(*network) {
            _ if ended => finished(name, "given back"),
            Some(network) => finished(&network.name, "handed over"),
            None => unfinished(name, "waiting until no port has its VLAN any more", None),
        };
    }
    match state.resources.get(unit.id.into()).filter(|resource| !ended || resource.lease == Some(lease.id)) {
        None => finished(&unit.name, "given back"),
        Some(resource) if resource.lease == Some(lease.id) && resource.step == ResourceStep::Held => {
            finished(&unit.name, "handed over")
        }
        Some(resource) if resource.step == ResourceStep::Starting => {
            unfinished(&unit.name, "being prepared", hook_problem(actor, resource))
        }
        Some(resource) => unfinished(&unit.name, "being taken back", hook_problem(actor, resource)),
    }
}

fn progress(state: &State, actor: &Actor, lease: &Lease) -> Vec<view::Progress> {
    if lease.phase == LeasePhase::Pending || state.leases.get(lease.id).is_none() {
        return Vec::new();
    }
    let others = lease
        .extras
        .iter()
        .flat_map(|extra| extra.units.iter().map(move |unit| of_unit(state, actor, lease, extra, unit)));
    lease.nodes().map(|node| of_node(state, actor, lease, node)).chain(others).collect()
}

fn warnings(state: &State, lease: &Lease) -> Vec<String> {
    let ahead = |node: &Bound| {
        let window = state
            .maintenance_during(lease, node.id)
            .filter(|window| !window.begun || lease.phase == LeasePhase::Pending)?;
        Some(format!("{} has maintenance from {}: {}", node.name, window.start, window.reason))
    };
    let mut warnings: Vec<_> = lease.nodes().filter(|_| lease.phase != LeasePhase::Ended).filter_map(ahead).collect();
    let pending = lease.nodes().filter(|_| lease.phase == LeasePhase::Pending);
    let quarantined = pending.filter(|node| quarantine(&state.machines[node.id]).is_some());
    warnings.extend(quarantined.map(|node| format!("{} is quarantined", node.name)));
    // Only a lease that waits to be healed can have any, which spares the others their filters.
    let mismatched = lease.alarms.heal.iter().flat_map(|_| state.mismatched(lease));
    warnings.extend(mismatched.map(|node| format!("{} no longer matches", node.name)));
    let recalled = lease.nodes().filter(|place| place.is_recalled() && lease.phase != LeasePhase::Ended);
    warnings.extend(recalled.map(|place| format!("{} is recalled, from {}", place.name, lease.time_of(place).ends())));
    warnings.extend(lease.recalled.iter().map(|name| format!("{name} was recalled, and no other node could stand in")));
    warnings
}

/// What its holder should know, although nothing is amiss.
fn cautions(state: &State, lease: &Lease) -> impl Iterator<Item = String> {
    let places = || lease.nodes().filter(|_| lease.phase != LeasePhase::Ended);
    let is_exposed = |place: &&Bound| {
        place
            .deal
            .as_ref()
            .and_then(|deal| state.contracts.get(deal.contract))
            .is_some_and(|it| it.terms.exposes_disks())
    };
    let exposed = places().filter(is_exposed).map(|place| {
        format!(
            "the local disks of {} are not erased: they hold what others left, and others get what you leave",
            place.name
        )
    });
    let sublet = places().filter(|place| place.is_sublet());
    exposed.chain(sublet.map(|place| format!("{} is sublet, from {}", place.name, lease.time_of(place).ends())))
}

fn group(group: &Group) -> view::LeaseGroup {
    view::LeaseGroup {
        nodes: group.nodes.iter().map(|node| node.name.to_string()).collect(),
        named: group.choice == Choice::Name,
        filter: if let Choice::Filter { filter } = &group.choice { filter.clone() } else { None },
        same: group.same.as_ref().map(|same| same.property.clone()),
    }
}

fn vlan(state: &State, extra: &Extra) -> Option<view::LeaseVlan> {
    let (id, booked_as) = extra.network.as_ref()?;
    let network = state.networks.get(*id).map_or(booked_as, |network| &network.name).to_string();
    Some(view::LeaseVlan { network, vlan: Vlan::of_unit(extra.units.first()?.id).0, named: extra.named })
}

fn resources(extra: &Extra) -> Option<view::LeaseResources> {
    let Pool::Resources { kind } = &extra.pool else { return None };
    let names = extra.units.iter().map(|unit| unit.name.to_string()).collect();
    Some(view::LeaseResources { kind: kind.to_string(), names, named: extra.named })
}

pub(crate) fn lease(state: &State, actor: &Actor, lease: &Lease) -> view::Lease {
    let (progress, warnings) = (progress(state, actor, lease), warnings(state, lease));
    let network_name = |id: NetworkId| {
        let own = || {
            lease
                .extras
                .iter()
                .filter_map(|extra| extra.network.as_ref())
                .find(|(own, _)| *own == id)
                .map(|(_, name)| name)
        };
        state.networks.get(id).map(|network| &network.name).or_else(own).map(ToString::to_string)
    };
    view::Lease {
        id: lease.id.0,
        name: lease.name.to_string(),
        project: lease.project_name.to_string(),
        state: match lease.phase {
            LeasePhase::Pending if warnings.is_empty() => LeaseState::Pending,
            LeasePhase::Active if lease.recalled.is_empty() && progress.iter().all(|unit| unit.problem.is_none()) => {
                LeaseState::Active
            }
            LeasePhase::Pending | LeasePhase::Active => LeaseState::Degraded,
            LeasePhase::Ended => LeaseState::Ended,
        },
        started: lease.phase != LeasePhase::Pending,
        start: lease.start,
        end: lease.end,
        nodes: lease.nodes().map(|node| node.name.to_string()).collect(),
        cost: state.cost(lease),
        max_price: lease.max_price,
        recallable: lease.recallable,
        contracts: super::exchange::contracts_of(state, actor, lease),
        groups: lease.groups.iter().map(group).collect(),
        vlans: lease.extras.iter().filter_map(|extra| vlan(state, extra)).collect(),
        resources: lease.extras.iter().filter_map(resources).collect(),
        image: lease.boot.as_ref().and_then(|boot| disk_name(state, actor, boot.image?)),
        data: lease.data.iter().filter_map(|disk| disk_name(state, actor, disk.volume)).collect(),
        volumes: lease.nodes().filter_map(|node| disk_name(state, actor, node.kit.as_ref()?.volume?)).collect(),
        networks: lease.links.iter().filter_map(|link| network_name(link.network)).collect(),
        bios: lease.bios.clone(),
        snapshot: lease.snapshot,
        no_boot_service: lease.no_boot_service,
        attest: lease.attest,
        safeguards: super::attestation::safeguards(state, lease),
        labels: lease.labels.clone(),
        created: lease.created,
        settled: lease.phase != LeasePhase::Pending && progress.iter().all(|unit| unit.done),
        progress,
        warnings: warnings.into_iter().chain(cautions(state, lease)).collect(),
    }
}
