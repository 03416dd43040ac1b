//! `calendar` and `usage`.

use crate::output::{Output, note, print};
use crate::timeline::{self, Layout};
use crate::values::{When, own_zone};
use anyhow::Result;
use console::Term;
use jiff::{SignedDuration, Timestamp};
use rackshare_api::Client;

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);
/// For a pipe or a file.
const USUAL_COLUMNS: usize = 100;

#[derive(clap::Args, Debug)]
#[command(after_help = "\
Examples:
  rackshare calendar
  rackshare calendar --filter gpu --to +30d
  rackshare calendar --from '2027-03-01 08:00' --to '2027-03-01 18:00'")]
pub(crate) struct Calendar {
    /// Only the nodes that match, like 'cpus >= 32'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
    /// Where the timeline begins
    #[arg(long, value_name = "TIME", default_value = "now")]
    from: When,
    /// Where it ends [default: after the coming week's last change]
    #[arg(long, value_name = "TIME")]
    to: Option<When>,
    /// A row for every node, however many there are
    #[arg(long)]
    all: bool,
    /// Print your leases, and maintenance, as iCalendar
    #[arg(long, conflicts_with_all = ["filter", "from", "to", "all", "feed"])]
    ical: bool,
    /// Print a URL at which a calendar program can subscribe to the same
    #[arg(long, conflicts_with_all = ["filter", "from", "to", "all"])]
    feed: bool,
}

fn columns() -> usize {
    let of_terminal = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    of_terminal.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok()).unwrap_or(USUAL_COLUMNS)
}

impl Calendar {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        if self.ical {
            let text = client.icalendar().await?;
            let as_json = serde_json::json!({"ical": String::from_utf8_lossy(&text)});
            return if out.json { out.say(&as_json, "") } else { print(&text) };
        }
        if self.feed {
            let url =
                format!("{}{}", client.url().as_str().trim_end_matches('/'), client.calendar_feed().await?.path.0);
            note("Whoever has this URL can see your leases, until this token expires or is revoked.");
            return out.say(&serde_json::json!({"url": url}), &url);
        }
        let (now, zone) = (Timestamp::now(), own_zone()?);
        let from = self.from.resolve(now)?;
        let to = self.to.map_or(Ok(from.checked_add(WEEK).unwrap_or(Timestamp::MAX)), |to| to.resolve(now))?;
        let rows = client.calendar(self.filter.as_deref(), Some(from), Some(to)).await?;
        if rows.is_empty() {
            return out
                .either(&rows, || if self.filter.is_some() { "No node matches.\n" } else { "No nodes.\n" }.into());
        }
        let to = if self.to.is_some() { to } else { timeline::end_of_changes(&rows, from..to) };
        let layout = Layout { period: from..to, zone, columns: columns(), every_node: self.all };
        out.either(&rows, || timeline::draw(&rows, &layout))
    }
}

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:\n  rackshare usage --from -7d\n  rackshare usage --from 2027-01-01 --to 2027-04-01")]
pub(crate) struct Usage {
    /// The period's start; -7d is a week ago [default: 30 days before its end]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<When>,
    /// Its end [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<When>,
}

impl Usage {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let now = Timestamp::now();
        let [from, to] = [self.from, self.to].map(|when| when.map(|when| when.resolve(now)).transpose());
        out.show(&client.usage(from?, to?).await?)
    }
}
