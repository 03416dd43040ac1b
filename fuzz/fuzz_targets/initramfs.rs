//! Any initramfs: cpio archives, plain or compressed, and the compressed modules in them.

#![cfg_attr(feature = "run", no_main)]

use rackshare_inspect::programs_in_archive;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(programs) = programs_in_archive(input) else { return };
    assert!(programs.iter().all(|(path, _)| path.starts_with('/')));
    // Nothing in one archive hides the next.
    let twice = programs_in_archive(&[input, &[0; 4], input].concat()).unwrap();
    assert_eq!(twice, [&programs[..], &programs].concat());
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
