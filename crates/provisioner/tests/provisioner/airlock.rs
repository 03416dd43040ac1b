//! Berths whose stage is examined.

use crate::agent::Agent;
use crate::berths::{berth, order, plug};
use crate::network::{add_bridge, in_namespaces, start_switch};
use crate::rig::{Machine, UNIFIED};
use crate::site::Site;
use crate::witness::{expected, trust};
use rackshare_api::provisioning::*;
use rackshare_facts::Hardware;
use rackshare_stage::{Answer, Order};

const OTHER_BOOT: &[u8] = include_bytes!("../../../attest/tests/boots/efi-stub.log");

async fn examination(site: &mut Site, berth: &Berth) -> Examination {
    match site.news_but_presence(berth).await {
        BerthNews::Examined(examination) => *examination,
        other => panic!("{other:?}"),
    }
}

async fn describe(agent: &mut Agent) {
    assert!(matches!(agent.hear().await, Order::Discover { .. }));
    agent.say(&Answer::Discovered(Box::new(Hardware { cores: 8, ..Hardware::default() }))).await;
}

async fn refusal(site: &mut Site, berth: &Berth, agent: &mut Agent) -> String {
    describe(agent).await;
    match examination(site, berth).await.verdict {
        Verdict::Refused { reason, hardware: Some(hardware), .. } if hardware.cores == 8 => reason,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_waiting_stage_is_examined_again_whenever_the_policy_changes() {
    in_namespaces(async {
        let (mut site, _) = Site::start(start_switch().await).await;
        add_bridge().await;
        site.send(Work { trust: trust(1, &[]), ..Work::default() });
        let (mut machine, mut berth) = (Machine::boot(UNIFIED), berth(100, Some(Chores::default())));
        site.open_berth(&berth).await;
        let mut agent = Agent::connect(&plug("g1", 100).await, "a").await;
        describe(&mut agent).await;
        assert!(matches!(site.news_but_presence(&berth).await, BerthNews::Done { .. }));

        (berth.chores, berth.expected) = (None, Some(expected(&mut machine)));
        site.open_berth(&berth).await;
        agent.prove(&mut machine).await;
        let first = examination(&mut site, &berth).await;
        assert_eq!((first.verdict, first.evidence.is_some()), (Verdict::Unjudged { flaw: None }, true));

        site.send(Work { trust: trust(2, &[UNIFIED]), ..Work::default() });
        agent.prove(&mut machine).await;
        let second = examination(&mut site, &berth).await;
        assert_eq!((second.edition, second.verdict), (2, Verdict::Passed { variant: "good".into() }));

        site.send(Work { trust: trust(3, &[OTHER_BOOT]), ..Work::default() });
        agent.prove(&mut machine).await;
        assert!(refusal(&mut site, &berth, &mut agent).await.starts_with("changed_"));
    });
}

#[test]
fn one_airlock_waits_for_no_other_and_a_refused_stage_gets_no_chore() {
    in_namespaces(async {
        let (mut site, _) = Site::start(start_switch().await).await;
        add_bridge().await;
        let (mut own, mut stranger) = (Machine::boot(UNIFIED), Machine::boot(UNIFIED));
        let (expected, chores) = (Some(expected(&mut own)), Some(Chores { erase: true, ..Chores::default() }));
        let berths = [100, 101, 102].map(|vlan| Berth { expected: expected.clone(), ..berth(vlan, chores.clone()) });
        site.send(Work { trust: trust(1, &[UNIFIED]), berths: berths.iter().map(order).collect(), ..Work::default() });
        let mut agents = Vec::new();
        for (berth, name) in berths.iter().zip(["g1", "g2", "g3"]) {
            assert_eq!(site.news_but_presence(berth).await, BerthNews::Open);
            agents.push(Agent::connect(&plug(name, berth.vlan).await, name).await);
        }

        agents[2].identify(&mut stranger).await;
        assert_eq!(refusal(&mut site, &berths[2], &mut agents[2]).await, "other_tpm");
        agents[1].obey(Order::Identify, Answer::Done).await;
        assert_eq!(refusal(&mut site, &berths[1], &mut agents[1]).await, "malformed");
        assert!(agents[1].is_left_waiting().await && agents[2].is_left_waiting().await);

        agents[0].prove(&mut own).await;
        assert!(matches!(examination(&mut site, &berths[0]).await.verdict, Verdict::Passed { .. }));
        assert_eq!(agents[0].hear::<Order>().await, Order::Erase);

        // The site drops a verdict that has crossed a change of policy.
        site.send(Work { trust: trust(2, &[UNIFIED]), ..Work::default() });
        agents[1].obey(Order::Identify, Answer::Failed { reason: "the TPM is busy".into() }).await;
        let news = site.news_but_presence(&berths[1]).await;
        assert_eq!(news, BerthNews::Failed { reason: "it gave no proof of its boot: the TPM is busy".into() });
    });
}
