use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {place}: {cause}")]
    Unreadable { place: String, cause: String },
    #[error("cannot write {place}: {cause}")]
    Unwritable { place: String, cause: String },
    #[error("{place} is not an OSV record: {cause}; mend or remove it")]
    BadRecord { place: String, cause: String },
    #[error("{place} has {what}, which is past the limit")]
    TooLarge { place: String, what: &'static str },
    #[error("{0} holds no OSV record; give a folder, a .zip, a .tar or a .tar.gz of OSV's JSON files")]
    Empty(String),
    #[error("there is no advisory for {0}")]
    NothingFor(String),
    #[error(
        "{0:?} is no release that has advisories; they are written like Debian:12, Ubuntu:24.04, Alpine:v3.21, \
         AlmaLinux:9, Rocky:9, RHEL:9, SUSE:15.6, openSUSE:15.6, Mageia:9, Wolfi and Chainguard"
    )]
    UnknownRelease(String),
    #[error("this is not a compiled feed; `rackshare advisories update` makes one")]
    NotAFeed,
    #[error("the feed has format {0}, which a later Rackshare wrote; upgrade, or run `rackshare advisories update`")]
    LaterFormat(u32),
    #[error("the feed is damaged ({0}); run `rackshare advisories update` again")]
    Damaged(&'static str),
}

impl Error {
    pub(crate) fn unreadable(place: impl Display, cause: impl Display) -> Self {
        Self::Unreadable { place: place.to_string(), cause: cause.to_string() }
    }
}
