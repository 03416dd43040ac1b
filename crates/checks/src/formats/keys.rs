//! The keys with which users may log in over SSH.

use super::accounts::{Accounts, User};
use super::first_word;
use super::sshd::Sshd;
use crate::inquiry::Inquiry;
use crate::{Entry, paths};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;

const PATTERNS_LIMIT: usize = 32;

/// Each user's files, wherever an `AuthorizedKeysFile` points. One under a `Match` is tried for every user.
pub(crate) fn files<'a, 'u>(
    inquiry: &mut Inquiry<'a>,
    accounts: &'u Accounts,
    sshd: &Sshd,
) -> Vec<(&'u User, Entry<'a>)> {
    let settings = sshd.values("AuthorizedKeysFile").into_iter();
    let patterns: BTreeSet<String> = settings.flat_map(|setting| setting.arguments).filter(|it| it != "none").collect();
    if patterns.len() > PATTERNS_LIMIT {
        inquiry
            .gap(format!("sshd names more than {PATTERNS_LIMIT} files of authorized keys, and the rest were not read"));
    }
    let mut files = Vec::new();
    for user in &accounts.users {
        for pattern in patterns.iter().take(PATTERNS_LIMIT) {
            let path = located(pattern, user);
            files.extend(inquiry.matching(&path).into_iter().map(|file| (user, file)));
        }
    }
    files
}

fn located(pattern: &str, user: &User) -> String {
    // sshd expands `~` while it is still root.
    let pattern = pattern.strip_prefix("~/").map_or(pattern.to_owned(), |rest| format!("/root/{rest}"));
    let (home, name) = (glob::Pattern::escape(&user.home), glob::Pattern::escape(&user.name));
    let pieces =
        pattern.split("%%").map(|it| it.replace("%h", &home).replace("%u", &name).replace("%U", &user.uid.to_string()));
    paths::from(&home, &pieces.collect::<Vec<_>>().join("%"))
}

pub(crate) struct Key<'l> {
    pub(crate) algorithm: &'l str,
    /// As `ssh-keygen -l` gives it.
    pub(crate) fingerprint: String,
    pub(crate) options: &'l str,
    pub(crate) comment: &'l str,
}

impl<'l> Key<'l> {
    /// From a line of `authorized_keys`, or of a `.pub` file.
    pub(crate) fn parse(line: &'l str) -> Option<Self> {
        Self::after("", line).or_else(|| {
            let (options, rest) = line.split_at(end_of_options(line)?);
            Self::after(options, rest.trim_start())
        })
    }

    fn after(options: &'l str, text: &'l str) -> Option<Self> {
        let (algorithm, rest) = first_word(text);
        let (encoded, comment) = first_word(rest);
        let blob = STANDARD.decode(encoded).ok()?;
        let (length, body) = blob.split_first_chunk()?;
        let named = body.get(..usize::try_from(u32::from_be_bytes(*length)).ok()?)?;
        let agrees = named == algorithm.as_bytes() || named == b"ssh-rsa" && algorithm.starts_with("rsa-sha2-");
        let fingerprint = format!("SHA256:{}", STANDARD_NO_PAD.encode(Sha256::digest(&blob)));
        agrees.then_some(Self { algorithm, fingerprint, options, comment })
    }
}

fn end_of_options(line: &str) -> Option<usize> {
    let (mut quoted, mut previous) = (false, 0);
    line.bytes().position(|byte| {
        quoted ^= byte == b'"' && previous != b'\\';
        previous = byte;
        !quoted && matches!(byte, b' ' | b'\t')
    })
}
