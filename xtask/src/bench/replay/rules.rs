//! The two ways to admit requests. Each says which of them it granted.

use super::trace::Request;
use jiff::Timestamp;
use rackshare_core::Ground;
use rackshare_core::request::{NewLease, NewSwitch, NicSpec, NodeGroup, NodeSpec};
use rackshare_sim::Core;

/// Blazar 18's `_matching_hosts` with its default settings: hosts with no allocation at all if there are enough, and
/// otherwise those with a gap first, each in the database's order. An allocation goes when its lease ends.
pub(super) fn bind_at_once(nodes: u32, requests: &[Request]) -> Vec<bool> {
    let mut hosts = vec![Vec::<&Request>::new(); nodes as usize];
    let mut granted = Vec::new();
    for request in requests {
        hosts.iter_mut().for_each(|leases| leases.retain(|lease| request.made < lease.end));
        let apart = |lease: &&Request| lease.end <= request.start || request.end <= lease.start;
        let (unallocated, with_a_gap): (Vec<_>, Vec<_>) =
            hosts.iter_mut().filter(|leases| leases.iter().all(apart)).partition(|leases| leases.is_empty());
        let wanted = request.nodes as usize;
        let mut candidates = if unallocated.len() >= wanted { Vec::new() } else { with_a_gap };
        candidates.extend(unallocated);
        let chosen = candidates.get_mut(..wanted);
        granted.push(chosen.is_some());
        chosen.into_iter().flatten().for_each(|leases| leases.push(request));
    }
    granted
}

pub(super) fn bind_late(nodes: u32, requests: &[Request]) -> anyhow::Result<Vec<bool>> {
    let node = |n| NodeSpec {
        name: format!("n{n}"),
        bmc: Some("sim://".into()),
        nics: Some(vec![NicSpec { switch: Some("s".into()), port: Some(format!("p{n}")), ..NicSpec::default() }]),
        ..NodeSpec::default()
    };
    let mut core = Core::default();
    core.run(Timestamp::UNIX_EPOCH, |txn, actor| {
        txn.add_switch(actor, &NewSwitch { name: "s".into(), url: "sim://".into(), ..Default::default() })?;
        txn.import_nodes(actor, &(0..nodes).map(node).collect::<Vec<_>>())
    })?;
    let ask = |(number, request): (usize, &Request)| {
        let lease = NewLease {
            name: format!("l{number}"),
            start: Some(Timestamp::from_second(request.start)?),
            end: Some(Timestamp::from_second(request.end)?),
            nodes: vec![NodeGroup { count: Some(request.nodes), ..NodeGroup::default() }],
            ..NewLease::default()
        };
        match core.run(Timestamp::from_second(request.made)?, |txn, actor| txn.create_lease(actor, &lease)) {
            Ok(()) => Ok(true),
            Err(refusal) if refusal.ground == Ground::DoesNotFit => Ok(false),
            Err(refusal) => Err(refusal.into()),
        }
    };
    requests.iter().enumerate().map(ask).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_late_binding_joins_gaps_on_two_nodes() {
        let one = |start, end| Request { made: 0, start, end, nodes: 1 };
        let requests = [one(10, 20), one(20, 30), one(10, 30), one(15, 16), one(30, 40)];
        assert_eq!(bind_at_once(2, &requests), [true, true, false, true, true]);
        assert_eq!(bind_late(2, &requests).unwrap(), [true, true, true, false, true]);
    }
}
