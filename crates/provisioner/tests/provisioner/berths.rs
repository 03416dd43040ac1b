//! Nodes in the boot stage, each alone on its VLAN.

use crate::agent::{Agent, hello};
use crate::legs::{legs, open_node};
use crate::network::{Guest, add_bridge, in_namespaces, run, start_switch};
use crate::site::{Site, export, host, serve};
use crate::stage::STAGE_KERNEL;
use rackshare_api::provisioning::*;
use rackshare_facts::{Architecture, BootMenu, Erasure, Hardware};
use rackshare_provisioner::Config;
use rackshare_stage::{Answer, Order};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

pub(crate) fn berth(vlan: u16, chores: Option<Chores>) -> Berth {
    Berth {
        id: Uuid::new_v4(),
        vlan,
        name: "n1".into(),
        macs: vec!["52:54:00:00:00:01".into()],
        expected: None,
        chores,
    }
}

pub(crate) fn order(berth: &Berth) -> BerthOrder {
    BerthOrder::Serve(Box::new(berth.clone()))
}

fn present(boot_id: &str) -> BerthNews {
    BerthNews::Present { boot_id: boot_id.into() }
}

pub(crate) async fn plug(name: &'static str, vlan: u16) -> Guest {
    Guest::plug(name, vlan, &Host { address: BERTH_ADDRESS, ..host(9, vlan) }).await
}

impl Site {
    fn order_berth(&self, order: BerthOrder) {
        self.send(Work { berths: vec![order], ..Work::default() });
    }

    /// The next that was reported, so that their order is checked.
    async fn news(&mut self, of: &Berth) -> BerthNews {
        let news = |report: &Report| match report {
            Report::Berth { berth, news } if *berth == of.id => Some(news.clone()),
            _ => None,
        };
        self.find("a berth's news", news).await
    }

    pub(crate) async fn news_but_presence(&mut self, of: &Berth) -> BerthNews {
        loop {
            match self.news(of).await {
                BerthNews::Present { .. } => {}
                news => return news,
            }
        }
    }

    pub(crate) async fn open_berth(&mut self, berth: &Berth) {
        self.order_berth(order(berth));
        assert_eq!(self.news(berth).await, BerthNews::Open);
    }

    async fn close_berth(&mut self, berth: &Berth) {
        self.order_berth(BerthOrder::Close { berth: berth.id });
        assert_eq!(self.news(berth).await, BerthNews::Closed);
    }

    async fn berth_failure(&mut self, berth: &Berth) -> String {
        match self.news_but_presence(berth).await {
            BerthNews::Failed { reason } => reason,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_berth_serves_the_stage_has_the_chores_done_once_and_hangs_up() {
    in_namespaces(async {
        let (mut site, site_hello) = Site::start(start_switch().await).await;
        let sha256 = run("sha256sum /run/stage/x86_64/SHA256SUMS").await[..64].to_owned();
        assert_eq!(site_hello.stages, [StageBuild { architecture: Architecture::X86_64, sha256 }]);
        add_bridge().await;
        let menu = BootMenu { order: vec![1], ..BootMenu::default() };
        let berth = berth(
            100,
            Some(Chores { erase: true, boot_menu: Some(menu.clone()), scrub: true, lldp_wait_s: 3, known_disks: None }),
        );
        site.open_berth(&berth).await;

        let guest = plug("g1", 100).await;
        assert_eq!(guest.lease().await.unwrap(), "198.18.255.254/16 n1 undionly.kpxe");
        assert_eq!(guest.command_line().await.unwrap(), "quiet");
        assert_eq!(guest.fetch("kernel").await, STAGE_KERNEL.as_bytes());
        assert!(guest.attempt("busybox nc -w 20 198.18.0.1 3260 -e true").await.is_none());

        // It restarts in mid-chore, without hanging up.
        let mut first = Agent::connect(&guest, "a").await;
        assert_eq!((first.hear::<Order>().await, site.news(&berth).await), (Order::Erase, present("a")));
        let mut agent = Agent::connect(&guest, "b").await;
        assert_eq!(site.news(&berth).await, present("b"));
        assert!(first.is_hung_up_on().await);
        let erased = vec![Erasure { disk: "S1".into(), method: "overwrite".into() }];
        let hardware = Box::new(Hardware { cores: 8, ..Hardware::default() });
        agent.obey(Order::Erase, Answer::Erased { disks: erased.clone() }).await;
        agent.obey(Order::RestoreBootMenu(menu), Answer::Done).await;
        agent.obey(Order::Scrub, Answer::Done).await;
        agent
            .obey(Order::Discover { lldp_wait_s: 3, macs: berth.macs.clone() }, Answer::Discovered(hardware.clone()))
            .await;
        let done = BerthNews::Done { boot_id: "b".into(), hardware, erased };
        assert_eq!(site.news_but_presence(&berth).await, done);

        let mut agent = Agent::connect(&guest, "c").await;
        assert_eq!(site.news(&berth).await, present("c"));
        assert!(agent.is_left_waiting().await);
        site.reconnect_with(Work { berths: vec![order(&berth)], ..Work::default() }).await;
        for news in [BerthNews::Open, done, present("c")] {
            assert_eq!(site.news(&berth).await, news);
        }
        site.open_berth(&Berth { chores: None, ..berth.clone() }).await;
        assert_eq!(site.news(&berth).await, present("c"));

        site.close_berth(&berth).await;
        assert!(agent.is_hung_up_on().await);
        assert_eq!(legs(site_hello.id).await, [""; 0]);
    });
}

#[test]
fn a_chore_fails_on_a_refusal_or_a_wrong_answer_and_none_follows() {
    in_namespaces(async {
        let (mut site, _) = Site::start(start_switch().await).await;
        add_bridge().await;
        let guest = plug("g1", 100).await;
        for (answer, reason) in [
            (r#"{"is":"failed","reason":"S1 is\nfrozen"}"#.to_owned(), "cannot erase the disks: S1 is frozen"),
            (r#"{"is":"done"}"#.into(), "does not fit the order"),
            ("erased".into(), "not an answer"),
            (" ".repeat(1 << 20), "too long"),
        ] {
            let berth = berth(100, Some(Chores { erase: true, scrub: true, ..Chores::default() }));
            site.open_berth(&berth).await;
            let mut agent = Agent::connect(&guest, "a").await;
            assert_eq!(agent.hear::<Order>().await, Order::Erase);
            agent.0.write_all((answer + "\n").as_bytes()).await.unwrap();
            let failure = site.berth_failure(&berth).await;
            assert!(failure.contains(reason), "{failure}");
            site.close_berth(&berth).await;
            assert!(agent.is_hung_up_on().await);
        }

        let berth = berth(100, Some(Chores::default()));
        site.open_berth(&berth).await;
        let mut outdated = Agent::greet(&guest, &rackshare_stage::Hello { version: 0, ..hello("a") }).await;
        assert!(outdated.is_hung_up_on().await);
        for _ in 0..3 {
            Agent::connect(&guest, "a").await.hear::<Order>().await;
        }
        assert!(site.berth_failure(&berth).await.contains("broke"));
    });
}

#[test]
fn a_berth_shares_its_vlan_with_nothing_and_is_withdrawn_when_unlisted() {
    in_namespaces(async {
        let (mut site, hello) = Site::start(start_switch().await).await;
        add_bridge().await;
        let (first, second) = (berth(100, None), berth(200, None));
        site.open_berth(&first).await;
        let mut agent = Agent::connect(&plug("g1", 100).await, "a").await;
        assert_eq!(site.news(&first).await, present("a"));

        let intruder = export(site.volume().await, Holder::Node(host(1, 100)));
        site.order_exports(&[serve(&intruder)]);
        assert!(site.failure(intruder.id).await.contains("other use"));
        site.close(intruder.id).await;
        let node = open_node(&mut site, &host(2, 200)).await;
        site.order_berth(order(&second));
        assert!(matches!(site.news(&second).await, BerthNews::Unserved { .. }));
        assert_eq!(legs(hello.id).await, ["100", "200"]);
        site.close(node.id).await;
        assert_eq!(site.news(&second).await, BerthNews::Open);

        site.reconnect_with(Work { berths: vec![order(&second)], ..Work::default() }).await;
        assert!(agent.is_hung_up_on().await);
        site.close_berth(&first).await;
        assert_eq!(legs(hello.id).await, ["200"]);
        site.stop_provisioner().await;
        assert_eq!(legs(hello.id).await, [""; 0]);
    });
}

#[test]
#[ignore = "waits out half a minute of silence"]
fn an_agent_that_falls_silent_has_failed_and_one_that_leaves_is_gone() {
    in_namespaces(async {
        let (mut site, _) = Site::start(start_switch().await).await;
        add_bridge().await;
        let (busy, idle) = (berth(100, Some(Chores::default())), berth(200, None));
        site.open_berth(&busy).await;
        site.open_berth(&idle).await;
        let (_silent, guest) = (Agent::connect(&plug("g1", 100).await, "a").await, plug("g2", 200).await);
        drop(Agent::connect(&guest, "b").await);
        assert!(site.berth_failure(&busy).await.contains("said nothing"));
        assert_eq!(site.news_but_presence(&idle).await, BerthNews::Gone);
        let _back = Agent::connect(&guest, "b").await;
        assert_eq!(site.news(&idle).await, present("b"));
    });
}

#[tokio::test]
async fn without_a_leg_a_berth_is_unserved_and_still_closes() {
    let (mut site, _) = Site::start(Config::default()).await;
    let berth = berth(100, None);
    site.order_berth(order(&berth));
    assert!(matches!(site.news(&berth).await, BerthNews::Unserved { reason } if reason.contains("`leg`")));
    site.close_berth(&berth).await;
}
