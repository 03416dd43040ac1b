//! The flags of `switch fault` and `node fault`.

use crate::values::parse_milliseconds;
use rackshare_api::view::Faults;

#[derive(clap::Args, Debug)]
pub(crate) struct FaultFlags {
    /// Take this long over each call, like 500ms or 2s
    #[arg(long, value_name = "DURATION", value_parser = parse_milliseconds)]
    delay: Option<u32>,
    /// Answer each call with an error
    #[arg(long)]
    fail: bool,
    /// Acknowledge changes without making them
    #[arg(long)]
    ignore: bool,
    /// Answer no call, and make changes late
    #[arg(long)]
    stall: bool,
}

impl From<FaultFlags> for Faults {
    fn from(FaultFlags { delay, fail, ignore, stall }: FaultFlags) -> Self {
        Self { delay_ms: delay.unwrap_or_default(), fail, ignore, stall }
    }
}
