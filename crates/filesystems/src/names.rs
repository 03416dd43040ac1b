//! A file's name is any bytes, and is handled as text without losing one.

use std::borrow::Cow;
use std::fmt::Write;

/// A byte that is not UTF-8 becomes `\xNN`. A backslash that would read as such an escape becomes `\x5c`, and any other
/// stays, as in systemd's `\x2d`.
pub fn name_of(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(name) = str::from_utf8(bytes)
        && !bytes.contains(&b'\\')
    {
        return name.into();
    }
    let mut name = String::new();
    for chunk in bytes.utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            match escaped(&chunk.valid().as_bytes()[at..]) {
                Some(_) => name.push_str("\\x5c"),
                None => name.push(character),
            }
        }
        chunk.invalid().iter().for_each(|byte| write!(name, "\\x{byte:02x}").expect("a string grows"));
    }
    name.into()
}

/// Undoes [`name_of`].
pub(crate) fn bytes_of(name: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), name.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = escaped(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    bytes
}

fn escaped(text: &[u8]) -> Option<u8> {
    let digits = text.strip_prefix(b"\\x")?.get(..2).filter(|digits| !digits.iter().any(u8::is_ascii_uppercase))?;
    u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|&byte| byte == b'\\' || !byte.is_ascii())
}
