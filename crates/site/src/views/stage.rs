use rackshare_api::provisioning::StageBuild;
use rackshare_api::view;
use rackshare_core::facts::System;
use rackshare_core::model::{Cleaning, CleaningStep, DiskContent, Machine, Node, Phase, WarmPool};
use rackshare_core::{State, hardware_differences};
use std::collections::BTreeSet;

fn is_queued(machine: &Machine) -> bool {
    matches!(machine.phase, Phase::Cleaning(Cleaning { step: CleaningStep::Queue, .. }))
}

/// Why a node that needs the stage does not get to it.
pub(crate) fn stage_problem(state: &State, machine: &Machine) -> Option<String> {
    match state.berth_of(machine.id) {
        Some(berth) => berth.failure.clone(),
        None => is_queued(machine).then(|| state.stage_obstacle(&state.nodes[machine.id])).flatten(),
    }
}

pub(super) fn of_node(state: &State, node: &Node) -> view::NodeStage {
    let machine = &state.machines[node.id];
    let content = match machine.upkeep.disks {
        DiskContent::Kept => "kept",
        DiskContent::Erased => "erased",
        DiskContent::Left { .. } => "left by a tenant",
    };
    let findings = node.found.as_ref().zip(machine.upkeep.changed.as_ref());
    view::NodeStage {
        step: state.berth_of(node.id).map(|berth| berth.step),
        problem: stage_problem(state, machine),
        local_disks: (!node.local_disks().is_empty()).then(|| content.into()),
        found: node.found.as_deref().cloned(),
        differences: findings
            .into_iter()
            .flat_map(|(was, is)| hardware_differences(was, is))
            .chain(machine.upkeep.drift.clone())
            .collect(),
    }
}

pub(crate) fn warm_pool(state: &State, pool: &WarmPool) -> view::WarmPool {
    view::WarmPool {
        name: pool.name.to_string(),
        filter: pool.filter.clone(),
        nodes: pool.nodes,
        warm: state.warm_in(pool),
    }
}

pub(crate) fn stage(state: &State) -> view::Stage {
    let builds: BTreeSet<_> = state.provisioners.iter().filter(|it| !it.lost).flat_map(|it| &it.stages).collect();
    let build =
        |(architecture, sha256): (&_, &String)| StageBuild { architecture: *architecture, sha256: sha256.clone() };
    view::Stage {
        builds: builds.into_iter().map(build).collect(),
        pools: state.warm_pools.by_name(None).map(|pool| warm_pool(state, pool)).collect(),
        nodes: state.berths.iter().count(),
        most_nodes: state.most_berths(),
        queue: state.machines.iter().filter(|machine| is_queued(machine)).count(),
    }
}

pub(super) fn system(state: &State, system: &System) -> view::System {
    let kernel = system.kernel.as_ref().filter(|kernel| !kernel.version.is_empty());
    let lacks = kernel.into_iter().flat_map(|kernel| {
        let drivers = state.boot_drivers().filter(|driver| !kernel.nic_drivers.contains(*driver));
        kernel
            .lacks
            .iter()
            .cloned()
            .chain(drivers.map(|driver| format!("the NIC driver {driver}, which some nodes need")))
    });
    view::System {
        name: system.name.clone(),
        architecture: system.architecture,
        loaders: system.loaders.iter().copied().collect(),
        kernel: kernel.map(|kernel| kernel.version.clone()),
        lacks: lacks.collect(),
    }
}
