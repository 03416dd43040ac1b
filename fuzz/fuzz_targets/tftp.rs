//! Any request, and any options in a request for a loader, followed by any answers.

#![cfg_attr(feature = "run", no_main)]

use rackshare_netboot::fuzzing::tftp;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (request, answers) = input.split_at(input.iter().take_while(|byte| **byte != 0xff).count());
    let answers = answers.get(1..).unwrap_or_default();
    tftp(request, answers);
    tftp(&[b"\0\x01undionly.kpxe\0octet\0", request].concat(), answers);
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
