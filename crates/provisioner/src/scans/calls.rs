//! The scans that a site calls for. It keeps the queue, and gives projects their turns.

use super::{ScanError, Scans};
use crate::Locked;
use crate::retry::{Retry, SITE_DELAY};
use rackshare_api::provisioning::{MOST_OBSERVED_BYTES, ScanAnswer, ScanCall, ScanOutcome};
use rackshare_api::{Client, ClientError};
use rackshare_findings::{Gap, Observed};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

const WITHDRAWN: u16 = 404;

pub(crate) struct Calls {
    client: Client,
    scans: Arc<Scans>,
    stop: CancellationToken,
    /// By id and ticket. One that was answered stays until it is no longer listed, so that it is not begun again.
    listed: Mutex<HashMap<(uuid::Uuid, String), DropGuard>>,
}

impl Calls {
    pub(crate) fn new(client: Client, scans: Arc<Scans>, stop: CancellationToken) -> Self {
        Self { client, scans, stop, listed: Mutex::default() }
    }

    /// Calls off any that is not among these.
    pub(crate) fn take(&self, calls: Vec<ScanCall>, tasks: &TaskTracker) {
        let mut listed = self.listed.locked();
        let mut earlier = std::mem::take(&mut *listed);
        for call in calls {
            let key = (call.id, call.ticket.0.clone());
            let guard = earlier.remove(&key).unwrap_or_else(|| {
                let cancel = self.stop.child_token();
                tasks.spawn(follow(self.client.clone(), self.scans.clone(), call, cancel.clone(), self.stop.clone()));
                cancel.drop_guard()
            });
            listed.insert(key, guard);
        }
    }
}

async fn follow(client: Client, scans: Arc<Scans>, call: ScanCall, cancel: CancellationToken, stop: CancellationToken) {
    let (client, call) = (&client, &call);
    // The site stops listing a call as it takes the answer, so only the stop cuts that short.
    let answer = async |outcome| {
        let answer = ScanAnswer { call: call.clone(), outcome };
        stop.run_until_cancelled(insist("answer a scan", || client.answer_scan(&answer))).await
    };
    let is_taken = async |outcome| match answer(outcome).await {
        Some(Err(Refusal::Other(reason))) => {
            answer(ScanOutcome::Failed { reason: format!("the site refused the scan's result: {reason}") }).await;
            false
        }
        answered => matches!(answered, Some(Ok(()))),
    };
    let order = match cancel.run_until_cancelled(insist("get a scan's order", || client.scan_order(call))).await {
        Some(Ok(order)) => order,
        Some(Err(Refusal::Other(reason))) => return drop(answer(ScanOutcome::Failed { reason }).await),
        Some(Err(Refusal::Withdrawn)) | None => return,
    };
    let deliver = async |outcome: Result<Observed, ScanError>| match outcome {
        _ if cancel.is_cancelled() => false,
        Ok(observed) => is_taken(ScanOutcome::Scanned { observed: fit(observed, MOST_OBSERVED_BYTES).into() }).await,
        Err(error) => is_taken(ScanOutcome::Failed { reason: error.to_string() }).await,
    };
    scans.scan(order, cancel.clone(), deliver).await;
}

enum Refusal {
    Withdrawn,
    Other(String),
}

/// Tries until the site has said yes or no.
async fn insist<T, F: Future<Output = Result<T, ClientError>>>(doing: &str, ask: impl Fn() -> F) -> Result<T, Refusal> {
    let attempt = || async {
        match ask().await {
            Err(ClientError::Refused(problem)) if problem.status == WITHDRAWN => Ok(Err(Refusal::Withdrawn)),
            Err(ClientError::Refused(problem)) if problem.status < 500 && ![408, 429].contains(&problem.status) => {
                Ok(Err(Refusal::Other(problem.detail)))
            }
            answered => answered.map(Ok),
        }
    };
    Retry::new(doing, SITE_DELAY).until_done(attempt).await
}

fn json_bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// Shortens the longest list until all of it fits. The gravest findings stay.
fn fit(mut observed: Observed, most_bytes: usize) -> Observed {
    fn shorten<T>(list: &mut Vec<T>) {
        list.truncate(list.len() * 3 / 4);
    }
    if json_bytes(&observed) <= most_bytes {
        return observed;
    }
    let counts = |all: &Observed| [all.findings.len(), all.inventory.packages.len(), all.not_scanned.len()];
    let before = counts(&observed);
    observed.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    loop {
        let Observed { findings, inventory, not_scanned, .. } = &mut observed;
        let sizes = [json_bytes(findings), json_bytes(&inventory.packages), json_bytes(not_scanned)];
        // The rest of it is small, and so is the gap that is added.
        match sizes.iter().max() {
            _ if sizes.iter().sum::<usize>() <= most_bytes / 8 * 7 => break,
            Some(most) if *most == sizes[0] => shorten(findings),
            Some(most) if *most == sizes[1] => shorten(&mut inventory.packages),
            _ => shorten(not_scanned),
        }
    }
    let after = counts(&observed);
    let [findings, packages, gaps] = std::array::from_fn(|list| before[list] - after[list]);
    let reason = format!("the result is too large, and lacks {findings} findings, {packages} packages and {gaps} gaps");
    observed.findings.sort();
    observed.not_scanned.push(Gap { check: None, reason });
    observed
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackshare_findings::{Check, Finding, Severity};

    #[test]
    fn a_result_that_is_too_large_keeps_its_gravest_findings_and_says_so() {
        let finding = |number| Finding {
            check: Check::Changes,
            rule: "file-added".into(),
            subject: format!("/{number}"),
            path: None,
            severity: if number == 999 { Severity::Critical } else { Severity::Low },
            message: "A file was added.".into(),
        };
        let observed = Observed { findings: (0..1000).map(finding).collect(), ..Observed::default() };
        assert_eq!(fit(observed.clone(), 1 << 20), observed);
        let fitted = fit(observed, 10_000);
        assert!(json_bytes(&fitted) <= 10_000 && fitted.findings.contains(&finding(999)));
        assert!(fitted.not_scanned[0].reason.contains(&format!("lacks {} findings", 1000 - fitted.findings.len())));
    }
}
