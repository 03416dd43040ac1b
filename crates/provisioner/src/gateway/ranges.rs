//! Sets of addresses or ports, kept as nftables wants them: in ranges that do not overlap.

use ipnet::Ipv4Net;
use std::net::Ipv4Addr;

/// Inclusive, sorted and not touching.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Ranges(Vec<(u32, u32)>);

impl Ranges {
    /// A range that runs backwards is empty.
    fn new(ranges: impl IntoIterator<Item = (u32, u32)>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|(first, last)| first <= last).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    pub(super) fn of_ports(ports: &[(u16, u16)]) -> Self {
        Self::new(ports.iter().map(|&(first, last)| (first.into(), last.into())))
    }

    pub(super) fn of_networks(networks: impl IntoIterator<Item = impl Into<Ipv4Net>>) -> Self {
        let ends = |network: Ipv4Net| (network.network().to_bits(), network.broadcast().to_bits());
        Self::new(networks.into_iter().map(Into::into).map(ends))
    }

    pub(super) fn with(&self, other: &Self) -> Self {
        Self::new(self.iter().chain(other.iter()))
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        self.complement().with(other).complement()
    }

    pub(super) fn complement(&self) -> Self {
        let firsts = [Some(0)].into_iter().chain(self.iter().map(|(_, last)| last.checked_add(1)));
        let lasts = self.iter().map(|(first, _)| first.checked_sub(1)).chain([Some(u32::MAX)]);
        Self::new(firsts.zip(lasts).filter_map(|(first, last)| first.zip(last)))
    }

    pub(super) fn contains(&self, value: impl Into<u32>) -> bool {
        let value = value.into();
        self.0.get(self.0.partition_point(|(_, last)| *last < value)).is_some_and(|(first, _)| *first <= value)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (u32, u32)> {
        self.0.iter().copied()
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = (Ipv4Addr, Ipv4Addr)> {
        self.iter().map(|(first, last)| (first.into(), last.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subtraction_agrees_with_bit_masks_at_both_ends() {
        let values = [0, 1, 2, u32::MAX - 2, u32::MAX - 1, u32::MAX];
        let set =
            |mask: u32| Ranges::new((0..6).filter(|bit| mask >> bit & 1 == 1).map(|bit| (values[bit], values[bit])));
        for (left, right) in (0..64).flat_map(|left| (0..64).map(move |right| (left, right))) {
            let rest = set(left).without(&set(right));
            assert_eq!(rest, set(left & !right));
            assert!((0..6).all(|bit| rest.contains(values[bit]) == ((left & !right) >> bit & 1 == 1)));
        }
    }

    #[test]
    fn ports_are_merged() {
        assert_eq!(Ranges::of_ports(&[(80, 90), (22, 22), (85, 86), (91, 91), (9, 1)]).0, [(22, 22), (80, 91)]);
    }
}
