//! Messages on a blocking stream.

use crate::MAX_LINE_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, BufRead, Read, Write};

/// A whole line that is no such message is [`io::ErrorKind::InvalidData`].
pub fn read<T: DeserializeOwned>(stream: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    let invalid = |reason: String| io::Error::new(io::ErrorKind::InvalidData, reason);
    match line.last() {
        Some(b'\n') => serde_json::from_slice(&line).map_err(|error| invalid(error.to_string())),
        _ if line.len() as u64 == MAX_LINE_BYTES => Err(invalid(format!("a line is over {MAX_LINE_BYTES} bytes"))),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

pub fn write(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Order;

    #[test]
    fn leaves_the_bytes_after_a_line() {
        let mut bytes = Vec::new();
        write(&mut bytes, &Order::Erase).unwrap();
        bytes.extend(b"payload");
        let mut stream = &bytes[..];
        assert_eq!(read::<Order>(&mut stream).unwrap(), Order::Erase);
        assert_eq!(stream, b"payload");
    }

    #[test]
    fn refuses_a_cut_unknown_or_endless_line() {
        let kind = |mut bytes: &[u8]| read::<Order>(&mut bytes).unwrap_err().kind();
        assert_eq!(kind(br#"{"do":"erase"}"#), io::ErrorKind::UnexpectedEof);
        assert_eq!(kind(b"{\"do\":\"dance\"}\n"), io::ErrorKind::InvalidData);
        assert_eq!(kind(&vec![b' '; 2 << 20]), io::ErrorKind::InvalidData);
    }
}
