//! `offer` and `emergency`.

use crate::output::Output;
use crate::values::{When, own_zone, parse_percent, parse_seconds};
use anyhow::{Context, Result};
use clap::ArgGroup;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rackshare_api::request::{EmergencyTerms, NewOffer, OfferUpdate, Recall, Window, Withdrawal};
use rackshare_api::view::Offer;
use rackshare_api::{Client, Credits, DiskConsent};

/// What an offer and an emergency right have in common.
#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("which").required(true))]
pub(crate) struct Lending {
    /// A name for it
    name: String,
    /// These nodes
    #[arg(long, group = "which", num_args = 1.., value_delimiter = ',')]
    node: Vec<String>,
    /// Those of your nodes that match, now or later
    #[arg(long, group = "which", value_name = "EXPR")]
    filter: Option<String>,
    /// All your nodes, now and later
    #[arg(long, group = "which")]
    all: bool,
    /// When it starts
    #[arg(long, value_name = "TIME", default_value = "now")]
    start: When,
    /// When it ends
    #[arg(long, value_name = "TIME")]
    end: When,
    /// The least that you take, in credits for a node and an hour
    #[arg(long)]
    price: Credits,
    /// The longest lease
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    longest: Option<u32>,
    /// Erase the nodes' local disks before and after each borrower; what is on them is lost
    #[arg(long)]
    erase_disks: bool,
    /// Leave the local disks as they are, for borrowers to read and change
    #[arg(long, conflicts_with = "erase_disks")]
    expose_disks: bool,
    /// Lend only attestable nodes, each of which must prove its boot before and after every borrower
    #[arg(long)]
    attest: bool,
}

impl Lending {
    fn request(self) -> Result<NewOffer> {
        let now = Timestamp::now();
        Ok(NewOffer {
            name: self.name,
            nodes: self.node,
            filter: self.filter,
            start: self.start.unless_now(now)?,
            end: self.end.resolve(now)?,
            price: self.price,
            longest_s: self.longest,
            attest: self.attest,
            disks: self.erase_disks.then_some(DiskConsent::Erase).or(self.expose_disks.then_some(DiskConsent::Expose)),
            ..NewOffer::default()
        })
    }
}

#[derive(clap::Args, Debug)]
#[command(after_help = "\
Examples:
  rackshare offer create spare --market open --node n1 n2 --end +7d --price 2 --erase-disks
  rackshare offer create nights --market open --filter gpu --end 2027-07-01 --price 4 --recall-notice 30m \\
      --every 'mon-fri 19:00-07:00' --every 'sat,sun' --zone Europe/Paris --except 2027-05-01 --erase-disks

Naming nodes that you have borrowed sublets the rest of your lease: you give them up at the offer's start.")]
pub(crate) struct Create {
    #[command(flatten)]
    lending: Lending,
    /// The market to sell in
    #[arg(long)]
    market: String,
    /// Only to these projects [default: all of the market's members]
    #[arg(long, value_name = "PROJECT", num_args = 1.., value_delimiter = ',')]
    to: Vec<String>,
    /// Only at these hours of each week, like 'mon-fri 19:00-07:00' or 'sat,sun'; may be repeated
    #[arg(long, value_name = "HOURS")]
    every: Vec<String>,
    /// The time zone of those hours and of exceptions, like Europe/Paris [default: yours]
    #[arg(long, requires = "every")]
    zone: Option<String>,
    /// Not on this date, or in this time; may be repeated
    #[arg(long, value_name = "DATE|FROM..TO")]
    except: Vec<String>,
    /// You can take nodes back with this notice [default: the offer is firm]
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    recall_notice: Option<u32>,
    /// Giving up booked time costs this share of its price [default: nothing]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    cancel_fee: Option<u8>,
    /// But only time that is given up less than this far ahead
    #[arg(long, requires = "cancel_fee", value_name = "DURATION", value_parser = parse_seconds)]
    cancel_notice: Option<u32>,
    /// A borrower may offer the rest of its lease again
    #[arg(long)]
    allow_sublet: bool,
}

/// Dates and local times are in the offer's zone. A date that ends a time is part of it.
fn exceptions(texts: &[String], zone: Option<&str>) -> Result<Vec<Window>> {
    let named = |name| {
        TimeZone::get(name)
            .with_context(|| format!("the time zone {name} is not known here; write it like Europe/Paris"))
    };
    let (zone, now) = (zone.filter(|_| !texts.is_empty()).map_or_else(own_zone, named)?, Timestamp::now());
    let edge = |text: &str, is_end: bool| match text.parse::<Date>().ok().filter(|_| text.len() == "2027-03-01".len()) {
        Some(date) => Ok(if is_end { date.tomorrow()? } else { date }.to_zoned_datetime(zone.clone())?.timestamp()),
        None => text.parse::<When>()?.resolve_in(now, &zone),
    };
    let window = |text: &String| {
        let (start, end) = text.split_once("..").unwrap_or((text, text));
        let window = edge(start.trim(), false).and_then(|start| Ok(Window { start, end: edge(end.trim(), true)? }));
        window.with_context(|| format!("cannot read the exception {text:?}"))
    };
    texts.iter().map(window).collect()
}

impl Create {
    fn request(self) -> Result<NewOffer> {
        let zone = match self.zone {
            None if !self.every.is_empty() => Some(
                own_zone()?.iana_name().context("your time zone has no name here; give one with --zone")?.to_owned(),
            ),
            zone => zone,
        };
        Ok(NewOffer {
            market: Some(self.market),
            to: self.to,
            except: exceptions(&self.except, zone.as_deref())?,
            every: self.every,
            zone,
            recall_notice_s: self.recall_notice,
            cancel_fee: self.cancel_fee,
            cancel_notice_s: self.cancel_notice,
            allow_sublet: self.allow_sublet,
            ..self.lending.request()?
        })
    }
}

#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Update {
    /// Its name or id
    offer: String,
    /// The new least price
    #[arg(long, group = "change")]
    price: Option<Credits>,
    /// The new end
    #[arg(long, group = "change", value_name = "TIME")]
    end: Option<When>,
    /// A further date or time at which it does not hold; may be repeated
    #[arg(long, group = "change", value_name = "DATE|FROM..TO")]
    except: Vec<String>,
    /// Only to these projects
    #[arg(long, group = "change", value_name = "PROJECT", num_args = 1.., value_delimiter = ',')]
    to: Option<Vec<String>>,
    /// To all of the market's members
    #[arg(long, group = "change", conflicts_with = "to")]
    to_all: bool,
    /// The longest lease; 0s is no limit
    #[arg(long, group = "change", value_name = "DURATION", value_parser = parse_seconds)]
    longest: Option<u32>,
    /// Offer these nodes again, which were recalled or withdrawn
    #[arg(long, group = "change", value_name = "NODE", num_args = 1.., value_delimiter = ',')]
    restore: Vec<String>,
}

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// Offer your project's nodes in a market
    Create(Box<Create>),
    /// List your offers, and those that are open to you
    List,
    /// Show an offer
    Show {
        /// Its name or id
        offer: String,
    },
    /// Change an offer, for what is sold from now on
    Update(Update),
    /// Take nodes back, with the offer's notice; by default all of them
    Recall {
        /// Its name or id
        offer: String,
        /// Only this many, idle ones first
        #[arg(long, value_name = "N")]
        nodes: Option<u32>,
        /// Only these
        #[arg(long, conflicts_with = "nodes", num_args = 1.., value_delimiter = ',')]
        node: Vec<String>,
        /// Offer them again from then on [default: not under this offer]
        #[arg(long, value_name = "TIME")]
        until: Option<When>,
    },
    /// Take nodes out of all your offers; what is sold stands
    Withdraw {
        /// The nodes
        #[arg(required = true, value_name = "NODE", value_delimiter = ',')]
        nodes: Vec<String>,
        /// Offer them again from then on [default: only under a new offer]
        #[arg(long, value_name = "TIME")]
        until: Option<When>,
    },
    /// Close an offer; what is sold stands, and can still be recalled
    Delete {
        /// Its name or id
        offer: String,
    },
}

async fn list(client: &Client, out: Output, emergency: bool, if_none: &str) -> Result<()> {
    let mut offers = client.offers().await?;
    offers.retain(|offer| offer.emergency.is_some() == emergency);
    out.list(&offers, if_none)
}

fn closed(out: Output, noun: &str, offer: &Offer) -> Result<()> {
    let rest = if offer.contracts > Some(0) { " What was booked under it stands." } else { "" };
    out.say(offer, format_args!("Closed the {noun} {}.{rest}", offer.name))
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let resolve = |when: Option<When>| when.map(|when| when.resolve(Timestamp::now())).transpose();
        match self {
            Self::Create(create) => out.show(&client.create_offer(&create.request()?).await?),
            Self::List => {
                list(client, out, false, "No offers. An owner makes one with `rackshare offer create`.").await
            }
            Self::Show { offer } => out.show(&client.offer(&offer).await?),
            Self::Update(Update { offer, price, end, except, to, to_all, longest, restore }) => {
                let zone = if except.is_empty() { None } else { client.offer(&offer).await?.zone };
                let (except, to) = (exceptions(&except, zone.as_deref())?, to.or(to_all.then(Vec::new)));
                let update = OfferUpdate { price, end: resolve(end)?, except, to, longest_s: longest, restore };
                out.show(&client.update_offer(&offer, &update).await?)
            }
            Self::Recall { offer, nodes, node, until } => {
                out.show(&client.recall(&offer, &Recall { count: nodes, nodes: node, until: resolve(until)? }).await?)
            }
            Self::Withdraw { nodes, until } => out
                .list(&client.withdraw_nodes(&Withdrawal { project: None, nodes, until: resolve(until)? }).await?, ""),
            Self::Delete { offer } => closed(out, "offer", &client.delete_offer(&offer).await?),
        }
    }
}

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare emergency grant storms --to weather --all --share 50 --notice 15m --price 10 --end +365d --erase-disks
  rackshare lease create landfall --emergency storms --nodes 8 --for 12h    # as weather")]
pub(crate) enum EmergencyCommand {
    /// Let another project take a share of your nodes at short notice, even from your own leases
    Grant {
        #[command(flatten)]
        lending: Box<Lending>,
        /// The project that gets the right
        #[arg(long, value_name = "PROJECT")]
        to: String,
        /// How many of those nodes it may have at once
        #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
        share: u8,
        /// The time from its taking them to your losing them
        #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
        notice: u32,
    },
    /// List the rights that your project has granted or holds
    List,
    /// Show a right
    Show {
        /// Its name or id
        right: String,
    },
    /// End a right that you granted; leases under it stand
    #[command(visible_alias = "delete")]
    Revoke {
        /// Its name or id
        right: String,
    },
}

impl EmergencyCommand {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Grant { lending, to, share, notice } => {
                let emergency = Some(EmergencyTerms { share, notice_s: notice });
                out.show(&client.create_offer(&NewOffer { emergency, to: vec![to], ..lending.request()? }).await?)
            }
            Self::List => {
                list(client, out, true, "No emergency rights. An owner grants one with `rackshare emergency grant`.")
                    .await
            }
            Self::Show { right } => out.show(&client.offer(&right).await?),
            Self::Revoke { right } => closed(out, "right", &client.delete_offer(&right).await?),
        }
    }
}
