//! The distributions that have advisories, and what `os-release` and OSV call their releases.

use crate::Error;
use rackshare_findings::{Distribution, Manager};

/// The packages that a distribution's advisories name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Names {
    Sources,
    Binaries,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Family {
    Debian,
    Ubuntu,
    Alpine,
    Alma,
    Rocky,
    RedHat,
    Suse,
    OpenSuse,
    Mageia,
    Wolfi,
    Chainguard,
}

/// Each with its name in OSV, and the `ID`s of its `os-release`.
const FAMILIES: [(Family, &str, &[&str]); 11] = [
    (Family::Debian, "Debian", &["debian"]),
    (Family::Ubuntu, "Ubuntu", &["ubuntu"]),
    (Family::Alpine, "Alpine", &["alpine"]),
    (Family::Alma, "AlmaLinux", &["almalinux"]),
    (Family::Rocky, "Rocky Linux", &["rocky"]),
    (Family::RedHat, "Red Hat", &["rhel"]),
    (Family::Suse, "SUSE", &["sles", "sles_sap"]),
    (Family::OpenSuse, "openSUSE", &["opensuse-leap", "opensuse-tumbleweed"]),
    (Family::Mageia, "Mageia", &["mageia"]),
    (Family::Wolfi, "Wolfi", &["wolfi"]),
    (Family::Chainguard, "Chainguard", &["chainguard"]),
];

const TUMBLEWEED: &str = "Tumbleweed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Release {
    pub(crate) family: Family,
    number: Number,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Number {
    /// An ecosystem without a suffix stands for each of its releases.
    Every,
    Rolling,
    Major(u16),
    Minor(u16, u16),
}

impl Family {
    /// Of an ecosystem, whatever its suffix.
    pub(crate) fn of(ecosystem: &str) -> Option<Self> {
        let name = ecosystem.split(':').next()?;
        FAMILIES.iter().find(|family| family.1.eq_ignore_ascii_case(name)).map(|family| family.0)
    }

    fn with_id(id: &str) -> Option<Self> {
        FAMILIES.iter().find(|family| family.2.iter().any(|it| it.eq_ignore_ascii_case(id))).map(|family| family.0)
    }

    fn name(self) -> &'static str {
        FAMILIES.iter().find(|family| family.0 == self).expect("every family is listed").1
    }

    pub(crate) fn manager(self) -> Manager {
        match self {
            Self::Debian | Self::Ubuntu => Manager::Dpkg,
            Self::Alpine | Self::Wolfi | Self::Chainguard => Manager::Apk,
            Self::Alma | Self::Rocky | Self::RedHat | Self::Suse | Self::OpenSuse | Self::Mageia => Manager::Rpm,
        }
    }

    pub(crate) fn names(self) -> Names {
        match self {
            Self::Debian | Self::Ubuntu | Self::Alpine => Names::Sources,
            // OSV's schema says that AlmaLinux names sources, but its records list every binary.
            Self::Alma | Self::RedHat => Names::Binaries,
            Self::Rocky | Self::Suse | Self::OpenSuse | Self::Mageia | Self::Wolfi | Self::Chainguard => Names::Both,
        }
    }

    /// What covers all of its releases.
    pub(crate) fn whole(self) -> Release {
        self.at("").unwrap_or(Release { family: self, number: Number::Every })
    }

    /// The release of a version such as `3.18.4`.
    fn at(self, version: &str) -> Option<Release> {
        let numbers = || version.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u16>>>();
        let number = match (self, numbers().as_deref()) {
            (Self::Wolfi | Self::Chainguard, _) => Number::Rolling,
            (Self::OpenSuse, _) if version.eq_ignore_ascii_case(TUMBLEWEED) => Number::Rolling,
            (Self::Suse, Some(&[major])) => Number::Minor(major, 0),
            (Self::Ubuntu | Self::Alpine | Self::Suse | Self::OpenSuse, Some(&[major, minor, ..])) => {
                Number::Minor(major, minor)
            }
            (Self::Debian | Self::Alma | Self::Rocky | Self::RedHat | Self::Mageia, Some(&[major, ..])) => {
                Number::Major(major)
            }
            _ => return None,
        };
        Some(Release { family: self, number })
    }
}

impl Release {
    /// None for a language's packages, and for products apart from the system, such as Ubuntu's FIPS archive.
    pub(crate) fn of_ecosystem(ecosystem: &str) -> Option<Self> {
        let family = Family::of(ecosystem)?;
        let Some((_, suffix)) = ecosystem.split_once(':') else {
            return Some(family.whole());
        };
        match family {
            Family::Ubuntu => family.at(suffix.trim_start_matches("Pro:").trim_end_matches(":LTS")),
            Family::Alpine => family.at(suffix.trim_start_matches('v')),
            Family::RedHat => family.at(suffix.trim_start_matches("enterprise_linux:").split(':').next()?),
            Family::OpenSuse => family.at(suffix.trim_start_matches("Leap ").trim_end_matches(" NonFree")),
            Family::Suse => family.at(&suse_version(suffix)?),
            _ => family.at(suffix),
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let (name, version) = text.split_once(':').unwrap_or((text, ""));
        let plain = || Family::of(name).or(Family::with_id(name))?.at(version);
        let release = Self::of_ecosystem(text).filter(|release| release.is_one()).or_else(plain);
        release.ok_or_else(|| Error::UnknownRelease(text.into()))
    }

    pub(crate) fn is_one(self) -> bool {
        self.number != Number::Every
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self == other || (self.family == other.family && !self.is_one())
    }
}

/// `15.6`, from `Linux Enterprise Module for Basesystem 15 SP6` or `Linux Enterprise Server 15 SP6-LTSS`.
fn suse_version(product: &str) -> Option<String> {
    let rest = match product.strip_prefix("Linux Enterprise Module for ") {
        Some(module) => &module[module.find(" 1")? + 1..],
        None => product.strip_prefix("Linux Enterprise Server ")?.trim_start_matches("for SAP Applications "),
    };
    Some(rest.split('-').next()?.replace(" SP", "."))
}

impl std::fmt::Display for Release {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.family.name())?;
        match (self.family, self.number) {
            (Family::OpenSuse, Number::Rolling) => write!(out, ":{TUMBLEWEED}"),
            (_, Number::Every | Number::Rolling) => Ok(()),
            (_, Number::Major(major)) => write!(out, ":{major}"),
            (Family::Alpine, Number::Minor(major, minor)) => write!(out, ":v{major}.{minor}"),
            (Family::Ubuntu, Number::Minor(year, month)) => write!(out, ":{year}.{month:02}"),
            (_, Number::Minor(major, minor)) => write!(out, ":{major}.{minor}"),
        }
    }
}

/// As `Debian:12`. A derivative has none: its packages are not its parent's.
pub fn release_of(distribution: &Distribution) -> Option<String> {
    let version = if distribution.id == "opensuse-tumbleweed" { TUMBLEWEED } else { &distribution.version };
    Some(Family::with_id(&distribution.id)?.at(version)?.to_string())
}

/// The one spelling of a release that a user has written as OSV or `os-release` would.
pub fn parse_release(text: &str) -> Result<String, Error> {
    Ok(Release::parse(text)?.to_string())
}

/// The folder of OSV's public bucket whose `all.zip` has a release's advisories.
pub fn archive_of(release: &str) -> Result<&'static str, Error> {
    Ok(Release::parse(release)?.family.name())
}
