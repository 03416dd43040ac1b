//! Attestation as operators and tenants meet it, with stand-ins for the BMC and the provisioner.

use crate::common::{Site, User};
use crate::observe::{shut, text};
use crate::receivers::{ALLOW_LOOPBACK, Receiver};
use crate::secrets::site_with_a_bmc;
use crate::verifier::{MAC, Verifier, evidence};
use rackshare_api::provisioning::{Admission, Launch, Milestone, Report, Standing};
use serde_json::{Value, json};

const MODEL: &str = "Acme/West R1";
const NODE: &str = "/v1/nodes/n1";

/// Its node n1 has been examined once, with no policy.
fn examined(config: &str) -> (Site, Verifier) {
    // While a BMC's name does not resolve, no webhook may lead to loopback.
    let site = site_with_a_bmc("127.0.0.2", &format!("external_provisioner = true\n{config}"));
    site.write("n.csv", format!("name,mac,switch,port\nn1,{MAC},sw1,p1"));
    site.ok("node import n.csv");
    let verifier = Verifier::connect(&site);
    site.ok("node enable n1");
    site.await_state("n1", "free");
    (site, verifier)
}

fn status(user: &User) -> Value {
    user.json("attest status n1")[0].take()
}

/// A model's name has spaces.
fn for_model(user: &User, line: &str, rest: &[&str]) -> Vec<u8> {
    let output = user.command(line).arg(MODEL).args(rest).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

#[test]
fn a_reviewed_boot_is_approved_published_and_withdrawn() {
    let (site, verifier) = examined("");
    let a = site.project("a");
    assert_eq!([&status(&a)["verdict"], &status(&a)["model"]], ["unjudged", MODEL]);
    a.refused("lease create run --nodes 1 --for 1h --attest", "no node here is attestable");
    a.refused("attest evidence n1", "for its holder");

    assert!(site.ok("attest review n1").contains("command line"));
    let digest = text(&site.json("attest review n1")["digest"]);
    site.refused("attest approve n1 --name stub", "attest maker add");
    site.refused("attest approve n1 --name stub --uncertified --reviewed 00", "not the one that was reviewed");
    site.ok(&format!("attest approve n1 --name stub --uncertified --reviewed {digest}"));
    site.refused("attest approve n1 --name again --uncertified", "approved already, as stub");
    let trust = verifier.until("it has the policy", |mind| mind.trust.clone().filter(|it| !it.policies.is_empty()));
    assert!(trust.policies[MODEL].uncertified && site.files_holding(&trust.key.0).is_empty());

    a.ok("lease create run --nodes 1 --for 1h --attest --wait");
    a.ok("attest evidence n1 -o evidence.json");
    a.write("policy.json", for_model(&a, "attest policy", &[]));
    let published = a.json("node show n1")["attestation"].take();
    let checked = a.json(&format!("attest check evidence.json --policy policy.json --tpm {}", text(&published["tpm"])));
    assert_eq!([&published["verdict"], &published["variant"], &checked["variant"]], ["passed", "stub", "stub"]);

    assert_eq!(a.json("lease turn-down run n1 --reason unlike-ours")["state"], "ended");
    site.await_state("n1", "free");
    assert!(site.ok("doctor --json").contains("unlike-ours"));
    for_model(&site, "attest withdraw", &["stub"]);
    assert_eq!((a.json("attest policy"), status(&a)["verdict"].take()), (json!([]), json!("stale")));
    site.assert_sound();
}

#[test]
fn makers_are_added_in_either_form_and_a_refusal_is_explained_to_operators_alone() {
    let (site, verifier) = examined("");
    let [first, second] = ["one", "two"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    site.write("first.pem", first.cert.pem());
    site.write("second.der", second.cert.der());
    site.write("both.pem", first.cert.pem() + &first.signing_key.serialize_pem());
    site.refused("attest maker add both.pem", "private key");
    site.refused("attest maker add n.csv", "not a certificate");
    site.ok("attest maker add first.pem second.der first.pem");
    let a = site.project("a");
    let listed = a.ok("attest maker list --pem");
    assert_eq!(listed.replacen(&first.cert.pem(), "", 1), second.cert.pem());
    let makers = a.json("attest maker list");
    let unwanted = makers.as_array().unwrap().iter().find(|maker| maker["pem"] == first.cert.pem()).unwrap();
    site.ok(&format!("attest maker remove {:.8}", text(&unwanted["sha256"])));
    verifier.until("it has the second", |mind| mind.trust.clone().filter(|it| it.makers == [second.cert.pem()]));

    site.ok("attest approve n1 --name stub --uncertified");
    verifier.mind().refuses = Some("the kernel has changed".into());
    a.refused("lease create run --node n1 --for 1h --wait", "quarantined");
    for line in ["node show n1", "attest status", "doctor --json", "audit"] {
        assert!(site.ok(line).contains("the kernel has changed"), "{line}");
    }
    assert_eq!((status(&a)["verdict"].take(), status(&a)["message"].take()), (json!("refused"), Value::Null));
    verifier.mind().refuses = None;
    site.ok("node clean n1");
    a.await_field(NODE, "/state", "leased");
    site.assert_sound();
}

/// The project a runs n1 from an encrypted image, watched, and it has passed.
fn guarded(config: &str, flags: &str) -> (Site, Verifier, User) {
    let (site, verifier) = examined(config);
    site.ok("attest approve n1 --name stub --uncertified");
    let a = site.project("a");
    a.ok("volume create blank --size 1M");
    a.ok("volume snapshot blank sealed");
    a.write("key", "\u{feff}m4rker-key\n");
    a.write("payload", "m4rker-payload");
    a.ok(&format!("lease create run --nodes 1 --for 1h --image sealed --disk-key key --payload payload {flags}"));
    verifier.guard(|_| true);
    let admission = Admission { variant: "stub".into(), unexpected: false, record: "r".into(), evidence: evidence() };
    verifier.tell(|export, epoch, attempt| Report::Admitted { export, epoch, attempt, admission: admission.into() });
    verifier.tell(|export, _, attempt| Report::Progress { export, attempt, milestone: Milestone::Ssh });
    verifier.mind().standing = Some(Standing::Passed);
    verifier.tell(|export, epoch, attempt| Report::Watched { export, epoch, attempt, standing: Standing::Passed });
    a.await_field(NODE, "/attestation/verdict", "passed");
    (site, verifier, a)
}

#[test]
fn secrets_reach_only_the_provisioner_and_an_alarm_only_the_tenant() {
    let (site, verifier, a) = guarded("", "--cut-off");
    let guard = verifier.guard(|guard| guard.record.is_some());
    assert_eq!(
        (guard.passphrase.unwrap().0, guard.payload.unwrap().0),
        ("\u{feff}m4rker-key\n".into(), "m4rker-payload".into())
    );
    assert_eq!(guard.mesh.unwrap().to_string(), a.json("lease show run")["id"]);
    assert!(matches!(verifier.mind().host.as_ref().unwrap().1.launch, Launch::Kernel { .. }));

    let largest = format!("{:064x}  /usr/bin/{:052}\n", 1, 0).repeat(8192);
    a.write("largest", &largest);
    a.ok("lease update run --allow largest");
    verifier.guard(|guard| *guard.watch.as_ref().unwrap().allowed == largest);
    a.send("PATCH /v1/leases/run", json!({"allow": largest + "#"})).problem(400, "at most 1 MiB");
    a.send("PATCH /v1/leases/run", json!({"allow": "\nbash"})).problem(400, "line 2");
    a.refused("image delete sealed", "--watch");
    let later = json!({"name": "next", "start": "2090-01-01T00:00:00Z", "duration_s": 60, "nodes": [{"count": 1}], "payload": "m4rker"});
    a.attempt("POST /v1/leases", "Idempotency-Key: k\r\n", later.to_string()).unwrap().expect(201);

    let standing = Standing::Failed { reason: "not_allowed".into(), message: "/tmp/x ran".into() };
    verifier.tell(|export, epoch, attempt| Report::Watched { export, epoch, attempt, standing });
    verifier.guard(|guard| guard.failure.is_some());
    a.await_field(NODE, "/status/networks_pending", false);
    assert_eq!((status(&a)["verdict"].take(), site.carried("n1")), (json!("failed"), shut()));
    assert!(a.json("lease show run")["state"] == "degraded" && a.trail("run").contains(&"lease.alarm".into()));
    let seen = status(&site.project("b"));
    assert_eq!(
        json!([seen["verdict"], seen["watched"], seen["cut_off"], seen["at"]]),
        json!(["passed", false, false, null])
    );
    site.assert_sound();

    a.ok("node power n1 cycle");
    verifier.guard(|guard| guard.failure.is_none() && guard.record.is_none());
    assert_ne!(site.carried("n1"), shut());
    for seen in [json!(site.everything()).to_string(), site.log(), a.ok("lease show run")] {
        assert!(!seen.contains("m4rker"), "{seen}");
    }
    assert_eq!(site.files_holding("m4rker"), Vec::<std::path::PathBuf>::new());
    site.assert_sound();
}

#[test]
fn alarms_and_an_all_clear_reach_the_tenants_webhook_and_mail() {
    let (web, mail) = (Receiver::web(None), Receiver::mail(None));
    let (site, verifier, a) = guarded(&(mail.smtp() + ALLOW_LOOPBACK), "--watch");
    a.ok(&format!("subscription create pager --webhook {} --on alarm,all-clear", web.url()));
    a.ok("subscription create team --email team@example.org --on alarm,all-clear");

    verifier.mind().standing = None;
    let failed = Standing::Failed { reason: "not_allowed".into(), message: "/tmp/x ran".into() };
    let (alarm, all_clear) = ("has an attestation alarm", "has a node that passes its attestation again");
    let news = [
        (Standing::Silent, "lease.alarm", alarm, "n1 has stopped answering its verifier"),
        (Standing::Passed, "lease.all_clear", all_clear, "n1 passes its attestation again"),
        (failed, "lease.alarm", alarm, "n1 has failed its attestation: /tmp/x ran"),
    ];
    for (earlier, (standing, kind, subject, detail)) in news.into_iter().enumerate() {
        verifier.tell(|export, epoch, attempt| Report::Watched { export, epoch, attempt, standing });
        let posted: Value = serde_json::from_str(&web.await_messages(earlier + 1)[earlier].body).unwrap();
        assert_eq!([&posted["type"], &posted["data"]["name"], &posted["data"]["detail"]], [kind, "run", detail]);
        let letter = &mail.await_messages(earlier + 1)[earlier];
        assert_eq!(letter.headers["subject"], format!("The lease a/run {subject}"));
        assert!(letter.envelope.contains(&"RCPT TO:<team@example.org>".into()));
        assert!(letter.body.replace("=\n", "").contains(detail), "{}", letter.body);
    }
    site.assert_sound();
}

#[test]
fn at4_a_verdict_is_stale_while_its_verifier_is_not_heard() {
    let (mut site, verifier, mut a) = guarded("", "--watch");
    verifier.mind().is_mute = true;
    a.await_field(NODE, "/attestation/verdict", "stale");
    verifier.mind().is_mute = false;
    a.await_field(NODE, "/attestation/verdict", "passed");

    verifier.mind().is_mute = true;
    verifier.mind().standing = None;
    site.crash([&mut a]);
    assert_eq!(status(&a)["verdict"], "stale");
    verifier.mind().is_mute = false;
    a.await_field(NODE, "/attestation/message", "it has not proved yet what it runs");
    verifier.tell(|export, epoch, attempt| Report::Watched { export, epoch, attempt, standing: Standing::Passed });
    a.await_field(NODE, "/attestation/verdict", "passed");
    assert!(!a.trail("run").contains(&"lease.alarm".into()));
    site.assert_sound();
}

#[test]
fn a_refused_start_is_shown_with_its_evidence_and_quarantines_nothing() {
    let (site, verifier, a) = guarded("", "--watch");
    let (reason, message, evidence) = ("changed_firmware".into(), "it differs".into(), json!({"later": 1}).into());
    verifier.tell(|export, epoch, attempt| Report::StartRefused { export, epoch, attempt, reason, message, evidence });
    let node = a.await_field(NODE, "/attestation/verdict", "refused");
    assert_eq!([&node["state"], &node["attestation"]["message"]], ["leased", "it differs"]);
    assert_eq!(a.json("attest evidence n1"), json!({"later": 1}));
    site.assert_sound();
}
