//! Has a berth's agent prove itself and do its chores, and then watches it wait.

use super::Wanted;
use super::examiner::Examiner;
use super::news::News;
use crate::agent::{Agent, AgentError, Callers, Job};
use crate::verifier::Verifier;
use rackshare_api::provisioning::{BerthNews, Chores};
use rackshare_stage::{Answer, Order};
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::timeout;

const PRESENCE_INTERVAL: Duration = Duration::from_secs(60);
/// Overwriting a large hard disk takes more than a day.
const ERASE_PATIENCE: Duration = Duration::from_hours(96);
const SCRUB_PATIENCE: Duration = Duration::from_hours(4);
const PATIENCE: Duration = Duration::from_mins(15);

pub(super) async fn attend(
    callers: &mut Callers,
    mut orders: watch::Receiver<Wanted>,
    verifier: &Verifier,
    news: &News,
) -> Infallible {
    let examiner = Examiner::new(verifier, orders.clone(), news);
    let work = match &*orders.borrow() {
        Wanted::Served(berth) => berth.chores.clone().zip(Some(berth.macs.clone())),
        _ => None,
    };
    if let Some((chores, macs)) = work {
        let round = Round { chores, macs, examiner: &examiner, news };
        let called_off = async { drop(orders.wait_for(|wanted| chores_of(wanted).is_none()).await) };
        let outcome = tokio::select! {
            outcome = callers.see_through(&round) => Some(outcome),
            () = called_off => None,
        };
        match outcome {
            Some(Ok(done)) => news.tell(done),
            Some(Err(error)) => {
                news.tell(BerthNews::Failed { reason: error.to_string() });
                return callers.hold().await;
            }
            // The site has the result from an earlier run of the provisioner, and this connection may be mid-order.
            None => callers.dismiss(),
        }
    }
    let mut was_lost = false;
    loop {
        let is_connected = callers.present().is_some();
        let has_arrived = tokio::select! {
            agent = callers.next_unless_away() => Some(agent.is_some()),
            () = examiner.outdated(), if is_connected => None,
        };
        if has_arrived == Some(false) {
            news.tell(BerthNews::Gone);
            callers.next().await;
        }
        let Some(agent) = callers.present() else { continue };
        if has_arrived.is_some() {
            news.tell(present(agent));
        }
        match examiner.examine(agent).await {
            Ok(_) => was_lost = false,
            Err(AgentError::Lost) if !std::mem::replace(&mut was_lost, true) => callers.dismiss(),
            // Its last pass must not stand for whatever is there now.
            Err(_) => {
                news.tell(BerthNews::Gone);
                return callers.hold().await;
            }
        }
    }
}

fn chores_of(wanted: &Wanted) -> Option<&Chores> {
    if let Wanted::Served(berth) = wanted { berth.chores.as_ref() } else { None }
}

fn present(agent: &Agent) -> BerthNews {
    BerthNews::Present { boot_id: agent.hello.boot_id.clone() }
}

struct Round<'a> {
    chores: Chores,
    macs: Vec<String>,
    examiner: &'a Examiner<'a>,
    news: &'a News,
}

impl Job for Round<'_> {
    type Outcome = BerthNews;

    async fn run(&self, agent: &mut Agent) -> Result<BerthNews, AgentError> {
        let present = present(agent);
        let reassure = async {
            loop {
                self.news.tell(present.clone());
                tokio::time::sleep(PRESENCE_INTERVAL).await;
            }
        };
        let work = async {
            self.examiner.examine_until_believed(agent).await?;
            let done = carry_out(&self.chores, self.macs.clone(), agent).await?;
            // An erasure can take a day, and the site takes it only from a stage that passes by then.
            if timeout(Duration::ZERO, self.examiner.outdated()).await.is_ok() {
                self.examiner.examine_until_believed(agent).await?;
            }
            Ok(done)
        };
        tokio::select! {
            biased;
            never = reassure => never,
            outcome = work => outcome,
        }
    }
}

async fn carry_out(chores: &Chores, macs: Vec<String>, agent: &mut Agent) -> Result<BerthNews, AgentError> {
    let mut erased = Vec::new();
    if chores.erase && has_only(agent, chores.known_disks.as_deref()).await? {
        let answer = ask(agent, "erase the disks", Order::Erase, ERASE_PATIENCE).await?;
        let Answer::Erased { disks } = answer else { return Err(AgentError::UNASKED) };
        erased = disks;
    }
    let restore =
        chores.boot_menu.clone().map(|menu| ("restore the boot menu", Order::RestoreBootMenu(menu), PATIENCE));
    let scrub = chores.scrub.then_some(("scrub the memory", Order::Scrub, SCRUB_PATIENCE));
    for (chore, order, patience) in restore.into_iter().chain(scrub) {
        if ask(agent, chore, order, patience).await? != Answer::Done {
            return Err(AgentError::UNASKED);
        }
    }
    let hardware = discover(agent, chores.lldp_wait_s, macs).await?;
    Ok(BerthNews::Done { boot_id: agent.hello.boot_id.clone(), hardware, erased })
}

async fn has_only(agent: &mut Agent, known_disks: Option<&[String]>) -> Result<bool, AgentError> {
    let Some(known) = known_disks else { return Ok(true) };
    Ok(discover(agent, 0, Vec::new()).await?.disks.iter().all(|disk| known.contains(&disk.id)))
}

pub(super) async fn discover(
    agent: &mut Agent,
    lldp_wait_s: u32,
    macs: Vec<String>,
) -> Result<Box<rackshare_facts::Hardware>, AgentError> {
    let patience = PATIENCE + Duration::from_secs(lldp_wait_s.into());
    match ask(agent, "discover the hardware", Order::Discover { lldp_wait_s, macs }, patience).await? {
        Answer::Discovered(hardware) => Ok(hardware),
        _ => Err(AgentError::UNASKED),
    }
}

async fn ask(agent: &mut Agent, chore: &str, order: Order, patience: Duration) -> Result<Answer, AgentError> {
    agent.ask(&order, patience).await.map_err(|error| match error {
        AgentError::Lost => error,
        error => AgentError::Failed(format!("cannot {chore}: {error}")),
    })
}
