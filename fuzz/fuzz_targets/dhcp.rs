//! Any packet, and any options in a request from a known card or from one that a berth answers.

#![cfg_attr(feature = "run", no_main)]

use rackshare_netboot::fuzzing::{MAC, dhcp};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    dhcp(input);
    let magic_cookie = [99, 130, 83, 99];
    for mac in [MAC.0, [2; 6]] {
        dhcp(&[&[1, 1, 6][..], &[0; 25], &mac, &[0; 202], &magic_cookie, input].concat());
    }
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
