use crate::rack::{Rack, Server, named};
use rackshare_core::model::NodeState;

fn after_a_tenant(rack: &mut Rack, mischief: impl FnOnce(&mut Server)) {
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    mischief(rack.server("n1"));
    rack.end("x");
}

#[test]
fn bios_settings_are_put_back_also_those_that_were_left_waiting() {
    let mut rack = Rack::with_nodes(1);
    for waits in [false, true] {
        after_a_tenant(&mut rack, |server| {
            _ = if waits { &mut server.waiting } else { &mut server.setup.bios }.insert("Turbo".into(), "Off".into())
        });
        assert_eq!(
            (rack.machine("n1").state(), rack.server("n1").setup.bios["Turbo"].as_str()),
            (NodeState::Free, "On")
        );
    }
    assert_eq!(rack.logged("node.tampered"), ["the BIOS setting Turbo is Off"; 2]);
}

#[test]
fn an_owners_own_settings_become_the_baseline() {
    let mut rack = Rack::new();
    rack.enrol(|spec, _| spec.owner = Some("a".into()));
    after_a_tenant(&mut rack, |server| _ = server.setup.bios.insert("Turbo".into(), "Off".into()));
    assert_eq!(rack.machine("n1").upkeep.baseline.as_ref().unwrap().bios["Turbo"], "Off");
}

#[test]
fn a_new_bmc_account_sets_the_node_aside_until_it_is_gone_or_accepted() {
    let mut rack = Rack::with_nodes(1);
    after_a_tenant(&mut rack, |server| _ = server.setup.accounts.insert("mallory".into()));
    for _ in 0..2 {
        assert!(rack.quarantine("n1").starts_with("the BMC account mallory is new"), "{}", rack.quarantine("n1"));
        rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", false));
        rack.settle();
    }
    rack.server("n1").setup.accounts.remove("mallory");
    rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", false));
    rack.settle();
    assert_eq!(rack.machine("n1").state(), NodeState::Free);

    after_a_tenant(&mut rack, |server| _ = server.setup.accounts.insert("monitor".into()));
    rack.ok(|txn, actor| txn.accept_hardware(actor, &named("n1")));
    rack.settle();
    after_a_tenant(&mut rack, |_| {});
    assert_eq!(rack.machine("n1").state(), NodeState::Free);
}
