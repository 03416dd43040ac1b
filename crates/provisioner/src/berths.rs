//! The berths that the site wants. Each has a task that keeps its leg as last ordered.

mod attendant;
mod examiner;
mod news;

use crate::legs::{Legs, Services};
use crate::outbox::Outbox;
use crate::retry::{LOCAL_DELAY, Retry};
use crate::stages::Stages;
use crate::verifier::Verifier;
use crate::wanted::WantedTable;
use news::News;
use rackshare_api::provisioning::{BERTH_ADDRESS, Berth, BerthNews, BerthOrder, Report};
use rackshare_netboot::Host;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

#[derive(Clone, PartialEq)]
enum Wanted {
    Served(Box<Berth>),
    Closed,
    /// It is not this provisioner's to serve, nor to report on.
    Elsewhere,
}

pub(crate) struct Berths {
    legs: Option<Arc<Legs>>,
    stages: Stages,
    verifier: Verifier,
    outbox: Outbox,
    stop: CancellationToken,
    wanted: WantedTable<Wanted>,
}

impl Berths {
    pub(crate) fn new(
        legs: Option<Arc<Legs>>,
        stages: Stages,
        verifier: Verifier,
        outbox: Outbox,
        stop: CancellationToken,
    ) -> Self {
        Self { legs, stages, verifier, outbox, stop, wanted: WantedTable::default() }
    }

    pub(crate) fn take(self: &Arc<Self>, orders: Vec<BerthOrder>, complete: bool, tasks: &TaskTracker) {
        let orders = orders.into_iter().map(|order| match order {
            BerthOrder::Serve(berth) => (berth.id, Wanted::Served(berth)),
            BerthOrder::Close { berth } => (berth, Wanted::Closed),
        });
        for (id, orders) in self.wanted.take(orders.collect(), complete.then_some(Wanted::Elsewhere)) {
            tasks.spawn(self.clone().keep(id, orders));
        }
    }

    async fn keep(self: Arc<Self>, id: Uuid, mut orders: watch::Receiver<Wanted>) {
        while !self.stop.is_cancelled() {
            let wanted = orders.borrow_and_update().clone();
            if let Wanted::Served(berth) = &wanted {
                self.serve(berth, &mut orders).await;
                self.clear(id, Some(berth.vlan)).await;
            } else if self.clear(id, None).await && self.retire(id, &wanted) {
                return;
            }
        }
    }

    /// Returns, with the agent hung up on, when the berth is no longer wanted on this VLAN.
    async fn serve(&self, berth: &Berth, orders: &mut watch::Receiver<Wanted>) {
        let (news, attendants_orders) = (News::new(berth.id, self.outbox.clone()), orders.clone());
        let mut ended = std::pin::pin!(self.stop.run_until_cancelled(follow(berth.vlan, orders, &news)));
        let mut retry = Retry::new(format!("open the berth of {}", berth.name), LOCAL_DELAY);
        let services = loop {
            let Some(legs) = self.legs.as_ref().filter(|_| !self.stages.builds().is_empty()) else {
                let reason = "this provisioner has no `leg` or no `stage` in its [provisioner] table".into();
                news.tell(BerthNews::Unserved { reason });
                ended.await;
                return;
            };
            match legs.open_berth(berth.vlan, berth.id).await {
                Ok(services) => break services,
                Err(error) if retry.failed(&error) => news.tell(BerthNews::Unserved { reason: error.for_tenants() }),
                Err(_) => {}
            }
            tokio::select! {
                () = retry.pause() => {}
                _ = &mut ended => return,
            }
        };
        retry.succeeded();
        let mut callers = services.agents.expect(BERTH_ADDRESS);
        self.admit(berth, &services);
        news.tell(BerthNews::Open);
        tokio::select! {
            biased;
            _ = ended => {}
            never = attendant::attend(&mut callers, attendants_orders, &self.verifier, &news) => match never {},
        }
        // First, or the agent would get this address again.
        services.hosts.remove(BERTH_ADDRESS);
        drop(services);
        callers.hang_up().await;
    }

    fn admit(&self, berth: &Berth, services: &Services) {
        let (name, boot) = (berth.name.clone(), self.stages.boot(|| true));
        // The table is new, so the address is free.
        _ = services.hosts.add(Host { mac: None, address: BERTH_ADDRESS, name, boot, on_milestone: Box::new(drop) });
    }

    /// Removes the berth's leg, and any that an earlier run left. False if the stop came before it succeeded.
    async fn clear(&self, id: Uuid, vlan: Option<u16>) -> bool {
        let Some(legs) = &self.legs else { return true };
        let mut retry = Retry::new(format!("close berth {id}"), LOCAL_DELAY);
        loop {
            let result = match vlan {
                Some(vlan) => legs.leave(vlan, id).await,
                None => legs.sweep().await,
            };
            let Err(error) = result else {
                retry.succeeded();
                return true;
            };
            retry.failed(&error);
            if self.stop.run_until_cancelled(retry.pause()).await.is_none() {
                return false;
            }
        }
    }

    fn retire(&self, berth: Uuid, done: &Wanted) -> bool {
        self.wanted.retire(berth, done, || {
            if *done == Wanted::Closed {
                self.outbox.push(Report::Berth { berth, news: BerthNews::Closed });
            }
        })
    }
}

/// Answers each repeated order with the news so far, until one comes that ends the berth on this VLAN.
async fn follow(vlan: u16, orders: &mut watch::Receiver<Wanted>, news: &News) {
    while orders.changed().await.is_ok() {
        match &*orders.borrow_and_update() {
            Wanted::Served(berth) if berth.vlan == vlan => news.repeat(berth.chores.is_some()),
            _ => return,
        }
    }
}
