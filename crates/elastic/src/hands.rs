//! Carrying out a step, at the site or in the cluster. Each is safe to repeat, and to cut off half done.

use crate::config::{Settings, read};
use crate::connector::{Connector, Survey};
use crate::holdings::JOINED;
use crate::step::{Deed, Purchase, Step};
use crate::{instant, names};
use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use rackshare_api::request::{
    Attach, BootRequest, LeaseUpdate, NewBid, NewLease, NewOffer, NewVolume, NodeGroup, OfferUpdate, Recall,
};
use rackshare_api::{Client, ClientError, Credits, DiskKind, DiskState, Secret};
use std::time::Duration;
use tokio::time::timeout;

/// An offer is closed when its node is wanted, so it needs no end that matters.
const OFFERED_FOR: SignedDuration = SignedDuration::from_hours(5 * 365 * 24);
/// A clone takes milliseconds. A round does not wait for a provisioner that is away.
const CLONING: Duration = Duration::from_secs(5);

pub(crate) struct Hands {
    pub settings: Settings,
    pub client: Client,
    pub connector: Box<dyn Connector>,
    /// For `on_boot`.
    pub token: Option<Secret>,
}

impl Hands {
    /// It is read each time, so that a join secret in it can be changed.
    pub(crate) fn user_data(&self) -> Result<Option<Secret>> {
        self.settings.user_data_file.as_deref().map(|file| read(file).map(Secret)).transpose()
    }

    /// The one that the node had here before, or else a new one.
    async fn volume(&self, node: &str) -> Result<String> {
        let name = names::of_node(&self.settings.name, node);
        let request = NewVolume { name: name.clone(), image: self.settings.image.clone(), ..NewVolume::default() };
        let mut volume = match self.client.disk(DiskKind::Volume, &name).await {
            Err(ClientError::Refused(problem)) if problem.status == 404 => self.client.create_volume(&request).await?,
            found => found?,
        };
        let mut changes = self.client.follow_disk(DiskKind::Volume, volume.id);
        while volume.state == DiskState::Creating {
            volume = timeout(CLONING, changes.next()).await.context("its volume is still being made")??;
        }
        Ok(name)
    }

    async fn buy(&self, node: &str, purchase: &Purchase) -> Result<()> {
        let Purchase { name, start, end, max_price, recallable, auction } = purchase.clone();
        let (settings, start, end) = (&self.settings, start.map(instant), Some(instant(end)));
        if let Some(market) = auction {
            let (filter, price) = (settings.filter.clone(), max_price.unwrap_or_default());
            let bid = NewBid { name, market, count: 1, filter, start, end, price, recallable, ..NewBid::default() };
            return Ok(self.client.create_bid(&bid).await.map(drop)?);
        }
        // By name, so that the site never moves one node's volume to another.
        let nodes = vec![NodeGroup { names: vec![node.into()], ..NodeGroup::default() }];
        let (networks, ssh_keys, user_data) = (settings.networks.clone(), settings.ssh_keys.clone(), self.user_data()?);
        let lease = NewLease {
            name,
            start,
            end,
            nodes,
            max_price,
            recallable,
            networks,
            ssh_keys,
            user_data,
            ..NewLease::default()
        };
        // No volume is made for a node that cannot be had.
        self.client.create_lease(&NewLease { image: settings.image.clone(), dry_run: true, ..lease.clone() }).await?;
        self.client.create_lease(&NewLease { volumes: vec![self.volume(node).await?], ..lease }).await?;
        Ok(())
    }

    async fn boot(&self, node: &str) -> Result<()> {
        let (volume, ssh_keys) = (Some(self.volume(node).await?), self.settings.ssh_keys.clone());
        for link in &self.settings.networks {
            self.client.attach(&link.network, node, &Attach { tagged: link.tagged, nic: None }).await?;
        }
        let request = BootRequest { volume, ssh_keys, user_data: self.user_data()?, image: None, install: None };
        Ok(self.client.boot_node(node, &request).await.map(drop)?)
    }

    async fn offer(&self, node: &str, price: Credits) -> Result<()> {
        let settings = &self.settings;
        let offer = NewOffer {
            name: names::of_node(&settings.name, node),
            market: settings.market.clone(),
            nodes: vec![node.into()],
            end: Timestamp::now() + OFFERED_FOR,
            price,
            to: settings.to.clone(),
            recall_notice_s: Some(settings.strategy.notice.0),
            disks: settings.disks,
            ..NewOffer::default()
        };
        Ok(self.client.create_offer(&offer).await.map(drop)?)
    }

    async fn enlist(&self, node: &str) -> Result<()> {
        let program = self.settings.on_boot.as_ref().context("there is no on_boot")?;
        program.run_with(&[node], "", self.token.as_ref()).await.map(drop)
    }

    pub(crate) async fn carry_out(&self, Step { node, deed, .. }: &Step, survey: &Survey) -> Result<()> {
        let (client, connector, offer) = (&self.client, &self.connector, names::of_node(&self.settings.name, node));
        let found = survey.find(node);
        let (member, has_work) = found.map_or((node, false), |(name, member)| (name, member.work > 0));
        let update = async |lease: &str, update| client.update_lease(lease, &update).await.map(drop);
        match deed {
            Deed::Buy(purchase) => self.buy(node, purchase).await?,
            Deed::Withdraw { bid } => drop(client.withdraw_bid(bid).await?),
            Deed::Boot => self.boot(node).await?,
            Deed::Enlist => self.enlist(node).await?,
            Deed::Admit => connector.admit(member).await?,
            Deed::NoteJoined { lease } => {
                let labels = Some([(JOINED.into(), "yes".into())].into());
                update(lease, LeaseUpdate { labels, ..LeaseUpdate::default() }).await?;
            }
            Deed::SetEnd { lease, end } => {
                update(lease, LeaseUpdate { end: Some(instant(*end)), ..LeaseUpdate::default() }).await?;
            }
            Deed::Drain => connector.drain(member).await?,
            Deed::Preempt => connector.preempt(member).await?,
            Deed::Release { lease, offer_at: Some(price) } => {
                // If it cannot be offered it is still released, and the strategy can then take it back.
                let offered = self.offer(node, *price).await;
                client.end_lease(lease).await?;
                offered?;
            }
            Deed::Release { lease, .. } | Deed::GiveUp { lease } => drop(client.end_lease(lease).await?),
            Deed::Park => connector.park(member).await?,
            Deed::Remove => {
                if has_work {
                    connector.drain(member).await?;
                    connector.preempt(member).await?;
                }
                connector.remove(member).await?;
            }
            Deed::Offer { price } => self.offer(node, *price).await?,
            Deed::Reprice { price } => {
                client.update_offer(&offer, &OfferUpdate { price: Some(*price), ..OfferUpdate::default() }).await?;
            }
            Deed::CloseOffer => drop(client.delete_offer(&offer).await?),
            Deed::Recall { until } => {
                client.recall(&offer, &Recall { until: Some(instant(*until)), ..Recall::default() }).await?;
            }
        }
        Ok(())
    }
}
