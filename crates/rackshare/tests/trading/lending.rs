use crate::common::eventually;
use crate::{Exchange, text};
use jiff::Timestamp;
use rackshare_api::Credits;
use serde_json::{Value, json};

const LATER: &str = "--start 2090-01-02T10:00:00Z --end 2090-01-02T12:00:00Z";

fn amount(value: &Value) -> Credits {
    text(value).parse().unwrap()
}

#[test]
fn lm2_a_node_is_lent_recalled_and_paid_for_and_its_volume_stays() {
    let Exchange { site, owner, guest, .. } = &Exchange::new();
    site.add_image();
    guest.refused("lease create run --node n1 --for 1h", "has not offered it");
    owner.ok("offer create spare --market open --node n1 --start now --end +1d --price 36 --recall-notice 2s");
    guest.refused("lease create run --nodes 1 --for 1h", "--max-price 36 --recallable");
    let booking = "lease create run --nodes 1 --for 1h --max-price 40 --recallable --image base";
    let quote = guest.json(&format!("{booking} --dry-run"));
    assert_eq!((text(&quote["cost"]), &quote["contracts"][0]["recall_notice_s"]), ("36", &json!(2)));
    assert_eq!(guest.funds(), ["100", "0", "100"]);
    assert_eq!(guest.json(booking)["cost"], "36");
    guest.ok("lease wait run");

    let returned = owner.json("offer recall spare")["withheld"][0]["returned"].take();
    let own = owner.json("lease create back --node n1 --start earliest --for 1h --image base --wait");
    assert!(text(&own["start"]).parse::<Timestamp>().unwrap() >= text(&returned).parse().unwrap());
    let lease = guest.json("lease show run");
    assert_eq!(lease["state"], "ended");
    assert!(guest.ok("audit --subject run").contains("lease.recalled"));
    assert_eq!(guest.json("volume list").as_array().unwrap().len(), 1);

    // A hundredth of a credit for each second.
    let seconds = text(&returned).parse::<Timestamp>().unwrap().duration_since(text(&lease["start"]).parse().unwrap());
    let cost = amount(&lease["cost"]);
    assert!(Credits::ZERO < cost && cost <= Credits::whole(36).rent(seconds.as_secs()), "{cost} for {seconds}");
    let left = (Credits::whole(100) - cost).to_string();
    assert_eq!((guest.funds(), &owner.funds()[0]), ([left.clone(), "0".into(), left], &cost.to_string()));
    for (side, sign) in [(owner, cost), (guest, -cost)] {
        let lines = side.json("credit statement");
        let rent = lines.as_array().unwrap().iter().filter(|line| line["kind"] == "rent");
        assert_eq!(rent.map(|line| amount(&line["amount"])).sum::<Credits>(), sign);
        let contract = side.json("contract list --all")[0].take();
        assert_eq!(
            (amount(&contract["paid"]), &contract["nodes"], text(&contract["state"])),
            (cost, &json!(["n1"]), "settled")
        );
        assert!(side.ok(&format!("contract show {}", text(&contract["id"]))).contains("recall in 2s"));
    }
    site.assert_sound();
}

#[test]
fn nobody_learns_who_buys_or_what_for() {
    let Exchange { site, owner, guest, other } = &Exchange::new();
    owner.ok("offer create spare --market open --all --end 2091-01-01 --price 5 --cancel-fee 10%");
    guest.ok(&format!("lease create secret-plan --nodes 1 {LATER} --max-price 5"));
    guest.ok("lease create secret-trial --nodes 1 --start +1d --for 1h --max-price 5");
    guest.ok("lease end secret-trial");
    let (period, contract) =
        (LATER.replace("--start", "--from").replace("--end", "--to"), guest.json("contract list")[0].take());
    assert_eq!([&contract["buyer"], &contract["lease"], &contract["seller"]], ["guest", "secret-plan", "owner"]);
    for line in [
        "contract list --all",
        "credit statement",
        "credit chargeback",
        "credit list",
        "audit",
        "offer list",
        "market list",
    ]
    .map(String::from)
    .into_iter()
    .chain(["calendar", "market depth open", "market prices open"].map(|line| format!("{line} {period}")))
    {
        for shown in [owner, other].into_iter().flat_map(|user| [user.ok(&line), user.json(&line).to_string()]) {
            assert!(!shown.contains("guest") && !shown.contains("secret"), "{line}: {shown}");
        }
    }
    assert_eq!(
        (owner.json("contract list")[0]["cost"].take(), other.json("contract list --all")),
        (json!("10"), json!([]))
    );
    other.refused(&format!("contract show {}", text(&contract["id"])), "no such contract");
    other.refused("offer delete spare", "only the project that owns it");

    let supply = other.json(&format!("market depth open {period}"))["supply"].take();
    assert_eq!(supply, json!([{"price": "5", "recallable": false, "nodes": 1}]));
    let prices = other.json("market prices open --from now --to 2091-01-01 --step 30d");
    assert_eq!(
        (prices.as_array().unwrap().len(), &prices[0]["mean"], &prices[0]["node_hours"]),
        (1, &json!("5"), &json!(2.0))
    );
    site.assert_sound();
}

#[test]
fn the_calendar_shows_a_recurring_offer_in_its_zone_to_its_audience() {
    let Exchange { site, owner, guest, other } = &Exchange::new();
    // In 2090, Paris goes forward on Sunday 26 March.
    let line = "offer create weekends --market open --node n1 --start 2090-03-20 --end 2090-04-01 --price 1 --to guest \
                --every sat,sun --zone Europe/Paris --except 2090-03-25 --expose-disks";
    assert_eq!(owner.json(line)["next"][0], json!({"start": "2090-03-25T23:00:00Z", "end": "2090-03-26T22:00:00Z"}));
    let week = "calendar --from 2090-03-24 --to 2090-03-28";
    assert!(guest.ok(week).contains("$ on offer") && !other.ok(week).contains('$'));
    assert_eq!((guest.json(week)[0]["offers"][0]["price"].take(), other.json("offer list")), (json!("1"), json!([])));
    let refusal = guest.refused("lease create run --nodes 1 --for 23h --max-price 1", "2090-03-25T23:00:00Z");
    assert!(refusal.contains("earliest"));
    let lease = guest.ok("lease create run --nodes 1 --start earliest --for 23h --max-price 1");
    assert!(lease.contains("pending") && lease.contains("disks of n1 are not erased"), "{lease}");
    assert_eq!(owner.json("contract list")[0]["buyer"], "guest");
    site.assert_sound();
}

#[test]
fn an_emergency_right_takes_a_node_from_its_owner() {
    let Exchange { site, owner, guest, other } = &Exchange::new();
    owner.ok("emergency grant storm --to guest --all --share 50 --notice 1s --price 10 --end +30d");
    owner.ok("lease create own --nodes 2 --for 9h --wait");
    other.refused("lease create help --emergency storm --nodes 1 --for 1h", "there is no offer");
    assert_eq!((guest.json("emergency list")[0]["name"].take(), guest.json("offer list")), (json!("storm"), json!([])));
    assert_eq!(guest.json("lease create help --emergency storm --nodes 1 --for 1h --wait")["nodes"], json!(["n1"]));
    let own = owner.json("lease show own");
    assert_eq!((text(&own["state"]), &own["nodes"]), ("degraded", &json!(["n2"])));
    assert!(owner.ok("audit --subject storm").contains("guest takes n1"));
    assert!(owner.ok("emergency revoke storm").contains("stands"));
    guest.ok("lease end help");
    eventually("the right is gone", 60, || (owner.json("emergency list") == json!([])).then_some(()));
    site.assert_sound();
}

#[test]
fn the_pool_has_a_price_and_markets_have_members() {
    let Exchange { site, owner, guest, other } = &Exchange::new();
    site.ok("node update n2 --owner=");
    assert!(site.ok("market pool --price 0.25").contains("0.25"));
    guest.refused("market pool --price 0", "operators");
    guest.refused(&format!("lease create run --nodes 1 {LATER}"), "--max-price 0.25");
    assert_eq!(guest.json(&format!("lease create run --nodes 1 {LATER} --max-price 1"))["cost"], "0.5");
    assert_eq!(guest.json("lease update run --extend 2h --dry-run")["cost"], "1");
    assert_eq!(guest.funds(), ["100", "0.5", "99.5"]);

    site.ok("market create club --rule dynamic --members owner other --min-price 2 --starting-grant 5");
    owner.ok("offer create spot --market club --node n1 --end 2091-01-01 --price 1");
    guest.refused("market show club", "there is no market");
    guest.refused(&format!("lease create more --node n1 {LATER} --max-price 9"), "has not offered it");
    assert_eq!(other.json(&format!("lease create more --nodes 1 {LATER} --max-price 9"))["cost"], "4");
    assert_eq!(other.funds(), ["105", "4", "101"]);
    site.refused("market delete club", "1 offers");
    site.ok("market update club --open");
    assert_eq!(guest.funds()[0], "105");
    site.assert_sound();
}
