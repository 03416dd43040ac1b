//! The project's own chores, run as `cargo xtask`. But for `bench replay`, it uses Rackshare as its users do.

mod bench;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build a release, measure it, and print a Markdown table. A missed goal is no failure
    Bench(bench::Flags),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(flags) => bench::run(&flags),
    }
}
