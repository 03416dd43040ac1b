//! Results for people: as text, and as one page that needs no other file.

mod charts;
mod heat;
mod page;
mod tables;
mod words;

pub(crate) use page::page;

use crate::{Results, Scenario};
use tables::Table;

impl Table {
    fn text(&self) -> String {
        let rows = || [&self.head].into_iter().chain(&self.rows);
        let width = |column: usize| rows().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let line = |row: &Vec<String>| {
            let cell = |(column, cell): (usize, &String)| match column < self.labels {
                true => format!("{cell:<0$}", width(column)),
                false => format!("{cell:>0$}", width(column)),
            };
            row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned()
        };
        rows().map(line).collect::<Vec<_>>().join("\n")
    }
}

pub(crate) fn text(scenario: &Scenario, results: &Results) -> String {
    let mut tables = vec![tables::traces(scenario, results)];
    tables.extend(results.sweeps.iter().map(tables::waits_of_sweep));
    tables.extend([tables::clusters(results), tables::policies(results)]);
    tables.iter().map(Table::text).chain(words::verdict(results)).collect::<Vec<_>>().join("\n\n")
}
