//! Users, roles, tokens and projects, and when access ends.

use crate::common::Site;
use crate::observe::{shut, text};
use serde_json::json;

#[test]
fn au2_a_console_closes_with_its_lease_and_the_next_tenant_sees_none_of_it() {
    let site = Site::with_nodes(1);
    let (a, b) = (site.project("a"), site.project("b"));
    a.ok("lease create run --node n1 --for 1h --wait");
    let mut console = a.open_console("n1");
    console.await_echo("what a typed");
    assert!(a.ok("node console n1 --log").contains("what a typed"));
    a.ok("lease update run --end +3s");
    console.await_close();
    a.send("GET /v1/nodes/n1/console", "").problem(403, "not in one of your leases");

    b.ok("lease create run --node n1 --for 1h --wait");
    b.open_console("n1").await_echo("what b typed");
    let log = b.ok("node console n1 --log");
    assert!(log.contains("what b typed") && !log.contains("what a typed"), "{log}");
    a.send("GET /v1/nodes/n1/console/log", "").problem(403, "not in one of your leases");
    site.assert_sound();
}

#[test]
fn a_console_closes_when_its_token_is_revoked_or_expires_or_its_user_is_demoted() {
    let site = Site::with_nodes(1);
    let a = site.project("a");
    a.ok("lease create run --node n1 --for 1h --wait");
    site.ok("user create ada");
    a.ok("project add-member a ada --role member");
    let mut bystander = a.open_console("n1");
    for (token, ending, status) in [
        (json!({"project": "a", "name": "doomed"}), "token revoke doomed", 401),
        (json!({"project": "a", "lifetime_s": 3}), "whoami", 401),
        (json!({"user": "ada"}), "project add-member a ada --role viewer", 403),
    ] {
        let bearer = site.with_token(&text(&site.send("POST /v1/tokens", token).expect(201)["token"]));
        let mut console = bearer.open_console("n1");
        a.ok(ending);
        console.await_close();
        bearer.send("GET /v1/nodes/n1/console/log", "").problem(status, "");
    }
    bystander.await_echo("still here");
    site.assert_sound();
}

#[test]
fn a_user_has_a_role_in_each_project_and_their_tokens_go_with_it() {
    let site = Site::empty();
    for line in ["project create a", "project create b", "user create ada", "project add-member a ada --role admin"] {
        site.ok(line);
    }
    site.ok("project add-member b ada --role viewer");
    let ada = site.issue("--user ada");
    assert_eq!(ada.get("/v1/whoami")["projects"], json!({"a": "admin", "b": "viewer"}));
    ada.refused("network create net", "--project");
    ada.refused("network create net --project b", "role member");
    ada.ok("network create net --project a");

    let child = ada.issue("--project a");
    let grandchild = child.send("POST /v1/tokens", json!({"lifetime_s": u32::MAX})).expect(201);
    assert_eq!(grandchild["expires"], ada.get("/v1/whoami")["token"]["expires"]);
    site.ok("project add-member a ada --role member");
    child.refused("whoami", "revoked");
    site.with_token(&text(&grandchild["token"])).refused("whoami", "revoked");
    ada.ok("whoami");
    site.ok("user delete ada");
    ada.refused("whoami", "revoked");
    site.assert_sound();
}

#[test]
fn a_tenant_cannot_pass_for_an_operator_in_the_audit_trail() {
    let site = Site::empty();
    let token = site.project("a").send("POST /v1/tokens", json!({"name": "local-operator"})).expect(201);
    site.with_token(&text(&token["token"])).ok("network create net");
    site.ok("network delete net --project a");
    let events = site.items("/v1/events?subject=net");
    assert_ne!(events[0]["actor"], events[1]["actor"]);
    site.assert_sound();
}

#[test]
fn only_an_operator_gives_a_public_image_its_content() {
    let site = Site::empty();
    let a = site.project("a");
    site.send("POST /v1/images", json!({"name": "shared", "project": "a", "public": true})).expect(201);
    a.send("PUT /v1/images/shared/content", "the tenant's own").problem(403, "operators");
    site.send("PUT /v1/images/shared/content", "the operator's").expect(200);
    assert!(site.project("b").send("GET /v1/images/shared/content", "").text.starts_with("the operator's"));
    site.assert_sound();
}

#[test]
fn deleting_a_project_by_force_cleans_up_after_it_and_harms_no_other() {
    let site = Site::with_nodes(2);
    site.add_image();
    let (a, b) = (site.project("a"), site.project("b"));
    a.ok("lease create run --node n1 --for 1h --image base --wait");
    a.ok("lease create later --node n1 --start +2h --for 1h --image base");
    for line in ["volume create v --image base", "volume export v", "network create net", "network share net b"] {
        a.ok(line);
    }
    b.ok("lease create run --node n2 --for 1h --image base --wait");
    let alone = site.carried("n2");
    b.ok("network attach net n2 --tagged --wait");

    site.refused("project delete a", "--force");
    site.ok("project delete a --force");
    a.refused("whoami", "revoked");
    site.await_state("n1", "free");
    b.await_field("/v1/nodes/n2", "/status/networks_pending", false);
    assert_eq!([site.carried("n1"), site.carried("n2")], [shut(), alone]);
    assert_eq!([site.items("/v1/leases").len(), site.items("/v1/volumes").len()], [1, 1]);

    let namesake = site.project("a");
    assert!(namesake.items("/v1/leases?all=true").is_empty() && namesake.trail("run").is_empty());
    site.assert_sound();
}

#[test]
fn pages_hold_everything_once_while_things_come_and_go() {
    let site = Site::with_nodes(7);
    for n in 1..=7 {
        site.ok(&format!("lease create l{n} --nodes 1 --start +1h --for 1h"));
    }
    site.ok("lease end l2");
    site.ok("lease end l5");
    for list in [
        "/v1/nodes?filter=cpus%3E8",
        "/v1/leases?all=true",
        "/v1/leases?all=false",
        "/v1/events?subject=l2",
        "/v1/events?",
    ] {
        let (whole, mut page, mut paged) = (site.items(list), site.get(&format!("{list}&limit=2")), Vec::new());
        loop {
            paged.extend(page["items"].as_array().unwrap().iter().cloned());
            let Some(next) = page["next"].as_str() else { break };
            page = site.get(&format!("{list}&limit=2&after={next}"));
        }
        assert_eq!(paged, whole, "{list}");
    }
    for name in ["a", "b", "c"] {
        site.ok(&format!("user create {name}"));
    }
    let next = text(&site.get("/v1/users?limit=2")["next"]);
    site.ok("user delete b");
    site.ok("user delete a");
    assert_eq!(site.items(&format!("/v1/users?after={next}"))[0]["name"], "c");
    site.assert_sound();
}
