//! What a webhook gets, and when.

use crate::receivers::{Certificate, Message, Receiver};
use crate::{ALLOW_LOOPBACK, site_with_nodes};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::{Value, json};

fn payload(message: &Message) -> Value {
    serde_json::from_str(&message.body).unwrap()
}

/// Each as `TYPE PROJECT/LEASE`.
fn gist(messages: &[Message]) -> Vec<String> {
    let line = |it: Value| format!("{} {}/{}", it["type"], it["data"]["project"], it["data"]["name"]).replace('"', "");
    messages.iter().map(payload).map(line).collect()
}

/// As the manual tells a receiver to check.
fn is_signed(message: &Message, secret: &Value) -> bool {
    let decode = |text: &str, prefix| BASE64_STANDARD.decode(text.strip_prefix(prefix).unwrap()).unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &decode(secret.as_str().unwrap(), "whsec_"));
    let Message { headers, body, .. } = message;
    let signed = format!("{}.{}.{body}", headers["webhook-id"], headers["webhook-timestamp"]);
    hmac::verify(&key, signed.as_bytes(), &decode(&headers["webhook-signature"], "v1,")).is_ok()
}

#[test]
fn a_lease_is_announced_at_its_start_before_its_end_and_at_its_end() {
    let (site, all, last) = (site_with_nodes(ALLOW_LOOPBACK), Receiver::web(None), Receiver::web(None));
    let physics = site.project("physics");
    let secret = physics.json(&format!("subscription create all --webhook {}/in?k=1", all.url()))["secret"].take();
    physics.ok(&format!("subscription create last --webhook {} --on end", last.url()));
    site.ok("policy set reminder=1h");
    let lease = physics.json("lease create run --node n1 --for 2h");
    assert_eq!(physics.await_sent("all")["problem"], Value::Null);
    assert_eq!(gist(&all.messages()), ["lease.start physics/run"]);
    physics.ok("lease update run --end +30m");
    all.await_messages(2);
    physics.ok("lease update run --end +2s");
    let ended = &last.await_messages(1)[0];
    physics.await_sent("all");

    let messages = all.messages();
    let mut heard = gist(&messages);
    heard.dedup();
    assert_eq!(heard, ["start", "before_end", "end"].map(|event| format!("lease.{event} physics/run")));
    assert!(messages.iter().all(|message| is_signed(message, &secret)) && !is_signed(ended, &secret));
    assert_eq!((gist(&last.messages()).len(), &payload(ended)["data"]["detail"]), (1, &json!("expired")));
    let first = &messages[0];
    assert_eq!((&*first.envelope[0], &*first.headers["content-type"]), ("POST /in?k=1 HTTP/1.1", "application/json"));
    let (id, start, end) = (&lease["id"], &lease["start"], &lease["end"]);
    assert_eq!(
        payload(first)["data"],
        json!({"id": id, "name": "run", "project": "physics", "start": start, "end": end, "nodes": ["n1"], "detail": ""})
    );
    site.assert_sound();
}

#[test]
fn messages_wait_in_order_through_failures_and_a_crash() {
    let (mut site, down, up) = (site_with_nodes(ALLOW_LOOPBACK), Receiver::web(None), Receiver::web(None));
    let mut physics = site.project("physics");
    down.answer("503 Busy");
    let secret = physics.json(&format!("subscription create down --webhook {}", down.url()))["secret"].take();
    physics.ok(&format!("subscription create up --webhook {}", up.url()));
    physics.ok("lease create run --nodes 1 --for 1h");
    physics.ok("lease end run");
    assert_eq!(physics.await_problem("subscription show down", "answered 503")["waiting"], 2);
    physics.await_sent("up");
    down.await_messages(2);

    site.crash_into(ALLOW_LOOPBACK, &mut physics);
    down.answer("200 OK");
    assert_eq!(physics.await_sent("down")["problem"], Value::Null);
    let mut messages = down.messages();
    assert!(messages.iter().all(|message| is_signed(message, &secret)));
    messages.dedup_by_key(|message| message.headers["webhook-id"].clone());
    for messages in [messages, up.messages()] {
        assert_eq!(gist(&messages), ["lease.start physics/run", "lease.end physics/run"]);
    }
    site.assert_sound();
}

#[test]
fn gone_gives_a_message_up_and_deleting_drops_those_that_wait() {
    let (site, receiver) = (site_with_nodes(ALLOW_LOOPBACK), Receiver::web(None));
    let physics = site.project("physics");
    receiver.answer("410 Gone");
    physics.ok(&format!("subscription create ci --webhook {}", receiver.url()));
    physics.ok("lease create run --nodes 1 --for 1h");
    assert_eq!(physics.await_problem("subscription show ci", "answered 410")["waiting"], 0);
    assert!(physics.ok("audit").contains("subscription.undelivered"));

    receiver.answer("429 Later\r\nRetry-After: 600");
    physics.ok("lease end run");
    assert_eq!(physics.await_problem("subscription show ci", "answered 429")["waiting"], 1);
    physics.ok("subscription delete ci");
    receiver.answer("200 OK");
    physics.ok(&format!("subscription create ci --webhook {}", receiver.url()));
    physics.ok("lease create next --nodes 1 --for 1h");
    physics.await_sent("ci");
    assert_eq!(gist(&receiver.messages()[1..]), ["lease.end physics/run", "lease.start physics/next"]);
    site.ok("project delete physics --force");
    assert_eq!(site.json("subscription list"), json!([]));
    site.assert_sound();
}

#[test]
fn a_project_gets_nothing_of_anothers() {
    let site = site_with_nodes(ALLOW_LOOPBACK);
    let projects = ["physics", "biology"].map(|name| (name, site.project(name), Receiver::web(None)));
    let made = projects
        .each_ref()
        .map(|(_, admin, receiver)| admin.json(&format!("subscription create ci --webhook {}", receiver.url())));
    projects.iter().for_each(|(_, admin, _)| drop(admin.ok("lease create run --nodes 1 --for 1h")));
    for ((name, admin, receiver), (own, other)) in projects.iter().zip([(&made[0], &made[1]), (&made[1], &made[0])]) {
        let shown = admin.await_sent("ci");
        let messages = receiver.messages();
        assert_eq!(gist(&messages), [format!("lease.start {name}/run")]);
        assert!(is_signed(&messages[0], &own["secret"]) && !is_signed(&messages[0], &other["secret"]));
        assert_eq!(admin.json("subscription list"), json!([shown]));
        admin.refused(&format!("subscription delete {}", other["id"].as_str().unwrap()), "there is no");
    }
    site.assert_sound();
}

#[test]
fn the_secret_is_shown_once_and_the_url_never() {
    let (site, receiver) = (site_with_nodes(ALLOW_LOOPBACK), Receiver::web(None));
    let physics = site.project("physics");
    receiver.answer("500 Broken");
    physics.write("url", format!("http://me:m4rker@127.0.0.1:{}/m4rker?key=m4rker\n", receiver.port));
    let mut create = physics.command("subscription create chat --webhook -");
    let created = create.stdin(std::fs::File::open(physics.home.join("url")).unwrap()).output().unwrap();
    let printed = String::from_utf8(created.stdout).unwrap();
    let secret = printed.split_whitespace().find_map(|word| word.strip_prefix("whsec_")).unwrap();
    assert!(printed.contains(&receiver.url()) && !printed.contains("m4rker"), "{printed}");
    physics.ok("lease create run --nodes 1 --for 1h");
    physics.await_problem("subscription show chat", "answered 500");
    let sent = &receiver.messages()[0];
    assert_eq!(sent.envelope, ["POST /m4rker?key=m4rker HTTP/1.1"]);
    assert_eq!(sent.headers["authorization"], format!("Basic {}", BASE64_STANDARD.encode("me:m4rker")));

    let shown = site.ok("--json subscription list")
        + &physics.ok("subscription show chat")
        + &physics.refused("subscription create x --webhook m4rker", "https://");
    for hidden in [secret, "m4rker"] {
        assert!(!shown.contains(hidden), "{shown}");
        site.assert_keeps_no(hidden);
    }
}

#[test]
fn https_needs_a_certificate_that_the_system_trusts() {
    let (trusted, unknown) = (Certificate::new(), Certificate::new());
    let site = trusted.trusting_site(ALLOW_LOOPBACK);
    let [good, bad] = [("good", &trusted), ("bad", &unknown)].map(|(name, certificate)| {
        let receiver = Receiver::web(Some(certificate));
        site.ok(&format!("subscription create {name} --webhook https://127.0.0.1:{}", receiver.port));
        receiver
    });
    site.ok("lease create run --nodes 1 --for 1h");
    site.await_problem("subscription show bad", "certificate");
    assert_eq!((gist(&good.await_messages(1)), bad.messages().len()), (vec!["lease.start site/run".into()], 0));
}
