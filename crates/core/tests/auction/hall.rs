//! A site with the auction `m`, in which the project `seller` owns every node. Times are in hours.

use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::{Bid, Defeat, Fate, Limit, MarketRule};
use rackshare_core::request::*;
use rackshare_core::{
    Actor, Cleared, Context, Credential, Credits, Digest, MarketId, Result, Sealed, Sealer, Secret, Settings, State,
    Txn, audit,
};
use std::sync::Arc;

struct NoSecrets;

impl Sealer for NoSecrets {
    fn seal(&self, _: uuid::Uuid, _: &Secret) -> Sealed {
        unreachable!("these tests have none")
    }
}

pub(crate) fn at(hour: i64) -> Timestamp {
    Timestamp::from_second(hour * 3600).unwrap()
}

/// From 10 to 20.
pub(crate) fn offer(node: &str, price: i64) -> NewOffer {
    NewOffer {
        name: node.into(),
        market: Some("m".into()),
        nodes: vec![node.into()],
        start: Some(at(10)),
        end: at(20),
        price: Credits::whole(price),
        ..NewOffer::default()
    }
}

/// From 10 to 11.
pub(crate) fn bid(name: &str, count: u32, price: i64) -> NewBid {
    let (start, end) = (Some(at(10)), Some(at(11)));
    NewBid {
        name: name.into(),
        market: "m".into(),
        count,
        start,
        end,
        price: Credits::whole(price),
        ..NewBid::default()
    }
}

#[derive(Default)]
pub(crate) struct Hall {
    pub state: State,
    pub now: i64,
    commands: u128,
}

impl Hall {
    /// With the nodes n1…, and the projects a, b and c with 100 credits each.
    pub(crate) fn new(nodes: usize) -> Self {
        let node = |n| NodeSpec {
            name: format!("n{n}"),
            owner: Some("seller".into()),
            bmc: Some("sim://".into()),
            nics: Some(vec![NicSpec { switch: Some("s".into()), port: Some(format!("p{n}")), ..NicSpec::default() }]),
            ..NodeSpec::default()
        };
        let mut hall = Self::default();
        let built = hall.run(None, |txn, actor| {
            for name in ["seller", "a", "b", "c"] {
                txn.create_project(actor, &NewProject { name: name.into(), description: None })?;
                txn.grant_credits(actor, name, &CreditGrant { amount: Credits::whole(100), note: None })?;
            }
            txn.add_switch(actor, &NewSwitch { name: "s".into(), url: "sim://".into(), ..Default::default() })?;
            txn.import_nodes(actor, &(1..=nodes).map(node).collect::<Vec<_>>())?;
            txn.create_market(
                actor,
                &NewMarket { name: "m".into(), rule: MarketRule::Auction, settings: Default::default() },
            )
        });
        built.unwrap();
        hall
    }

    pub(crate) fn run<T>(
        &mut self,
        project: Option<&str>,
        command: impl FnOnce(&mut Txn, &Actor) -> Result<T>,
    ) -> Result<T> {
        self.commands += 1;
        let settings = Settings { boot_stall: SignedDuration::from_mins(10), observe_only: false };
        let context = Context { now: at(self.now), entropy: self.commands << 40, sealer: &NoSecrets, settings };
        let (mut txn, token) = (Txn::new(&self.state, context), Digest("operator".into()));
        txn.open_site();
        txn.tick();
        txn.local_token(Credential::Operator, |_| token.clone());
        let actor = txn.sign_in(&token, project)?;
        let result = command(&mut txn, &actor)?;
        self.state = txn.finish().state;
        assert_eq!(audit(&self.state), [""; 0]);
        Ok(result)
    }

    pub(crate) fn wait_until(&mut self, hour: i64) {
        self.now = hour;
        self.run(None, |_, _| Ok(())).unwrap();
    }

    pub(crate) fn offer(&mut self, offer: &NewOffer) {
        self.run(Some("seller"), |txn, actor| txn.create_offer(actor, offer)).unwrap();
    }

    pub(crate) fn bid(&mut self, project: &str, bid: &NewBid) -> Result<Arc<Bid>> {
        self.run(Some(project), |txn, actor| txn.create_bid(actor, bid))
    }

    pub(crate) fn limit(&mut self, limit: Limit, value: u32) {
        let update = PolicyUpdate { set: [(limit, Some(value))].into(), unset: Vec::new() };
        self.run(None, |txn, actor| txn.update_policy(actor, None, &update)).unwrap();
    }

    pub(crate) fn market(&self) -> MarketId {
        self.state.markets.find("m").unwrap().id
    }

    pub(crate) fn begin(&mut self) {
        self.run(None, |txn, actor| txn.ask_for_round(actor, "m").map(|(market, _)| txn.begin_round(market))).unwrap();
    }

    pub(crate) fn work_out(&self) -> Cleared {
        self.state.clear_round(self.market(), at(self.now), 1).unwrap()
    }

    pub(crate) fn commit(&mut self, cleared: &Cleared, last_try: bool) -> Result<()> {
        self.run(None, |txn, _| txn.commit_round(cleared, last_try))
    }

    pub(crate) fn clear(&mut self) {
        self.begin();
        self.commit(&self.work_out(), false).unwrap();
    }

    pub(crate) fn held(&self, project: &str) -> Credits {
        self.state.held(self.state.projects.find(project).unwrap().id)
    }

    pub(crate) fn fate(&self, bid: &str) -> Option<Fate> {
        self.state.bids.find(bid).unwrap().closed.clone().map(|(_, fate)| fate)
    }

    #[track_caller]
    pub(crate) fn assert_won(&self, bid: &str, nodes: &[&str], credits: i64) {
        let Some(Fate::Won { lease, cost, .. }) = self.fate(bid) else { panic!("{bid}: {:?}", self.fate(bid)) };
        let lease = &self.state.leases[lease];
        assert_eq!(lease.nodes().map(|node| node.name.as_str()).collect::<Vec<_>>(), nodes);
        assert_eq!([cost, self.state.cost(lease)], [Credits::whole(credits); 2]);
    }

    #[track_caller]
    pub(crate) fn assert_lost(&self, bid: &str, defeat: Defeat) {
        assert_eq!(self.fate(bid), Some(Fate::Lost(defeat)));
    }
}

#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().message;
    assert!(message.contains(cause), "{message}");
}
