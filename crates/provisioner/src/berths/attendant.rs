//! Has a berth's agent do its chores, and then watches it wait.

use super::Wanted;
use super::news::News;
use crate::agent::{Agent, AgentError, Callers, Job};
use rackshare_api::provisioning::{BerthNews, Chores};
use rackshare_stage::{Answer, Order};
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::watch;

const PRESENCE_INTERVAL: Duration = Duration::from_secs(60);
/// Overwriting a large hard disk takes more than a day.
const ERASE_PATIENCE: Duration = Duration::from_hours(96);
const SCRUB_PATIENCE: Duration = Duration::from_hours(4);
const PATIENCE: Duration = Duration::from_mins(15);

pub(super) async fn attend(callers: &mut Callers, mut orders: watch::Receiver<Wanted>, news: &News) -> Infallible {
    let chores = chores_of(&orders.borrow()).cloned();
    if let Some(chores) = chores {
        let round = Round { chores, news };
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
    loop {
        let present = match callers.next_unless_away().await {
            Some(agent) => present(agent),
            None => {
                news.tell(BerthNews::Gone);
                present(callers.next().await)
            }
        };
        news.tell(present);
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
        tokio::select! {
            biased;
            never = reassure => never,
            outcome = carry_out(&self.chores, agent) => outcome,
        }
    }
}

async fn carry_out(chores: &Chores, agent: &mut Agent) -> Result<BerthNews, AgentError> {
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
    let hardware = discover(agent, chores.lldp_wait_s).await?;
    Ok(BerthNews::Done { boot_id: agent.hello.boot_id.clone(), hardware, erased })
}

async fn has_only(agent: &mut Agent, known_disks: Option<&[String]>) -> Result<bool, AgentError> {
    let Some(known) = known_disks else { return Ok(true) };
    Ok(discover(agent, 0).await?.disks.iter().all(|disk| known.contains(&disk.id)))
}

async fn discover(agent: &mut Agent, lldp_wait_s: u32) -> Result<Box<rackshare_facts::Hardware>, AgentError> {
    let patience = PATIENCE + Duration::from_secs(lldp_wait_s.into());
    match ask(agent, "discover the hardware", Order::Discover { lldp_wait_s }, patience).await? {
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
