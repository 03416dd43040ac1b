mod brute;
mod examples;
mod properties;

use rackshare_clearing::Effort;

const HOUR: i64 = 3600;
const CREDIT: i64 = 1_000_000;

fn large_rule() -> Effort {
    Effort { small_group: 0, ..Effort::default() }
}
