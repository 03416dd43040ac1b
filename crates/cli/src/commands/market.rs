//! `market` and `contract`.

use crate::output::Output;
use crate::values::{Period, one_of, parse_seconds};
use anyhow::Result;
use rackshare_api::request::{MarketUpdate, NewMarket};
use rackshare_api::{Client, Credits, MarketRule};

#[derive(clap::Args, Debug)]
pub(crate) struct Settings {
    /// Only these projects may sell and buy in it [default: all]
    #[arg(long, value_name = "PROJECT", num_args = 1.., value_delimiter = ',')]
    members: Option<Vec<String>>,
    /// The time between an auction's rounds [default: only on `market clear`]
    #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
    every: Option<u32>,
    /// A dynamic market's price for an empty hour [default: each offer's own]
    #[arg(long, value_name = "PRICE")]
    min_price: Option<Credits>,
    /// And for a full one [default: twice as much]
    #[arg(long, value_name = "PRICE")]
    max_price: Option<Credits>,
    /// The most of the offered nodes that one project may have at once
    #[arg(long, value_name = "PERCENT", value_parser = crate::values::parse_percent)]
    max_share: Option<u8>,
    /// Credits that each member gets once, those that it has now too
    #[arg(long, value_name = "AMOUNT")]
    starting_grant: Option<Credits>,
}

impl From<Settings> for MarketUpdate {
    fn from(Settings { members, every, min_price, max_price, max_share, starting_grant }: Settings) -> Self {
        Self { members, every_s: every, min_price, max_price, max_share, starting_grant }
    }
}

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare market create open --rule posted
  rackshare market create spot --rule dynamic --min-price 1 --max-price 8 --max-share 25 --starting-grant 500
  rackshare market depth spot --from '2027-03-01 09:00' --to '2027-03-01 17:00'
  rackshare market prices spot --from -30d
  rackshare market pool --price 0.5")]
pub(crate) enum Command {
    /// Open a market (operators)
    Create {
        /// A name for the market
        name: String,
        /// How it turns offers into leases
        #[arg(long, value_parser = one_of::<MarketRule>(MarketRule::WORDS))]
        rule: MarketRule,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the markets that you are a member of
    List,
    /// Show a market
    Show {
        /// Its name or id
        market: String,
    },
    /// Change a market's members or settings; a setting of 0 is taken away (operators)
    Update {
        /// Its name or id
        market: String,
        #[command(flatten)]
        settings: Settings,
        /// Open it to every project
        #[arg(long, conflicts_with = "members")]
        open: bool,
    },
    /// Delete a market that has no offers (operators)
    Delete {
        /// Its name or id
        market: String,
    },
    /// Run an auction's round now, and wait for its result (operators)
    Clear {
        /// Its name or id
        market: String,
    },
    /// Show how many nodes are free at each price, by default for the coming hour
    Depth {
        /// Its name or id
        market: String,
        #[command(flatten)]
        period: Period,
    },
    /// Show what time was sold for, by default from a week ago to a week ahead
    #[command(visible_alias = "history")]
    Prices {
        /// Its name or id
        market: String,
        #[command(flatten)]
        period: Period,
        /// The time that each line covers [default: 1d]
        #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
        step: Option<u32>,
    },
    /// Show the price of the site's pool, or set it (operators)
    Pool {
        /// For a node and an hour; 0 makes the pool free again
        #[arg(long)]
        price: Option<Credits>,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Create { name, rule, settings } => {
                out.show(&client.create_market(&NewMarket { name, rule, settings: settings.into() }).await?)
            }
            Self::List => {
                out.list(&client.markets().await?, "No markets. An operator opens one with `rackshare market create`.")
            }
            Self::Show { market } => out.show(&client.market(&market).await?),
            Self::Update { market, mut settings, open } => {
                settings.members = settings.members.or(open.then(Vec::new));
                out.show(&client.update_market(&market, &settings.into()).await?)
            }
            Self::Delete { market } => {
                client.delete_market(&market).await?;
                out.deleted("market", &market)
            }
            Self::Clear { market } => out.show(&client.clear_market(&market).await?),
            Self::Depth { market, period } => {
                let [from, to] = period.resolve()?;
                out.show(&client.depth(&market, from, to).await?)
            }
            Self::Prices { market, period, step } => {
                out.list(&client.prices(&market, period.resolve()?, step).await?, "Nothing was sold for that time.")
            }
            Self::Pool { price } => {
                let pool = match price {
                    Some(price) => client.set_pool_price(price).await?,
                    None => client.pool_price().await?,
                };
                match pool.price {
                    Credits::ZERO => out.say(&pool, "The site's pool has no price."),
                    price => out.say(&pool, format_args!("A node of the site's pool costs {price} credits an hour.")),
                }
            }
        }
    }
}

#[derive(clap::Subcommand, Debug)]
pub(crate) enum ContractCommand {
    /// List what your project has bought and sold
    List {
        /// Settled ones too
        #[arg(long)]
        all: bool,
    },
    /// Show a contract's terms, prices and payments
    Show {
        /// Its id
        contract: String,
    },
}

impl ContractCommand {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List { all } => {
                out.list(&client.contracts(all).await?, "No contracts. They come of leases of offered nodes.")
            }
            Self::Show { contract } => out.show(&client.contract(&contract).await?),
        }
    }
}
