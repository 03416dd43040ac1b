use rackshare_core::Credits;
use rackshare_strategy::*;

const HOUR: i64 = 3600;

fn strategy(text: &str) -> Strategy {
    let strategy: Strategy = toml::from_str(text).unwrap();
    strategy.check().unwrap();
    strategy
}

fn cluster<'a>(name: &'a str, kind: Kind, strategy: &'a Strategy, nodes: Nodes) -> Cluster<'a> {
    let (on_offer, booked) = Default::default();
    Cluster {
        name,
        kind,
        strategy,
        nodes,
        offer_price: Some(strategy.price),
        on_offer,
        budget_left: Credits::MOST,
        booked,
    }
}

fn at_home(owned: u32, busy: u32) -> Nodes {
    Nodes { owned, busy, idle: owned - busy, ..Nodes::default() }
}

fn rung(price: i64, nodes: u32) -> Rung {
    Rung { price: Credits::whole(price), nodes }
}

/// Observes each minute.
#[derive(Default)]
struct Watch {
    now: i64,
    memory: Memory,
}

impl Watch {
    fn look(&mut self, clusters: &[Cluster]) -> Vec<String> {
        let (interval, move_time, goal) = (Seconds(60), Seconds(300), Goal::Utilisation);
        let seen = Observation { now: self.now, interval, move_time, goal, clusters: clusters.into() };
        self.now += 60;
        let told = |it: Decision| {
            assert!(!it.reason.is_empty());
            format!("{}: {}", clusters[it.cluster].name, it.action)
        };
        decide(&seen, &mut self.memory).into_iter().map(told).collect()
    }

    /// The minutes until it does something, and what.
    fn until_it_acts(&mut self, cluster: &Cluster) -> (usize, Vec<String>) {
        let looks = std::iter::repeat_with(|| self.look(std::slice::from_ref(cluster)));
        looks.take(3000).enumerate().find(|(_, actions)| !actions.is_empty()).unwrap()
    }
}

#[test]
fn idle_nodes_are_lent_after_a_wait_and_a_shelf_at_a_time() {
    let (settings, mut watch) = (strategy(""), Watch::default());
    let idle = cluster("a", Kind::Batch, &settings, at_home(100, 20));
    assert_eq!(watch.until_it_acts(&idle), (120, vec!["a: lend 10".into()]));
    let unsold = Nodes { idle: 70, unsold: 10, ..idle.nodes };
    assert!(watch.look(&[Cluster { nodes: unsold, ..idle.clone() }]).is_empty());
    watch.now += HOUR;
    assert_eq!(watch.until_it_acts(&idle).0, 120, "a gap in the observations begins the wait again");
}

#[test]
fn its_own_nodes_come_back_before_any_is_borrowed() {
    let settings = strategy("max_price = 2");
    let nodes = Nodes { owned: 10, busy: 4, waiting: 11, unsold: 1, lent: 3, returning: 2, ..Nodes::default() };
    let short =
        Cluster { on_offer: vec![rung(1, 2), rung(2, 1), rung(3, 9)], ..cluster("a", Kind::Batch, &settings, nodes) };
    assert_eq!(Watch::default().look(&[short]), ["a: take back 1", "a: recall 3", "a: borrow 3 at up to 2"]);
}

#[test]
fn a_demand_that_swings_moves_nothing() {
    let (settings, mut watch) = (strategy(""), Watch::default());
    for minute in 0..600 {
        let spare = if minute % 8 == 0 { 0 } else { 10 };
        let nodes =
            Nodes { owned: 10, busy: 20 - spare, idle: spare, borrowed: 10, borrowed_idle: spare, ..Nodes::default() };
        assert_eq!(watch.look(&[cluster("a", Kind::Batch, &settings, nodes)]), [""; 0]);
    }
}

#[test]
fn each_reserve_keeps_what_it_says() {
    for (reserve, lent) in [("none", 60), ("25%", 50), ("average", 59), ("surge", 30)] {
        let settings =
            strategy(&format!("lend_after = '30m'\nreserve = '{reserve}'\nlow = 100\nshelf = 100\nmargin = 50"));
        let (cloud, mut watch) = (|busy| cluster("a", Kind::OnDemand, &settings, at_home(100, busy)), Watch::default());
        [40, 50, 60].into_iter().for_each(|busy| drop(watch.look(&[cloud(busy)])));
        (0..40).for_each(|_| drop(watch.look(&[cloud(40)])));
        assert_eq!(watch.until_it_acts(&cloud(40)).1, [format!("a: lend {lent}")], "{reserve}");
        assert_eq!(watch.now > 24 * HOUR, ["average", "surge"].contains(&reserve), "{reserve}");
    }
}

#[test]
fn a_lower_priority_makes_way() {
    let (first, second) = (strategy("priority = 1"), strategy(""));
    let borrower = Nodes { owned: 5, busy: 11, waiting: 9, borrowed: 6, leaving: 1, ..Nodes::default() };
    let clusters = [
        cluster("low", Kind::Batch, &second, borrower),
        cluster("high", Kind::Batch, &first, Nodes { waiting: 4, ..at_home(5, 5) }),
    ];
    assert_eq!(Watch::default().look(&clusters), ["low: give back 3"]);
    let supplied = clusters.map(|it| Cluster { on_offer: vec![rung(0, 6)], ..it });
    assert_eq!(Watch::default().look(&supplied), ["high: borrow 4 at up to 0", "low: borrow 2 at up to 0"]);
}

#[test]
fn a_lower_priority_still_lends() {
    let (first, second, mut watch) = (strategy("priority = 1"), strategy(""), Watch::default());
    let clusters = [
        cluster("low", Kind::Batch, &second, at_home(100, 20)),
        cluster("high", Kind::Batch, &first, Nodes { waiting: 4, ..at_home(5, 5) }),
    ];
    assert_eq!(Vec::from_iter((0..=120).flat_map(|_| watch.look(&clusters))), ["low: lend 10"]);
}

#[test]
fn a_trader_that_has_spent_fast_buys_only_what_is_cheap() {
    let settings = strategy("rule = 'trader'\nmax_price = 4\nbudget = 1000\nterm = '10h'");
    let with = |left| Cluster {
        on_offer: vec![rung(1, 5), rung(3, 50)],
        budget_left: Credits::whole(left),
        ..cluster("a", Kind::Batch, &settings, Nodes { waiting: 100, ..at_home(5, 5) })
    };
    assert_eq!(Watch::default().look(&[with(1000)]), ["a: borrow 25 at up to 4"]);
    assert_eq!(Watch::default().look(&[with(500)]), ["a: borrow 5 at up to 2"]);
    assert!(Watch::default().look(&[with(0)]).is_empty());
}

#[test]
fn a_trader_asks_more_when_sold_out_and_takes_that_back_if_nobody_pays() {
    let (settings, mut watch) = (strategy("rule = 'trader'\nprice = 1\nreserve = 'none'"), Watch::default());
    let sold_out = cluster("a", Kind::OnDemand, &settings, Nodes { owned: 10, busy: 6, lent: 4, ..Nodes::default() });
    assert_eq!(watch.until_it_acts(&sold_out).1, ["a: offer at 1.1"]);
    let dearer = Cluster { offer_price: "1.1".parse().ok(), ..sold_out };
    assert_eq!(watch.until_it_acts(&dearer).1, ["a: offer at 1"]);
}

#[test]
fn a_need_is_booked_within_its_budget() {
    let settings =
        strategy("[[need]]\nname = 'paper'\nnodes = 14\nby = '1970-01-03T00:05:00Z'\nfor = '9h 55m'\nbudget = 100");
    let mut lab = cluster("a", Kind::Batch, &settings, at_home(10, 10));
    assert_eq!(Watch::default().look(&[lab.clone()]), ["a: book 4 for paper at up to 2.5"]);
    lab.booked.insert("paper".into(), 3);
    assert_eq!(Watch::default().look(&[lab]), ["a: book 1 for paper at up to 2.5"]);
}

#[test]
fn a_need_keeps_within_the_clusters_budget_and_leaves_room_for_renewals() {
    let settings = strategy(
        "max_price = 1\nterm = '10h'\n\
         [[need]]\nname = 'paper'\nnodes = 14\nby = '1970-01-03T00:05:00Z'\nfor = '9h 55m'\nbudget = 100",
    );
    let with = |borrowed| Cluster {
        on_offer: vec![rung(1, 50)],
        budget_left: Credits::whole(60),
        ..cluster("a", Kind::Batch, &settings, Nodes { busy: 10 + borrowed, borrowed, waiting: 9, ..at_home(10, 10) })
    };
    assert_eq!(Watch::default().look(&[with(0)]), ["a: book 2 for paper at up to 2.5", "a: borrow 1 at up to 1"]);
    assert_eq!(Watch::default().look(&[with(2)])[0], "a: book 1 for paper at up to 2.5");
}

#[test]
fn bad_settings_name_their_cure() {
    let cases = [
        ("low = 100\nhigh = 90", "low is not above"),
        ("reserve = 'lots'", "like 15%"),
        ("notice = '-5m'", "like 90s"),
    ];
    for (text, cure) in cases.into_iter().chain([("price = -1", "from 0"), ("hihg = 1", "unknown field")]) {
        let fault = toml::from_str::<Strategy>(text).map_err(|error| error.to_string()).and_then(|it| it.check());
        assert!(fault.as_ref().is_err_and(|fault| fault.contains(cure)), "{text}: {fault:?}");
    }
}
