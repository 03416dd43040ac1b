//! What nodes there are. All of it is for operators.

use super::Routes;
use super::call::{Answer, Call};
use crate::Failure;
use axum::extract::Path;
use axum::http::StatusCode;
use rackshare_api::request::{NodeImport, NodeSelection};
use rackshare_api::view::{AdoptedNode, AdoptionReport, Difference, Faults, ImportReport, ImportedNode};
use rackshare_core::model::{Nic, Node};
use rackshare_core::{Imported, State};
use rackshare_hardware::Device;
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::Duration;
use utoipa_axum::routes;

const IMPORT_MIB: usize = 64;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(set_bmc_faults))
        .routes(routes!(import_nodes))
        .routes(routes!(enable_nodes))
        .routes(routes!(disable_nodes))
        .merge(super::certificates::routes())
}

pub(super) async fn set_faults(call: Call<Faults>, name: String, device: Option<Device>) -> Answer {
    let device = device.ok_or_else(|| Failure::conflict(format!("{name} is real; only sim:// devices take faults")))?;
    let (simulator, Faults { delay_ms, fail, ignore, stall }) =
        (call.caller.site.engine.world.simulator.clone(), call.body);
    let answer = call.write(StatusCode::OK, move |txn, actor, faults| {
        actor.require_operator()?;
        txn.log(None, "sim.faults", name, crate::engine::to_json(&faults));
        Ok(faults)
    });
    let faults = rackshare_hardware::Faults { delay: Duration::from_millis(delay_ms.into()), fail, ignore, stall };
    answer.await.inspect(|_| simulator.set_faults(device, faults))
}

/// Tells a simulated BMC to misbehave, or to stop.
#[utoipa::path(put, path = "/v1/nodes/{node}/faults", request_body = Faults, responses((status = OK, body = Faults)))]
async fn set_bmc_faults(Path(node): Path<String>, call: Call<Faults>) -> Answer {
    call.caller.actor.require_operator()?;
    let node = call.caller.state.nodes.find(&node)?;
    set_faults(call, node.name.to_string(), node.is_simulated().then_some(Device::Bmc(node.id))).await
}

/// Adds and updates nodes by name, all or none. It contacts no device.
#[utoipa::path(post, path = "/v1/inventory/import", request_body = NodeImport, responses((status = OK, body = ImportReport)))]
async fn import_nodes(call: Call<NodeImport, IMPORT_MIB>) -> Answer {
    let dry_run = call.body.dry_run;
    call.write_or_preview(dry_run, move |txn, actor, body| {
        let nodes = txn.import_nodes(actor, &body.nodes)?.into_iter().map(|imported| ImportedNode {
            name: imported.node.name.to_string(),
            state: txn.machines[imported.node.id].state(),
            added: imported.before.is_none(),
            differences: differences(txn, &imported),
            changed: imported.changed,
            flags: txn.flags(&imported.node),
        });
        Ok(ImportReport { dry_run, nodes: nodes.collect() })
    })
    .await
}

fn differences(state: &State, imported: &Imported) -> Vec<Difference> {
    let Some(before) = imported.before.as_ref().filter(|_| !imported.changed.is_empty()) else { return Vec::new() };
    let fields = |node: &Node| {
        let nic = |nic: &Nic| {
            let (switch, port) = nic.port.as_ref().map(|port| (&port.switch, &port.name)).unzip();
            (nic.name.to_string(), serde_json::json!({"mac": nic.mac, "switch": switch, "port": port}))
        };
        serde_json::json!({
            "owner": node.owner.map(|owner| state.project_name(owner)),
            "bmc": node.bmc,
            "bmc_user": node.bmc_user,
            "boot_mode": node.boot_mode,
            "nics": node.nics.iter().map(nic).collect::<Value>(),
            "nic_order": node.nics.iter().map(|nic| &nic.name).collect::<Vec<_>>(),
        })
    };
    let mut found = Vec::new();
    compare("", &fields(before), &fields(&imported.node), &mut found);
    if before.bmc_password != imported.node.bmc_password {
        found.push(Difference { field: "bmc_password".into(), old: Value::Null, new: Value::Null });
    }
    compare("", &serde_json::json!(before.properties), &serde_json::json!(imported.node.properties), &mut found);
    found
}

/// Goes into records, and into lists of records that are as long as before.
fn compare(field: &str, old: &Value, new: &Value, found: &mut Vec<Difference>) {
    let inner = |key: &str| if field.is_empty() { key.to_owned() } else { format!("{field}.{key}") };
    match (old, new) {
        _ if old == new => {}
        (Value::Object(olds), Value::Object(news)) => {
            for key in olds.keys().chain(news.keys()).collect::<BTreeSet<_>>() {
                compare(&inner(key), &old[key], &new[key], found);
            }
        }
        (Value::Array(olds), Value::Array(news)) if olds.len() == news.len() && olds.iter().all(Value::is_object) => {
            for (position, (old, new)) in olds.iter().zip(news).enumerate() {
                compare(&inner(&position.to_string()), old, new, found);
            }
        }
        _ => found.push(Difference { field: field.into(), old: old.clone(), new: new.clone() }),
    }
}

fn adoption(dry_run: bool, nodes: &[std::sync::Arc<Node>], actions: impl Fn(&Node) -> Vec<String>) -> AdoptionReport {
    let nodes = nodes.iter().map(|node| AdoptedNode { name: node.name.to_string(), actions: actions(node) });
    AdoptionReport { dry_run, nodes: nodes.collect() }
}

/// Takes nodes under management, which powers them off and shuts their ports.
#[utoipa::path(post, path = "/v1/inventory/enable", request_body = NodeSelection, responses((status = OK, body = AdoptionReport)))]
async fn enable_nodes(call: Call<NodeSelection>) -> Answer {
    let dry_run = call.body.dry_run;
    let (erases, has_stage) = (call.body.erase_disks, call.caller.state.has_stage());
    let actions = move |node: &Node| {
        let power = node.bmc.iter().map(|bmc| format!("shut down and power off, through {bmc}"));
        let ports = node.ports().map(|port| format!("shut {port}, taking away the VLANs that it has"));
        let stage = [
            (node.ports().next().is_none(), "find its ports among the spare ones, which are shut afterwards"),
            (has_stage && !node.is_simulated(), "boot it into the stage, to see what is in it"),
            (erases, "erase its local disks"),
        ];
        power
            .chain(ports)
            .chain(stage.iter().filter(|(applies, _)| *applies).map(|(_, action)| action.to_string()))
            .collect()
    };
    call.write_or_preview(dry_run, move |txn, actor, body| {
        Ok(adoption(dry_run, &txn.enable_nodes(actor, &body)?, actions))
    })
    .await
}

/// Makes nodes unmanaged. Their hardware is left as it is.
#[utoipa::path(post, path = "/v1/inventory/disable", request_body = NodeSelection, responses((status = OK, body = AdoptionReport)))]
async fn disable_nodes(call: Call<NodeSelection>) -> Answer {
    let dry_run = call.body.dry_run;
    let actions = |_: &Node| vec!["leave its power and ports as they are".into()];
    call.write_or_preview(dry_run, move |txn, actor, body| {
        Ok(adoption(dry_run, &txn.disable_nodes(actor, &body)?, actions))
    })
    .await
}
