//! Checks what always holds against the database and the switches.

use crate::Failure;
use crate::site::Services;
use futures_util::future::join_all;
use rackshare_api::view::Diagnosis;
use rackshare_core::model::{CleaningStep, ExportState, HardwareHealth, Phase, Room, Survey, Switch};
use rackshare_core::{State, audit, audit_filed, audit_ledger, audit_ports, audit_uplinks};
use rackshare_hardware::Ports;

/// The uplinks, and the ports that nodes are cabled to, as the switch has them.
pub(crate) async fn read_ports(site: &Services, state: &State, switch: &Switch) -> Result<Ports, Failure> {
    let mut ports = state.cabled_ports(&switch.name);
    ports.extend(switch.uplinks.iter().cloned());
    let read = async {
        let driver = site.engine.switch_driver(switch)?;
        driver.patience().limit(driver.read(&ports)).await
    };
    read.await.map_err(|error| Failure::Downstream(format!("the switch {} cannot be read: {error}", switch.name)))
}

async fn check_switch(site: &Services, before: &State, switch: &Switch) -> Vec<String> {
    if switch.uplinks.is_empty() && !before.cabled_to(&switch.name).any(|node| before.machines[node].is_managed()) {
        return Vec::new();
    }
    let ports = match read_ports(site, before, switch).await {
        Ok(ports) => ports,
        Err(failure) => return vec![failure.to_string()],
    };
    // A node that was rewired during the reading cannot be judged by it.
    let after = site.engine.snapshot();
    let steady = before.cabled_to(&switch.name).filter(|node| {
        after.machines.get(*node).is_some_and(|machine| machine.wiring == before.machines[*node].wiring)
    });
    let of_nodes = steady.flat_map(|node| audit_ports(before, &before.nodes[node], &switch.name, &ports));
    of_nodes.chain(audit_uplinks(before, switch, &ports)).collect()
}

async fn check_database(site: &Services) -> Vec<String> {
    match tokio::try_join!(site.store.load_with_filed(), site.store.trial_balance()) {
        Ok(((stored, filed), (accounts, sums))) => {
            let check = move || [audit(&stored), audit_filed(&stored, &filed), audit_ledger(&accounts, &sums)].concat();
            tokio::task::spawn_blocking(check).await.unwrap_or_else(|crash| vec![crash.to_string()])
        }
        Err(error) => vec![format!("the database cannot be read: {error}")],
    }
}

fn ailments(Survey { report, failure, .. }: &Survey) -> impl Iterator<Item = String> {
    let unwell = report.health.filter(|health| *health != HardwareHealth::Ok).map(|health| {
        let parts = if report.faults.is_empty() { String::new() } else { format!(" ({})", report.faults.join(", ")) };
        format!("its BMC gives its health as {health}{parts}")
    });
    unwell.into_iter().chain(failure.iter().map(|failure| format!("its BMC cannot be read: {failure}")))
}

fn warnings(site: &Services, state: &State) -> Vec<String> {
    let mut warnings = Vec::new();
    if site.engine.world.config.observe_only {
        warnings.push(
            "the site only observes, so no lease can start or be cleaned; `rackshare plan` shows what waits".into(),
        );
    }
    for node in state.nodes.iter().filter(|node| state.machines[node.id].is_managed()) {
        let (name, machine) = (&node.name, &state.machines[node.id]);
        warnings.extend(node.links.iter().map(|(link, accepted)| match accepted {
            true => format!("{name} has a link that the site does not control, which its owner accepts: {link}"),
            false => format!(
                "{name} has a link that the site does not control: {link}. It passes to no other project until it is \
                 unplugged, or `rackshare node accept-links {name}`"
            ),
        }));
        warnings.extend(crate::views::stage_problem(state, machine).map(|problem| format!("{name} waits: {problem}")));
        let suspect =
            machine.suspect.as_ref().map(|why| format!("cannot be leased until `rackshare node clean {name}`: {why}"));
        let at_home =
            machine.boot_failure.iter().chain(&suspect).filter(|_| matches!(machine.phase, Phase::Home { .. }));
        warnings.extend(at_home.map(|problem| format!("{name} is at home, but {problem}")));
    }
    let is_shared = |node: &&std::sync::Arc<rackshare_core::model::Node>| {
        node.owner.is_none() && !node.is_simulated() && state.machines[node.id].is_managed()
    };
    if !state.has_stage() && state.nodes.iter().any(|node| is_shared(&node)) {
        warnings.push(
            "no provisioner has a boot stage, so nothing looks for local disks that the inventory does not name, or erases them".into(),
        );
    }
    if !site.engine.is_healthy() {
        warnings.push("the last write to the database failed; the site's log has the cause".into());
    }
    if !site.link.is_connected() {
        warnings.push("no provisioner is connected".into());
        let locked = state.exports.iter().filter(|export| export.state == ExportState::Closing);
        warnings.extend(
            locked.map(|export| format!("the volume {} is locked until it is", state.disks[export.volume].name)),
        );
    }
    for provisioner in crate::views::storage(state, &site.link).provisioners {
        let (name, free) = (&provisioner.name, provisioner.space.map_or(0, |space| space.free >> 20));
        warnings.extend(match provisioner.room {
            _ if provisioner.lost => Some(format!(
                "the provisioner {name} fell silent, and others have its exports; start it, or `rackshare storage forget {name}`"
            )),
            _ if !provisioner.connected => site.link.is_connected().then(|| format!("the provisioner {name} is not connected")),
            Room::Full => Some(format!("the disk store of {name} is full, so guests' writes wait or fail; free some space")),
            Room::Low => Some(format!("the disk store of {name} has only {free} MiB left")),
            Room::Enough => None,
        });
    }
    if state.clock.duration_since(site.engine.now()).as_secs() > 60 {
        warnings.push(format!(
            "the clock was set back; the site's time stands at {:.0} until the clock passes that",
            state.clock
        ));
    }
    for project in state.projects.iter() {
        let told = project.recent_turn_downs(site.engine.now());
        warnings.extend(told.map(|it| format!("{} turned down {} at {}: {}", project.name, it.node, it.at, it.reason)));
    }
    if state.healing_is_paused() {
        warnings
            .push("so many nodes have failed that no more are set aside or replaced; look for a common cause".into());
    }
    let failing = state.resources.iter().filter_map(|resource| Some((&resource.name, resource.failure.as_ref()?)));
    warnings.extend(failing.map(|(name, reason)| format!("the hook of {name} fails, and is tried again: {reason}")));
    for machine in state.machines.iter().filter(|machine| !machine.maintenance) {
        let name = &state.nodes[machine.id].name;
        warnings.extend(
            machine.survey.iter().flat_map(|survey| ailments(survey)).map(|ailment| format!("{name}: {ailment}")),
        );
        warnings.extend(match &machine.phase {
            Phase::Cleaning(cleaning) if cleaning.step == CleaningStep::SetAside => {
                cleaning.quarantine.as_ref().map(|reason| format!("{name} is set aside: {reason}. Once it is mended, `rackshare node clean {name}`"))
            }
            Phase::Cleaning(cleaning) => cleaning.quarantine.as_ref().map(|reason| {
                format!("{name} is quarantined: {reason}. Cleaning is tried again by itself, or at once with `rackshare node clean {name}`")
            }),
            _ => machine.wiring.failure.as_ref().or(machine.power.failure.as_ref()).map(|reason| format!("{name}: {reason}")),
        });
    }
    warnings
}

pub(crate) async fn diagnose(site: &Services) -> Diagnosis {
    let state = site.engine.snapshot();
    let switches = join_all(state.switches.iter().map(|switch| check_switch(site, &state, switch)));
    let (mut findings, of_switches) = tokio::join!(check_database(site), switches);
    findings.extend(of_switches.into_iter().flatten());
    Diagnosis { findings, warnings: [warnings(site, &state), site.scans.warnings().await].concat() }
}
