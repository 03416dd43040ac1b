//! Admission against a brute-force search, on small random calendars.

mod brute;
mod site;

use brute::{Booking, fits};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};
use site::{Ask, HORIZON, Site};
use std::cell::Cell;

#[derive(Clone, Debug)]
enum Step {
    Book(Ask),
    Extend { lease: usize, by: i64 },
    Grow { lease: usize },
    End { lease: usize },
    Maintain { node: usize, start: i64, length: i64 },
    Wait(i64),
}

/// With `mixed`, leases can be choosy or name their nodes, and there is maintenance.
fn steps(mixed: bool) -> impl Strategy<Value = Vec<Step>> {
    let rarely = move |odds| proptest::bool::weighted(if mixed { odds } else { 0.0 });
    let ask = (
        0..20_i64,
        1..7_i64,
        prop_oneof![4 => Just(1), 1 => 2..4_usize],
        1..8_u8,
        rarely(0.5),
        rarely(0.12),
        rarely(0.15),
    );
    let ask = ask.prop_map(|(start, length, count, models, choosy, named, same)| Ask {
        start,
        length,
        count,
        models: choosy.then_some(models),
        named: named.then_some(usize::from(models)),
        same,
    });
    let step = prop_oneof![
        14 => ask.prop_map(Step::Book),
        3 => (0..20_usize, 1..6_i64).prop_map(|(lease, by)| Step::Extend { lease, by }),
        2 => (0..20_usize).prop_map(|lease| Step::Grow { lease }),
        1 => (0..20_usize).prop_map(|lease| Step::End { lease }),
        u32::from(mixed) => (0..6_usize, 0..14_i64, 1..4_i64).prop_map(|(node, start, length)| Step::Maintain { node, start, length }),
        2 => (1..3_i64).prop_map(Step::Wait),
    ];
    proptest::collection::vec(step, 10..36)
}

#[derive(Default, Debug)]
struct Score {
    granted: Cell<usize>,
    refused: Cell<usize>,
    /// Refusals of what brute force can fit.
    missed: Cell<usize>,
    moved: Cell<usize>,
}

impl Score {
    fn judge(&self, granted: bool, possible: bool, exact: bool) {
        assert!(possible || !granted, "granted what cannot fit");
        assert!(granted == possible || !exact, "refused although enough nodes are free at every instant");
        let count = if granted {
            &self.granted
        } else if possible {
            &self.missed
        } else {
            &self.refused
        };
        count.update(|count| count + 1);
    }
}

fn with(others: &[Booking], booking: Booking) -> Vec<Booking> {
    others.iter().cloned().chain([booking]).collect()
}

fn book(site: &mut Site, ask: &Ask, exact: bool, score: &Score) {
    let (others, wanted) = (site.bookings(None), site.booking_for(ask));
    let fits_at = |start: i64| fits(&with(&others, wanted.starting(start)));
    let result = site.book(ask);
    score.judge(result.is_ok(), fits_at(wanted.start), exact);
    let Err(earliest) = result else { return };
    if exact {
        assert_eq!(earliest, (wanted.start..HORIZON).find(|start| fits_at(*start)));
    }
    // What a refusal promises is granted.
    if let Some(start) = earliest {
        assert_eq!(site.clone().book(&Ask { start: start - site.now, ..ask.clone() }), Ok(()));
    }
}

fn extend(site: &mut Site, lease: usize, by: i64, exact: bool, score: &Score) {
    let Some((id, booking)) = site.lease(lease) else { return };
    let others = site.bookings(Some(id));
    let fits_longer = |by: i64| fits(&with(&others, booking.longer(by)));
    let result = site.extend(id, by);
    score.judge(result.is_ok(), fits_longer(by), exact);
    if let Err(most) = result {
        assert!(!exact || Some(most) == (0..by).rev().find(|by| fits_longer(*by)));
        assert!(most == 0 || site.clone().extend(id, most).is_ok());
    }
}

fn run(models: &[u8], turnaround: i64, steps: &[Step], exact: bool, score: &Score) {
    let mut site = Site::new(models, turnaround);
    for step in steps {
        let before = site.clone();
        match *step {
            Step::Book(ref ask) => book(&mut site, ask, exact, score),
            Step::Extend { lease, by } => extend(&mut site, lease, by, exact, score),
            Step::Grow { lease } => {
                if let Some((id, booking)) = site.lease(lease).filter(|(_, booking)| booking.allowed != 0) {
                    let possible =
                        fits(&with(&site.bookings(Some(id)), Booking { count: booking.count + 1, ..booking }));
                    score.judge(site.grow(id), possible, exact);
                }
            }
            Step::End { lease } => site.end(lease),
            Step::Maintain { node, start, length } => site.maintain(node, start, length),
            Step::Wait(hours) => site.wait(hours),
        }
        let moved = site.check_against(&before, !matches!(step, Step::Maintain { .. } | Step::Wait(_)));
        score.moved.update(|count| count + moved);
    }
}

fn check(mixed: bool) -> Score {
    let config = ProptestConfig { cases: 200, failure_persistence: None, ..ProptestConfig::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]));
    let (models, score) = (proptest::collection::vec(0..if mixed { 3_u8 } else { 1 }, 2..6), Score::default());
    let outcome = runner.run(&(models, 0..2_i64, steps(mixed)), |(models, turnaround, steps)| {
        run(&models, turnaround, &steps, !mixed, &score);
        Ok(())
    });
    outcome.unwrap();
    println!("{score:?}");
    assert!(score.granted.get() > 500 && score.refused.get() > 500 && score.moved.get() > 100);
    score
}

#[test]
fn among_alike_nodes_whatever_can_fit_is_granted_and_refusals_give_the_exact_time() {
    check(false);
}

#[test]
fn with_filters_names_and_maintenance_nothing_is_overbooked_and_little_is_missed() {
    let score = check(true);
    assert!(score.missed.get() * 50 < score.granted.get(), "{score:?}");
}
