//! The HTML report. All text passes through `maud`, which escapes it.

use super::charts::Scale;
use super::heat;
use super::tables::{self, Table};
use super::words::{change, grouped, headline, percent, time, verdict};
use crate::{Results, Scenario};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rackshare_strategy::Kind;

fn table(table: &Table) -> Markup {
    let class = |column: usize| (column < table.labels).then_some("label");
    html! {
        .card.scroll { table.figures {
            thead { tr { @for (column, cell) in table.head.iter().enumerate() { th class=[class(column)] { (cell) } } } }
            tbody { @for row in &table.rows {
                tr.more[row[0].is_empty()] { @for (column, cell) in row.iter().enumerate() { td class=[class(column)] { (cell) } } }
            } }
        } }
    }
}

fn summary(scenario: &Scenario, results: &Results) -> Markup {
    let Some((alone, _, shared)) = headline(results) else { return html! {} };
    let tile =
        |label: &str, figure: String, note: String| html! { .card { span { (label) } b { (figure) } span { (note) } } };
    let in_silos = |figure: String| format!("{figure} in static silos");
    html! {
        p.verdict { (verdict(results).unwrap_or_default()) }
        .tiles {
            (tile("Mean batch wait", change(shared.mean_wait_s, alone.mean_wait_s),
                format!("{}, from {}", time(shared.mean_wait_s), time(alone.mean_wait_s))))
            (tile("Requests refused", percent(shared.refused_share), in_silos(percent(alone.refused_share))))
            (tile("Utilisation", percent(shared.utilisation), in_silos(percent(alone.utilisation))))
            @if let Some(servers) = shared.servers_for_equal_service {
                (tile("Servers that silos would need", grouped(servers), format!("to serve as {} do shared", grouped(scenario.nodes()))))
            }
        }
    }
}

fn timelines(scenario: &Scenario, results: &Results) -> Markup {
    html! {
        ul.legend {
            li { i.busy {} "busy" } li { i.held {} "idle in the cluster" } li { i.owned {} "owned" } li { i.waiting {} "wanted by the queue" }
        }
        @for (index, cluster) in scenario.clusters.iter().enumerate() {
            @let lines = Vec::from_iter(results.policies.values().map(|result| &result.clusters[index].timeline));
            @let scale = Scale::of(&lines, cluster.nodes);
            .card {
                h3 {
                    (cluster.name)
                    small { (if cluster.kind == Kind::Batch { "batch" } else { "on demand" }) ", " (grouped(cluster.nodes)) " nodes" }
                }
                .charts { @for (policy, line) in results.policies.keys().zip(lines) {
                    figure {
                        figcaption { (policy.name()) }
                        (scale.chart(line, &format!("The nodes of {} under the {} policy", cluster.name, policy.name())))
                    }
                } }
            }
        }
    }
}

pub(crate) fn page(scenario: &Scenario, results: &Results) -> String {
    let title = scenario.title.as_deref().unwrap_or("What sharing would gain");
    let duration = results.policies.values().map(|result| result.duration_s).max().unwrap_or(0);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { main {
                header {
                    p.brand { "Rackshare simulation" }
                    h1 { (title) }
                    p.note {
                        (grouped(scenario.nodes())) " nodes over " (time(duration as f64)) " · a move takes "
                        (scenario.move_time) " · " (scenario.market) " market · load ×" (scenario.load) " · "
                        (scenario.slowdown) "% slowdown on borrowed nodes · seed " (scenario.seed)
                    }
                }
                (summary(scenario, results))
                h2 { "Policies" }
                p.note {
                    "Under static, each cluster keeps its own nodes. Under watermark, one controller moves them for nothing. In "
                    "the market, each owner has a trader. Servers in silos are the fewest with which the clusters, each alone, "
                    "would serve as well."
                }
                (table(&tables::policies(results)))
                h2 { "Owners" }
                p.note {
                    "An owner is worse off if its jobs wait longer, 1% fewer of them finish, or a further 0.1% of its requests are "
                    "refused. Credits are what it earned, less what it paid."
                }
                (table(&tables::clusters(results)))
                h2 { "Nodes over time" }
                (timelines(scenario, results))
                @if !results.sweeps.is_empty() {
                    h2 { "What if" }
                    p.note { "Columns are the time of a move. Each cell is the change from static silos: blue is better, and orange worse." }
                    @for grid in &results.sweeps { (heat::maps(grid)) }
                }
                h2 { "Traces" }
                (table(&tables::traces(scenario, results)))
                p.note {
                    "The calendar, market, ledger and strategies are a real site's. The clusters are models: any node can serve "
                    "any of them, only cores are counted, a preempted job starts again from its beginning, virtual machines "
                    "migrate at once, and an on-demand trace that runs out repeats."
                }
            } }
        }
    };
    page.into_string()
}
