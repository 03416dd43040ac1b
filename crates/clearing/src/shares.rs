//! Dividing a winner's payment among its sellers.

use crate::supply::Lot;
use crate::{Award, Bid, HOUR, Share, Value, saturated};

/// Each seller gets its least price. What is left is divided equally, so asking more earns no greater part of it.
pub(crate) fn award(bid: &Bid, start: i64, mut lots: Vec<Lot>, payment: i64) -> Award {
    lots.sort_unstable_by_key(|lot| lot.node);
    let share = |Lot { node, stretch }| {
        let amount = saturated(Value::from(stretch.least_price) * Value::from(bid.duration) / HOUR);
        Share { node, offer: stretch.offer, amount }
    };
    let mut shares: Vec<_> = lots.into_iter().map(share).collect();
    let (surplus, count) = (payment - shares.iter().map(|share| share.amount).sum::<i64>(), i64::from(bid.count));
    assert!(surplus >= 0, "a critical value covers the least prices of its placement");
    (0..)
        .zip(&mut shares)
        .for_each(|(place, share)| share.amount += surplus / count + i64::from(place < surplus % count));
    Award { start, payment, shares }
}
