//! What always holds of credits and contracts.

use crate::model::{Account, LeasePhase};
use crate::{Credits, ProjectId, State};
use std::collections::BTreeMap;

pub(crate) fn audit_exchange(state: &State, findings: &mut Vec<String>) {
    let total: i128 = state.accounts.iter().map(|account| i128::from(account.balance.0)).sum();
    if total != 0 {
        findings.push(format!("the accounts do not sum to zero, but to {total} millionths of a credit"));
    }
    for project in state.projects.iter().filter(|project| state.available(project.id) < Credits::ZERO) {
        findings.push(format!("{} has promised more credits than it has", project.name));
    }
    for account in state.accounts.iter().filter(|it| it.id != ProjectId::ISSUER && state.projects.get(it.id).is_none())
    {
        findings.push(format!("the account {} has outlived its project", account.id));
    }
    for bid in state.bids.iter() {
        if state.projects.get(bid.project).is_none()
            || (bid.closed.is_none() && state.markets.get(bid.market).is_none())
        {
            findings.push(format!("the bid {} has outlived its project or its market", bid.id));
        }
    }
    for contract in state.contracts.iter() {
        let parties = [contract.buyer, contract.seller].map(|project| state.projects.get(project));
        if state.leases.get(contract.lease).is_none()
            || state.offers.get(contract.offer).is_none()
            || parties.contains(&None)
        {
            findings
                .push(format!("the contract {} has outlived its lease, its offer or one of its sides", contract.id));
        }
    }
    for lease in state.leases.iter().filter(|lease| lease.phase != LeasePhase::Ended) {
        for place in lease.nodes() {
            let contract = place.deal.as_ref().map(|deal| state.contracts.get(deal.contract));
            if contract.is_some_and(|it| it.is_none_or(|it| it.lease != lease.id)) {
                findings.push(format!("the lease {} has {} under a contract that is gone", lease.name, place.name));
            }
            if contract.flatten().is_some_and(|it| it.terms.recall_notice_s.is_some() && !lease.recallable) {
                findings.push(format!(
                    "the lease {} has {}, which can be recalled, and did not accept that",
                    lease.name, place.name
                ));
            }
            let offer = place.deal.as_ref().map(|deal| deal.offer);
            if state
                .titles_on(place.id)
                .any(|title| title.time.overlaps(lease.time_of(place)) && Some(title.offer) != offer)
            {
                findings.push(format!(
                    "the lease {} has {} in time that another project has sublet",
                    lease.name, place.name
                ));
            }
        }
    }
    for node in state.nodes.iter() {
        if state.contract_in_use(node.id).map(|it| it.id) != state.meters.get(node.id).map(|meter| meter.contract) {
            findings.push(format!("the time of {} is not counted for the contract that has the use of it", node.name));
        }
    }
}

/// Compares the balances with the sums of the ledger's entries for each account.
pub fn audit_ledger(accounts: &[Account], sums: &BTreeMap<ProjectId, Credits>) -> Vec<String> {
    let mut both: BTreeMap<_, _> = sums.iter().map(|(account, sum)| (*account, (Credits::ZERO, *sum))).collect();
    accounts.iter().for_each(|account| both.entry(account.id).or_default().0 = account.balance);
    let wrong = both.into_iter().filter(|(_, (balance, sum))| balance != sum);
    wrong
        .map(|(id, (balance, sum))| format!("the account {id} has {balance} credits, but its entries sum to {sum}"))
        .collect()
}
