//! A sweep as heat maps. Each cell has its figure, so that colour is never the only sign.

use super::tables::move_time;
use super::words::{change, grouped, percent, time};
use crate::results::TOLERATED_REFUSALS;
use crate::sweep::{Cell, Grid};
use crate::{ratio, rounded};
use maud::{Markup, html};

/// From a cell and its silos: the figure, and how much better that is, from -1 to 1.
type Measure = fn(&Cell, &Cell) -> (String, f64);

fn points(difference: f64, places: usize) -> String {
    let text = format!("{:+.places$}", 100.0 * difference);
    if text.contains(|digit| ('1'..='9').contains(&digit)) { text.replace('-', "−") } else { "0".into() }
}

const MEASURES: [(&str, Measure); 3] = [
    ("Mean wait", |it, alone| {
        let gain = ratio(alone.mean_wait_s - it.mean_wait_s, alone.mean_wait_s.max(it.mean_wait_s));
        (change(it.mean_wait_s, alone.mean_wait_s), gain)
    }),
    ("Requests refused, in points", |it, alone| {
        let more = it.refused_share - alone.refused_share;
        (points(more, 2), -more.signum() * (more.abs() / TOLERATED_REFUSALS).ln_1p() / 6.0)
    }),
    ("Utilisation, in points", |it, alone| {
        let more = it.utilisation - alone.utilisation;
        (points(more, 1), more / 0.25)
    }),
];

fn map(grid: &Grid, (title, measure): (&str, Measure)) -> Markup {
    let cells = grid.rows.iter().flat_map(|line| line.cells.iter().map(|cell| measure(cell, &line.alone)));
    if cells.into_iter().all(|(text, _)| text == "0") {
        return html! { p.note { (title) ": as in static silos throughout." } };
    }
    html! {
        .scroll { table.heat {
            thead { tr { th.label { (title) } @for seconds in &grid.move_time_s { th { (move_time(*seconds)) } } } }
            tbody { @for line in &grid.rows { tr {
                th.label scope="row" { (line.value) }
                @for cell in &line.cells {
                    @let (text, gain) = measure(cell, &line.alone);
                    td class=(if gain < 0.0 { "worse" } else { "better" })
                        style=(format!("--heat:{}%", rounded(62.0 * gain.abs().min(1.0))))
                        title=(format!(
                            "A mean wait of {}, {} refused, {} utilisation, {} moves",
                            time(cell.mean_wait_s), percent(cell.refused_share), percent(cell.utilisation), grouped(cell.moves)
                        )) { (text) }
                }
            } } }
        } }
    }
}

pub(super) fn maps(grid: &Grid) -> Markup {
    let what = match grid.setting {
        "reserve" => "What on-demand clusters keep in reserve",
        "priority" => "Which batch cluster is served first",
        "slowdown" => "How much longer a job takes on borrowed nodes",
        "load" => "How many batch jobs there are",
        _ => "The time of a move",
    };
    html! {
        .card {
            h3 { (what) small { (grid.policy.name()) " policy" } }
            @for measure in MEASURES { (map(grid, measure)) }
        }
    }
}
