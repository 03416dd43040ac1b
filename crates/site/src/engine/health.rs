//! Keeps each managed node's health and inventory up to date, and closes the BMC sessions that are no longer used.

use super::Engine;
use super::stagger::Stagger;
use rackshare_core::model::{BmcReport, Node, Survey};
use rackshare_core::{NodeId, State};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::task::AbortOnDropHandle;

/// A survey is some twenty requests, so it comes only with every so many sweeps.
const SWEEPS_APART: u32 = 6;
/// A site that starts does not call all its BMCs at once.
const PACE: Duration = Duration::from_millis(20);
/// Longer than the usual sweep, so that a leased node's session lasts.
const IDLE_SESSION: Duration = Duration::from_mins(10);

pub(super) async fn run(engine: Engine) {
    let close_idle = async {
        loop {
            tokio::time::sleep(IDLE_SESSION / 10).await;
            engine.bmcs.close_sessions(IDLE_SESSION).await;
        }
    };
    tokio::select! { biased; () = follow_nodes(&engine) => {}, () = close_idle => {} }
}

async fn follow_nodes(engine: &Engine) {
    let (mut snapshots, mut seen) = (engine.watch(), Arc::new(State::default()));
    let (mut watchers, pace) = (BTreeMap::new(), Arc::new(Stagger::new(PACE)));
    // All that a simulated node has to tell is its BIOS settings.
    let has_news = |node: &Node| !node.is_simulated() || !engine.world.config.bios_settings.is_empty();
    while snapshots.changed().await.is_ok() {
        let state = snapshots.borrow_and_update().clone();
        let described = state.nodes.changed_since(&seen.nodes).filter_map(|(old, new)| Some(old.or(new)?.id));
        // One that is let go loses its survey, even if it is enabled again before we look.
        let taken_or_let_go = state.machines.changed_since(&seen.machines).filter_map(|(old, new)| {
            let (old, new) = old.zip(new)?;
            (old.is_managed() != new.is_managed() || (old.survey.is_some() && new.survey.is_none())).then_some(new.id)
        });
        for id in described.chain(taken_or_let_go).collect::<Vec<NodeId>>() {
            watchers.remove(&id);
            if let Some(node) = state.nodes.get(id).filter(|node| state.machines[id].is_managed() && has_news(node)) {
                let watcher = tokio::spawn(watch(engine.clone(), node.clone(), pace.clone()));
                watchers.insert(id, AbortOnDropHandle::new(watcher));
            }
        }
        seen = state;
    }
}

async fn watch(engine: Engine, node: Arc<Node>, pace: Arc<Stagger>) {
    let (id, sweep) = (node.id, engine.world.config.sweep.unsigned_abs());
    loop {
        if !node.is_simulated() {
            pace.turn().await;
        }
        let outcome = look(&engine, &node).await;
        let known = engine.snapshot().machines.get(id).and_then(|machine| machine.survey.clone());
        let survey = outcome.unwrap_or_else(|error| Survey {
            failure: Some(error.to_string()),
            ..known.as_deref().cloned().unwrap_or_default()
        });
        let rest = if survey.failure.is_some() { sweep } else { sweep * SWEEPS_APART };
        if known.as_deref() != Some(&survey) {
            engine.report(move |txn| txn.surveyed(id, survey)).await;
        }
        tokio::time::sleep(rest).await;
    }
}

async fn look(engine: &Engine, node: &Node) -> rackshare_hardware::Result<Survey> {
    let (bmc, offered) = (engine.bmc_driver(node)?, &engine.world.config.bios_settings);
    let report = bmc.patience().limit(bmc.inspect()).await?;
    let settings = match report.has_bios_settings && !offered.is_empty() {
        true => bmc.patience().limit(bmc.bios()).await?,
        false => Default::default(),
    };
    Ok(Survey {
        report: BmcReport { power: None, boot_override: None, links_up: Vec::new(), ..report },
        bios: settings.into_keys().filter(|name| offered.contains_key(name)).collect(),
        failure: None,
    })
}
