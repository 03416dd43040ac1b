//! `bid`, and the rounds that `market clear` shows.

use crate::output::{Fields, Output, View};
use crate::seed::SeedFiles;
use crate::values::{When, parse_seconds};
use crate::views::{duration, listed, time};
use anyhow::Result;
use clap::ArgGroup;
use jiff::Timestamp;
use rackshare_api::request::NewBid;
use rackshare_api::view::{Bid, BidState, Round};
use rackshare_api::{Client, Credits};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Bid what the nodes are worth to you: a winner pays only the least with which it would still have won.

Examples:
  rackshare bid create train --market gpus --nodes 4 --start '2027-03-01 09:00' --for 8h --price 6
  rackshare bid create anytime --market gpus --nodes 2 --end +7d --for 12h --price 2.5 --image debian
  rackshare bid show train")]
pub(crate) enum Command {
    /// Place a sealed bid, which the market's next round decides
    Create(Box<Create>),
    /// List open bids, and those that were closed in the last seven days
    List,
    /// Show what a bid won, or why it lost and the price that would have won
    Show {
        /// Its name or id
        name: String,
    },
    /// Take back an open bid, and release the credits that it holds
    Withdraw {
        /// Its name or id
        name: String,
    },
}

#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("until").required(true).multiple(true))]
#[command(group = ArgGroup::new("seed").args(["ssh_key", "user_data"]).multiple(true).requires("image"))]
pub(crate) struct Create {
    /// A name for the bid, and for the lease that it wins
    name: String,
    /// The auction to bid in
    #[arg(long)]
    market: String,
    /// This many nodes, or none
    #[arg(long, value_name = "N")]
    nodes: u32,
    /// Only nodes that match, like 'cpus >= 32 and gpu = "A100"'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// When it starts, at the earliest
    #[arg(long, value_name = "TIME", default_value = "now")]
    start: When,
    /// When it ends, at the latest
    #[arg(long, group = "until", value_name = "TIME")]
    end: Option<When>,
    /// How long it lasts; with --end, anywhere between the start and the end
    #[arg(long = "for", group = "until", value_name = "DURATION", value_parser = parse_seconds)]
    duration: Option<u32>,
    /// The most to pay for a node and an hour; the whole value is held until the round
    #[arg(long)]
    price: Credits,
    /// Accept nodes that their lender can take back, with notice
    #[arg(long)]
    recallable: bool,
    /// Only attestable nodes, in a lease as `lease create --attest` makes it
    #[arg(long)]
    attest: bool,
    /// Boot each node from a volume of its own, cloned from this image
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    seed: SeedFiles,
}

impl Create {
    fn request(self) -> Result<NewBid> {
        let now = Timestamp::now();
        Ok(NewBid {
            name: self.name,
            project: None,
            market: self.market,
            count: self.nodes,
            filter: self.filter,
            start: self.start.unless_now(now)?,
            end: self.end.map(|end| end.resolve(now)).transpose()?,
            duration_s: self.duration,
            price: self.price,
            recallable: self.recallable,
            attest: self.attest,
            ssh_keys: self.seed.ssh_keys(self.image.is_some())?,
            user_data: self.seed.user_data()?,
            image: self.image,
        })
    }
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Create(create) => out.show(&client.create_bid(&create.request()?).await?),
            Self::List => out.list(&client.bids().await?, "No bids. Place one with `rackshare bid create`."),
            Self::Show { name } => out.show(&client.bid(&name).await?),
            Self::Withdraw { name } => out.show(&client.withdraw_bid(&name).await?),
        }
    }
}

impl View for Bid {
    const COLUMNS: &[&str] = &["name", "project", "market", "state", "nodes", "start", "for", "price", "cost"];

    fn fields(&self) -> Fields {
        let is_open = self.state == BidState::Open;
        let decided = match self.next_round {
            _ if self.clearing => "now".into(),
            Some(round) => time(round),
            None => "when an operator runs `rackshare market clear`".into(),
        };
        vec![
            ("name", self.name.clone()),
            ("id", self.id.to_string()),
            ("project", self.project.clone()),
            ("market", listed(&self.market)),
            ("state", self.state.to_string()),
            ("nodes", self.count.to_string()),
            ("filter", listed(&self.filter)),
            ("start", time(self.start)),
            ("end", time(self.end)),
            ("for", duration(self.duration_s.into())),
            ("price", self.price.to_string()),
            ("recallable", listed(self.recallable.then_some("accepted"))),
            ("attestation", listed(self.attest.then_some("required"))),
            ("image", listed(&self.image)),
            ("held", listed(is_open.then_some(self.held))),
            ("round", listed(is_open.then_some(decided))),
            ("lease", listed(&self.lease)),
            ("cost", listed(self.cost)),
            ("reason", listed(&self.reason)),
        ]
    }
}

impl View for Round {
    const COLUMNS: &[&str] = &["market", "round", "at", "won", "lost", "paid"];

    fn fields(&self) -> Fields {
        vec![
            ("market", self.market.clone()),
            ("round", self.number.to_string()),
            ("at", time(self.at)),
            ("won", self.won.to_string()),
            ("lost", self.lost.to_string()),
            ("paid", self.paid.to_string()),
        ]
    }
}
