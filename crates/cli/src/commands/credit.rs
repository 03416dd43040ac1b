//! `credit`.

use crate::output::{Output, View, print};
use crate::values::{Period, When, one_of};
use anyhow::Result;
use jiff::Timestamp;
use rackshare_api::request::{CreditGrant, NewAllowance, Transfer};
use rackshare_api::{Client, Credits, Interval};

#[derive(clap::Args, Debug)]
pub(crate) struct Report {
    #[command(flatten)]
    period: Period,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(clap::Args, Debug)]
pub(crate) struct Movement {
    /// The project's name
    project: String,
    /// Credits, like 100 or 12.5
    amount: Credits,
    /// A remark for the statement
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
}

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare credit grant physics 1000 --note 'first quarter'
  rackshare credit allowance physics 500 --every month --up-to 1500
  rackshare credit statement --from 2027-03-01 --to 2027-04-01 --csv > march.csv")]
pub(crate) enum Command {
    /// Show your project's credits, and how many of them are held for bookings and bids
    Balance,
    /// List your projects' balances; an operator sees every project's
    List,
    /// Give a project credits (operators)
    Grant(Movement),
    /// Take back credits that are not held (operators)
    Revoke(Movement),
    /// Give another project some of yours
    Transfer(Movement),
    /// Give a project credits at intervals (operators)
    Allowance {
        /// The project's name
        project: String,
        /// Credits each time; 0 ends the allowance
        amount: Credits,
        /// How often
        #[arg(long, default_value = "month", value_parser = one_of::<Interval>(Interval::WORDS))]
        every: Interval,
        /// Raise its balance no higher than this
        #[arg(long, value_name = "AMOUNT")]
        up_to: Option<Credits>,
        /// When the first is given
        #[arg(long, value_name = "TIME", default_value = "now")]
        start: When,
    },
    /// List every movement of your projects' credits, oldest first
    Statement(Report),
    /// Add those up for each project
    Chargeback(Report),
}

/// A spreadsheet would run text that begins like a formula, so that gets an apostrophe. Amounts stay numbers.
fn cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<Credits>().is_err();
    let text = if is_formula { format!("'{text}") } else { text.into() };
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

impl Report {
    fn print<V: View>(&self, out: Output, rows: &[V]) -> Result<()> {
        if !self.csv {
            return out.list(rows, "No credits moved in that time.");
        }
        let line = |row: &V| row.fields().iter().map(|(_, value)| cell(value)).collect::<Vec<_>>().join(",");
        let lines = std::iter::once(V::COLUMNS.join(",")).chain(rows.iter().map(line));
        print(lines.map(|line| line + "\r\n").collect::<String>().as_bytes())
    }
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let sign = if matches!(self, Self::Revoke(_)) { -1 } else { 1 };
        match self {
            Self::Balance => out.show(&client.account().await?),
            Self::List => out.list(&client.accounts().await?, "You are in no project."),
            Self::Grant(Movement { project, amount, note }) | Self::Revoke(Movement { project, amount, note }) => {
                anyhow::ensure!(amount > Credits::ZERO, "an amount is more than 0");
                out.show(
                    &client.grant_credits(&project, &CreditGrant { amount: Credits(sign * amount.0), note }).await?,
                )
            }
            Self::Transfer(Movement { project, amount, note }) => {
                out.show(&client.transfer_credits(&Transfer { to: project, amount, note }).await?)
            }
            Self::Allowance { project, amount, every, up_to, start } => {
                let allowance = NewAllowance { amount, every, up_to, start: start.unless_now(Timestamp::now())? };
                out.show(&client.set_allowance(&project, (amount != Credits::ZERO).then_some(&allowance)).await?)
            }
            Self::Statement(report) => report.print(out, &client.statement(report.period.resolve()?).await?),
            Self::Chargeback(report) => report.print(out, &client.chargeback(report.period.resolve()?).await?),
        }
    }
}
