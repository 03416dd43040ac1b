//! Any bytes at all, from a stranger or after a true proof of the secret.

#![cfg_attr(feature = "run", no_main)]

use rackshare_fuzz::{login_packet, with_client};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, flags, rest @ ..] = input else { return };
    with_client(async |mut client| {
        if choice & 1 != 0 {
            client.authenticate().await;
        }
        // Half the inputs start with a well-formed packet, which takes the text up to the first 0xff.
        let (keys, after) = rest.split_at(rest.iter().take_while(|byte| **byte != 0xff).count());
        let framed = [&login_packet(*flags, keys), after.get(1..).unwrap_or_default()].concat();
        client.finish(if choice & 2 != 0 { &framed } else { rest }).await;
    });
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
