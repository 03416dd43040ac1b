//! Any text as a tenant's allow-list, and the same in other spellings.

#![cfg_attr(feature = "run", no_main)]

use rackshare_attest::ima::AllowList;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let list = AllowList::parse(&text).inspect_err(|refusal| assert!(!refusal.contains(char::is_control))).ok();
    assert_eq!(AllowList::parse(&text.replace('\n', "\r\n")).ok(), list);
    assert_eq!(AllowList::parse(&format!("\u{feff}{text}\n\u{feff}{text}")).ok(), list);
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
