//! Every route in the OpenAPI document, called by everybody.

use crate::common::{Site, User};
use crate::observe::text;
use crate::wire::{Reply, UPGRADE};
use Rule::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Who may call a route on project A's things.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Anybody,
    /// Each is shown only what concerns them.
    AnyToken,
    Viewer,
    Member,
    /// Not even an operator, unless it is one.
    TrueMember,
    /// A member of the project that holds the node. That the node exists is no secret.
    Holder,
    /// Its viewers too.
    HoldingProject,
    Admin,
    /// The others are not even told that it exists.
    AdminUnseen,
    Operator,
    Provisioner,
}

impl Rule {
    /// What A's viewer, A's member and somebody outside A are refused with. None if they are let in.
    fn refusals(self) -> [Option<u16>; 3] {
        match self {
            Anybody | AnyToken => [None; 3],
            Viewer => [None, None, Some(404)],
            Member | TrueMember => [Some(403), None, Some(404)],
            Holder => [Some(403), None, Some(403)],
            HoldingProject => [None, None, Some(403)],
            Admin => [Some(403), Some(403), Some(404)],
            AdminUnseen => [Some(404); 3],
            Operator | Provisioner => [Some(403); 3],
        }
    }
}

/// The route, its rule, a valid body, and what the rightful caller gets when the rows are called in this order.
#[rustfmt::skip]
const ROUTES: &[(&str, Rule, &str, u16)] = &[
    ("GET /v1/health", Anybody, "", 200),
    ("GET /v1/whoami", AnyToken, "", 200),
    ("GET /v1/events", AnyToken, "", 200),
    ("GET /v1/projects", AnyToken, "", 200),
    ("GET /v1/tokens", AnyToken, "", 200),
    ("GET /v1/nodes", AnyToken, "", 200),
    ("GET /v1/nodes/{node}", AnyToken, "", 200),
    ("GET /v1/leases?all=true", AnyToken, "", 200),
    ("GET /v1/networks?all=true", AnyToken, "", 200),
    ("GET /v1/images", AnyToken, "", 200),
    ("GET /v1/volumes", AnyToken, "", 200),
    ("GET /v1/subscriptions", AnyToken, "", 200),
    ("GET /v1/calendar", AnyToken, "", 200),
    ("GET /v1/calendar.ics", AnyToken, "", 200),
    ("GET /v1/calendar/feed", AnyToken, "", 200),
    ("GET /v1/calendar/feeds/{feed}", Anybody, "", 200),
    ("GET /v1/usage", AnyToken, "", 200),
    ("GET /v1/maintenance", AnyToken, "", 200),
    ("GET /v1/policy", AnyToken, "", 200),
    ("GET /v1/stage", AnyToken, "", 200),
    ("PUT /v1/stage/pools/{project}", Operator, r#"{"nodes": 1}"#, 200),
    ("DELETE /v1/stage/pools/{project}", Operator, "", 204),
    ("POST /v1/inventory/accept-hardware", Operator, r#"{"nodes": ["{node}"]}"#, 200),
    ("GET /v1/attestation/approvals", AnyToken, "", 200),
    ("GET /v1/attestation/makers", AnyToken, "", 200),
    // A simulated node has no TPM, so there is no evidence and no approved boot.
    ("GET /v1/attestation/policies/{other}", AnyToken, "", 404),
    ("GET /v1/nodes/{node}/evidence", HoldingProject, "", 404),
    ("GET /v1/nodes/{node}/boot-review", HoldingProject, "", 404),
    ("POST /v1/attestation/approvals", Operator, r#"{"node": "{node}", "name": "x"}"#, 404),
    ("DELETE /v1/attestation/policies/{other}/{node}", Operator, "", 404),
    ("POST /v1/attestation/makers", Operator, r#"{"pem": "x"}"#, 400),
    ("DELETE /v1/attestation/makers/{stream}", Operator, "", 404),
    ("GET /v1/resources", AnyToken, "", 200),
    ("GET /v1/resources/{address}", AnyToken, "", 200),
    ("GET /v1/markets", AnyToken, "", 200),
    ("GET /v1/bids", AnyToken, "", 200),
    ("GET /v1/offers", AnyToken, "", 200),
    ("GET /v1/contracts?all=true", AnyToken, "", 200),
    ("GET /v1/pool", AnyToken, "", 200),
    ("GET /v1/accounts", AnyToken, "", 200),
    ("GET /v1/ledger", AnyToken, "", 200),
    ("GET /v1/chargeback", AnyToken, "", 200),
    ("GET /blazar/v1/leases", AnyToken, "", 200),
    ("GET /blazar/v1/os-hosts", AnyToken, "", 200),
    ("GET /blazar/v1/os-hosts/{node}", AnyToken, "", 200),
    ("GET /blazar/v1/os-hosts/properties?detail=True", AnyToken, "", 200),
    ("GET /blazar/v1/os-hosts/allocations", AnyToken, "", 200),
    ("GET /blazar/v1/os-hosts/{node}/allocation", AnyToken, "", 200),
    ("GET /blazar/v1/floatingips", AnyToken, "", 200),
    ("GET /blazar/v1/floatingips/{address}", AnyToken, "", 200),
    ("GET /blazar/v1/leases/{lease}", Viewer, "", 200),
    ("GET /blazar/v1/leases/{past}", Viewer, "", 200),
    ("POST /blazar/v1/leases?project={project}", Member, r#"{"name": "z", "start_date": "2091-01-01 00:00", "end_date": "2091-01-02 00:00", "reservations": [{"resource_type": "network", "network_name": "z"}]}"#, 201),
    ("PUT /blazar/v1/leases/{lease}", Member, r#"{"end_date": "2089-01-01 00:00"}"#, 200),
    ("DELETE /blazar/v1/leases/{past}", Member, "", 204),
    ("GET /v1/projects/{project}", Viewer, "", 200),
    ("GET /v1/projects/{project}/policy", Viewer, "", 200),
    ("GET /v1/leases/{lease}", Viewer, "", 200),
    ("GET /v1/leases/{past}", Viewer, "", 200),
    ("GET /v1/networks/{network}", Viewer, "", 200),
    ("GET /v1/images/{image}", Viewer, "", 200),
    ("GET /v1/volumes/{volume}", Viewer, "", 200),
    ("GET /v1/subscriptions/{subscription}", Viewer, "", 200),
    ("GET /v1/markets/{market}", Viewer, "", 200),
    ("GET /v1/markets/{market}/depth", Viewer, "", 200),
    ("GET /v1/markets/{market}/prices", Viewer, "", 200),
    ("GET /v1/bids/{bid}", Viewer, "", 200),
    ("DELETE /v1/bids/{bid}", Member, "", 200),
    ("POST /v1/bids?project={project}", Member, r#"{"name": "x", "market": "sealed", "count": 1, "duration_s": 60, "price": "0"}"#, 201),
    ("POST /v1/markets/{auction}/clear", Operator, "", 200),
    ("GET /v1/offers/{offer}", Viewer, "", 200),
    ("GET /v1/contracts/{contract}", Viewer, "", 200),
    ("GET /v1/credits?project={project}", Viewer, "", 200),
    ("GET /v1/feeds", AnyToken, "", 200),
    ("PUT /v1/feeds/content", Operator, "no feed", 400),
    ("GET /v1/scans?project={project}", TrueMember, "", 200),
    ("GET /v1/scan-results?project={project}", TrueMember, "", 200),
    // Nothing has been scanned yet.
    ("GET /v1/scan-results/{volume}?project={project}", TrueMember, "", 404),
    ("GET /v1/scans/{stream}?project={project}", TrueMember, "", 404),
    ("GET /v1/scans/{stream}/report?project={project}", TrueMember, "", 404),
    ("POST /v1/scans?project={project}", TrueMember, r#"{"targets": ["{volume}"]}"#, 202),
    ("DELETE /v1/scans?project={project}", TrueMember, "", 200),
    ("POST /v1/scan-schedules?project={project}", TrueMember, r#"{"name": "n1", "every_s": 3600}"#, 201),
    ("GET /v1/scan-schedules?project={project}", TrueMember, "", 200),
    ("DELETE /v1/scan-schedules/{node}?project={project}", TrueMember, "", 204),
    ("GET /v1/nodes/{node}/console", Holder, "", 101),
    ("GET /v1/nodes/{node}/console/log", Holder, "", 200),
    // Nothing runs on a simulated node.
    ("GET /v1/nodes/{node}/tunnel", Holder, "", 409),
    // It has one NIC.
    ("PUT /v1/nodes/{node}/bond", Holder, "{}", 409),
    ("DELETE /v1/nodes/{node}/bond", Holder, "", 409),
    ("POST /v1/nodes/{node}/power", Holder, r#"{"action": "off"}"#, 202),
    ("PUT /v1/nodes/{node}/boot-device", Holder, r#"{"device": "disk"}"#, 202),
    ("POST /v1/nodes/{node}/boot", Holder, r#"{"image": "{image}"}"#, 202),
    ("PUT /v1/networks/{network}/nodes/{node}", Holder, r#"{"tagged": true}"#, 202),
    ("DELETE /v1/networks/{network}/nodes/{node}", Holder, "", 202),
    ("POST /v1/volumes/{data}/attachments", Member, r#"{"nodes": ["{node}"]}"#, 202),
    ("DELETE /v1/volumes/{data}/attachments/{node}", Member, "", 202),
    ("PUT /v1/resources/{address}/mapping", Holder, r#"{"node": "{node}"}"#, 200),
    ("DELETE /v1/resources/{address}/mapping", Holder, "", 200),
    ("PUT /v1/leases/{lease}/bmc", Member, "", 200),
    ("POST /v1/leases/{lease}/bmc/rotate", Member, "", 200),
    // A node that was chosen by name has no replacement.
    ("POST /v1/leases/{lease}/replace", Member, r#"{"node": "{node}"}"#, 409),
    ("POST /v1/leases/{lease}/turn-down", Member, r#"{"node": "{node}", "reason": ""}"#, 400),
    ("POST /v1/leases/{lease}/release", Member, r#"{"nodes": ["{node}"]}"#, 200),
    ("POST /v1/leases", Member, r#"{"name": "x", "project": "{project}", "duration_s": 600, "nodes": [{"count": 1}]}"#, 201),
    ("PATCH /v1/leases/{lease}", Member, r#"{"end": "2090-01-01T00:00:00Z"}"#, 200),
    ("DELETE /v1/leases/{lease}", Member, "", 200),
    ("DELETE /v1/leases/{past}", Member, "", 200),
    ("POST /v1/networks", Member, r#"{"name": "x", "project": "{project}"}"#, 201),
    ("PUT /v1/networks/{network}/shares/{other}", Admin, "", 200),
    ("DELETE /v1/networks/{network}/shares/{other}", Admin, "", 200),
    ("DELETE /v1/networks/{network}", Member, "", 204),
    ("POST /v1/volumes", Member, r#"{"name": "x", "project": "{project}", "image": "base"}"#, 201),
    // It is neither a snapshot of that volume nor its image.
    ("POST /v1/volumes/{volume}/rollback", Member, r#"{"image": "base"}"#, 400),
    ("PATCH /v1/volumes/{volume}", Member, r#"{"name": "alpha-volume"}"#, 200),
    ("PUT /v1/images/{image}/shares/{other}", Admin, "", 200),
    ("DELETE /v1/images/{image}/shares/{other}", Admin, "", 200),
    ("POST /v1/volumes/{volume}/snapshots", Member, r#"{"name": "y"}"#, 201),
    ("PUT /v1/volumes/{volume}/export", Member, "", 200),
    ("POST /v1/volumes/{volume}/release", Member, "", 202),
    ("DELETE /v1/volumes/{volume}", Member, "", 204),
    ("POST /v1/images", Member, r#"{"name": "x", "project": "{project}"}"#, 201),
    ("POST /v1/uploads", Member, r#"{"name": "x", "project": "{project}"}"#, 200),
    ("GET /v1/images/{draft}/upload", Member, "", 200),
    ("PUT /v1/images/{draft}/content", Member, "a small disk", 200),
    ("GET /v1/images/{image}/content", Member, "", 200),
    ("PATCH /v1/images/{image}", Member, r#"{"user": "debian"}"#, 200),
    ("DELETE /v1/images/{image}", Member, "", 204),
    ("PATCH /v1/projects/{project}", Admin, r#"{"description": "x"}"#, 200),
    ("PUT /v1/projects/{project}/members/{user}", Admin, r#"{"role": "admin"}"#, 200),
    ("DELETE /v1/projects/{project}/members/{user}", Admin, "", 200),
    ("POST /v1/tokens", Admin, r#"{"project": "{project}"}"#, 201),
    ("POST /v1/subscriptions", Admin, r#"{"name": "x", "project": "{project}", "email": "x@example.org", "events": ["idle"]}"#, 201),
    ("DELETE /v1/subscriptions/{subscription}", Admin, "", 204),
    // It owns no node any more.
    ("POST /v1/offers?project={project}", Admin, r#"{"name": "x", "market": "{market}", "end": "2090-01-01T00:00:00Z", "price": "1"}"#, 409),
    ("POST /v1/withdrawals?project={project}", Admin, r#"{"nodes": ["{node}"]}"#, 409),
    ("PATCH /v1/offers/{offer}", Admin, r#"{"price": "2"}"#, 200),
    ("POST /v1/offers/{offer}/recall", Admin, "{}", 200),
    ("DELETE /v1/offers/{offer}", Admin, "", 200),
    ("POST /v1/transfers?project={project}", Admin, r#"{"to": "{other}", "amount": "1"}"#, 200),
    ("GET /v1/tokens/{token}", AdminUnseen, "", 200),
    ("DELETE /v1/tokens/{token}", AdminUnseen, "", 204),
    ("GET /v1/doctor", Operator, "", 200),
    ("POST /v1/markets", Operator, r#"{"name": "x", "rule": "posted"}"#, 201),
    ("PATCH /v1/markets/{market}", Operator, r#"{"max_share": 50}"#, 200),
    // The lender's offer is in it.
    ("DELETE /v1/markets/{market}", Operator, "", 409),
    ("PUT /v1/pool", Operator, r#"{"price": "0"}"#, 200),
    ("POST /v1/projects/{project}/grants", Operator, r#"{"amount": "1"}"#, 200),
    ("PUT /v1/projects/{project}/allowance", Operator, r#"{"amount": "1", "every": "day"}"#, 200),
    ("DELETE /v1/projects/{project}/allowance", Operator, "", 200),
    ("GET /v1/storage", Operator, "", 200),
    ("DELETE /v1/storage/provisioners/{stream}", Operator, "", 404),
    ("GET /v1/users", Operator, "", 200),
    ("POST /v1/users", Operator, r#"{"name": "x"}"#, 201),
    ("GET /v1/users/{user}", Operator, "", 200),
    ("PATCH /v1/users/{user}", Operator, r#"{"operator": true}"#, 200),
    ("DELETE /v1/users/{user}", Operator, "", 204),
    ("GET /v1/switches", Operator, "", 200),
    ("POST /v1/switches", Operator, r#"{"name": "x", "url": "sim://"}"#, 201),
    ("GET /v1/switches/{switch}", Operator, "", 200),
    ("PATCH /v1/switches/{switch}", Operator, r#"{"vlans": "100-500"}"#, 200),
    ("PUT /v1/switches/{switch}/faults", Operator, "{}", 200),
    ("POST /v1/switches/{switch}/check", Operator, r#"{"port": "spare"}"#, 200),
    ("POST /v1/host-keys", Operator, r#"{"url": "sim://"}"#, 200),
    ("DELETE /v1/switches/{switch}", Operator, "", 204),
    ("PATCH /v1/policy", Operator, r#"{"set": {"max_nodes": 9}}"#, 200),
    ("PATCH /v1/projects/{project}/policy", Operator, r#"{"set": {"max_nodes": null}}"#, 200),
    ("POST /v1/resources", Operator, r#"{"kind": "address", "names": ["203.0.113.10"]}"#, 201),
    ("DELETE /v1/resources/{address}", Operator, "", 204),
    ("POST /v1/maintenance", Operator, r#"{"nodes": ["{node}"], "reason": "x", "dry_run": true}"#, 200),
    ("POST /v1/maintenance", Operator, r#"{"nodes": ["{node}"], "reason": "x"}"#, 200),
    ("DELETE /v1/maintenance/{node}", Operator, "", 204),
    ("PUT /v1/nodes/{node}/faults", Operator, "{}", 200),
    ("POST /v1/inventory/import", Operator, r#"{"nodes": [{"name": "x"}]}"#, 200),
    ("POST /v1/inventory/import", Operator, r#"{"nodes": [{"name": "x"}], "dry_run": true}"#, 200),
    ("POST /v1/inventory/disable", Operator, r#"{"nodes": ["{spare}"]}"#, 200),
    // It has no owner, and no link that is not ours.
    ("POST /v1/inventory/adopt", Operator, r#"{"nodes": ["{spare}"]}"#, 409),
    ("PUT /v1/nodes/{spare}/accepted-links", Operator, "", 409),
    ("DELETE /v1/nodes/{spare}/accepted-links", Operator, "", 409),
    ("POST /v1/inventory/check", Operator, "{}", 200),
    ("GET /v1/plan", Operator, "", 200),
    ("POST /v1/inventory/certificates", Operator, r#"{"nodes": ["{spare}"]}"#, 200),
    ("POST /v1/inventory/enable", Operator, r#"{"nodes": ["{spare}"]}"#, 200),
    ("POST /v1/nodes/{spare}/clean", Operator, "", 202),
    ("DELETE /v1/nodes/{spare}", Operator, "", 204),
    ("POST /v1/projects", Operator, r#"{"name": "x"}"#, 201),
    ("DELETE /v1/projects/{project}?force=true", Operator, "", 204),
    // The site has another store's disks, and has asked for no such stream.
    ("POST /v1/provisioner/work", Provisioner, r#"{"id": "{stream}", "name": "host", "legs": false, "portal": "host:1"}"#, 409),
    ("GET /v1/provisioner/streams/{stream}", Provisioner, "", 404),
    ("POST /v1/provisioner/reports", Provisioner, "[]", 204),
    ("POST /v1/provisioner/scan-orders", Provisioner, r#"{"id": "{stream}", "ticket": ""}"#, 404),
    ("POST /v1/provisioner/scan-answers", Provisioner, r#"{"call": {"id": "{stream}", "ticket": ""}, "outcome": {"is": "failed", "reason": ""}}"#, 404),
];

/// What each `{placeholder}` stands for.
type Spelling = Vec<(&'static str, String)>;

fn call(caller: &User, route: &str, body: &str, spelling: &Spelling) -> Reply {
    let fill = |text: &str| spelling.iter().fold(text.to_owned(), |text, (slot, word)| text.replace(slot, word));
    caller.attempt(&fill(route), UPGRADE, fill(body)).unwrap()
}

struct Cast {
    site: Site,
    admin: User,
    member: User,
    viewer: User,
    rival: User,
    provisioner: User,
    names: Spelling,
    ids: Spelling,
    /// What nobody outside A may be shown.
    private: Vec<String>,
}

/// The name of everything of A's begins with `alpha`. A holds n1, and B holds n2.
fn cast() -> Cast {
    // No lease goes idle here, so nothing is mailed; and nothing can listen on port 0.
    let site = Site::configured("[smtp]\nhost = '127.0.0.1'\nport = 0\nfrom = 'site@example.org'");
    site.add_nodes(5);
    site.add_image();
    site.ok("address add 203.0.113.9");
    let (admin, rival) = (site.project("alpha"), site.project("beta"));
    for line in [
        "user create alpha-user",
        "project add-member alpha alpha-user",
        "switch add sw2 sim://",
        "market create sealed --rule auction",
    ] {
        site.ok(line);
    }
    for line in [
        "image import alpha-image base.img",
        "volume create alpha-volume --image alpha-image",
        "volume create alpha-data --size 1M",
        "network create alpha-network",
        "bid create alpha-bid --market sealed --nodes 1 --for 1d --price 0",
        "subscription create alpha-mail --email alpha@example.org --on idle",
        "lease create alpha-past --node n1 --for 1h --wait",
        "lease end alpha-past --wait",
        "lease create alpha-lease --node n1 --addresses 1 --for 1h --image alpha-image --wait",
    ] {
        admin.ok(line);
    }
    for line in [
        "project create lender",
        "market create alpha-market --rule posted --members alpha lender",
        "credit grant alpha 100",
        "node update n5 --owner alpha",
        "offer create alpha-offer --market alpha-market --node n5 --end +9d --price 1 --recall-notice 1h",
        "node update n5 --owner lender",
        "offer create lent --market alpha-market --node n5 --end +9d --price 1",
    ] {
        site.ok(line);
    }
    let contract =
        text(&admin.json("lease create alpha-loan --node n5 --start +2d --for 1h --max-price 1")["contracts"][0]["id"]);
    admin.send("POST /v1/images", json!({"name": "alpha-draft"})).expect(201);
    admin.send("POST /v1/tokens", json!({"name": "alpha-token"})).expect(201);
    rival.ok("lease create own --node n2 --for 1h --wait");

    let (mut names, mut ids) = (Spelling::new(), Spelling::new());
    let mut private: Vec<_> =
        ["alpha", "sim://", "sw1", "\"p1\"", "\"p2\"", "52:54:00:00:00:01"].map(Into::into).into();
    for (slot, list, name) in [
        ("{project}", "projects", "alpha"),
        ("{user}", "users", "alpha-user"),
        ("{token}", "tokens", "alpha-token"),
        ("{lease}", "leases", "alpha-lease"),
        ("{past}", "leases", "alpha-past"),
        ("{network}", "networks", "alpha-network"),
        ("{image}", "images", "alpha-image"),
        ("{draft}", "images", "alpha-draft"),
        ("{volume}", "volumes", "alpha-volume"),
        ("{data}", "volumes", "alpha-data"),
        ("{subscription}", "subscriptions", "alpha-mail"),
        ("{market}", "markets", "alpha-market"),
        ("{auction}", "markets", "sealed"),
        ("{bid}", "bids", "alpha-bid"),
        ("{offer}", "offers", "alpha-offer"),
        ("{other}", "projects", "beta"),
        ("{switch}", "switches", "sw2"),
        ("{address}", "resources", "203.0.113.9"),
        ("{node}", "nodes", "n1"),
        ("{spare}", "nodes", "n4"),
    ] {
        let id = text(&site.get(&format!("/v1/{list}/{name}"))["id"]);
        private.extend(name.starts_with("alpha").then(|| id.clone()));
        names.push((slot, name.into()));
        ids.push((slot, id));
    }
    [&mut names, &mut ids].into_iter().for_each(|words| words.push(("{stream}", uuid::Uuid::max().to_string())));
    [&mut names, &mut ids].into_iter().for_each(|words| words.push(("{contract}", contract.clone())));
    private.push(contract);
    let feed = text(&rival.get("/v1/calendar/feed")["path"]).replace("/v1/calendar/feeds/", "");
    [&mut names, &mut ids].into_iter().for_each(|words| words.push(("{feed}", feed.clone())));
    let [member, viewer] = ["member", "viewer"].map(|role| admin.issue(&format!("--role {role}")));
    Cast { provisioner: site.issue("--provisioner"), site, admin, member, viewer, rival, names, ids, private }
}

impl Cast {
    /// Checks that an outsider gets the very answer that they would if A's things did not exist.
    #[track_caller]
    fn assert_unseen(&self, outsider: &User, route: &str, body: &str, spelling: &Spelling) {
        let disguise = |word: &String| match uuid::Uuid::try_parse(word) {
            _ if !self.private.iter().any(|private| word.starts_with(private)) => word.clone(),
            Ok(_) => uuid::Uuid::new_v4().to_string(),
            Err(_) => word.replace("alpha", "alphz"),
        };
        let unreal: Spelling = spelling.iter().map(|(slot, word)| (*slot, disguise(word))).collect();
        let (real, other) = (call(outsider, route, body, spelling), call(outsider, route, body, &unreal));
        real.problem(404, "there is no");
        let other = unreal.iter().zip(spelling).fold(other.text, |text, (from, to)| text.replace(&from.1, &to.1));
        assert_eq!(real.text, other, "{route}");
    }
}

fn operations(document: &Value) -> impl Iterator<Item = (String, &Value)> {
    document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().iter();
        methods.map(move |(method, operation)| (format!("{} {path}", method.to_uppercase()), operation))
    })
}

/// Without its query and the names of its placeholders.
fn shape(route: &str) -> String {
    let parts = route.split('?').next().unwrap().split('/');
    parts.map(|part| if part.starts_with('{') { "*" } else { part }).collect::<Vec<_>>().join("/")
}

#[test]
fn the_document_is_whole_and_every_route_in_it_has_a_rule() {
    let site = Site::empty();
    let document = site.with_token("").get("/openapi.json");
    let routes: BTreeSet<_> = operations(&document).map(|(route, _)| shape(&route)).collect();
    let ruled: BTreeSet<_> = ROUTES.iter().map(|(route, ..)| shape(route)).collect();
    assert_eq!(routes.symmetric_difference(&ruled).collect::<Vec<_>>(), [""; 0], "a route and its rule go together");

    let ids: BTreeSet<_> = operations(&document).map(|(_, operation)| text(&operation["operationId"])).collect();
    assert_eq!(ids.len(), routes.len(), "two operations have one id");
    let written = document.to_string();
    let targets: Vec<_> = written.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(targets.len() > routes.len());
    assert_eq!(targets.into_iter().find(|target| document.pointer(target).is_none()), None);
    for (route, operation) in operations(&document) {
        let parameters = operation["parameters"].as_array().unwrap();
        let distinct: BTreeSet<_> = parameters.iter().map(|it| (text(&it["in"]), text(&it["name"]))).collect();
        assert_eq!(distinct.len(), parameters.len(), "{route} has a parameter twice");
    }
    site.assert_sound();
}

#[test]
fn au1_every_route_refuses_whom_its_rule_does_and_lets_in_whom_it_names() {
    let cast = cast();
    let Cast { site, admin, member, viewer, rival, provisioner, names, ids, private } = &cast;
    let before = site.everything();
    for (&(route, rule, body, status), spelling) in ROUTES.iter().flat_map(|row| [(row, names), (row, ids)]) {
        println!("{route}");
        for stranger in ["", "rks_wrong"].map(|token| site.with_token(token)).iter().filter(|_| rule != Anybody) {
            call(stranger, route, body, spelling).problem(401, "token");
        }
        let [of_viewer, of_member, of_outsider] = rule.refusals();
        let of_admin = matches!(rule, Operator | Provisioner).then_some(403);
        let of_operator = matches!(rule, Provisioner | TrueMember).then_some(403);
        for (caller, refusal) in [(viewer, of_viewer), (member, of_member), (admin, of_admin), (site, of_operator)] {
            refusal.into_iter().for_each(|status| call(caller, route, body, spelling).problem(status, ""));
        }
        for outsider in [rival].into_iter().chain((rule != Provisioner).then_some(provisioner)) {
            let reply = call(outsider, route, body, spelling);
            reply.expect(of_outsider.unwrap_or(status));
            match of_outsider {
                Some(404) => cast.assert_unseen(outsider, route, body, spelling),
                _ => assert_eq!(private.iter().find(|word| reply.text.contains(*word)), None, "{}", reply.text),
            }
            if rule != Anybody && !route.contains("?project=") {
                let in_a = format!("{route}{}project={{project}}", if route.contains('?') { '&' } else { '?' });
                cast.assert_unseen(outsider, &in_a, body, spelling);
            }
        }
    }
    assert_eq!(site.everything(), before);

    for &(route, rule, body, status) in ROUTES {
        let rightful = match rule {
            Anybody => &site.with_token(""),
            AnyToken | Viewer | HoldingProject => viewer,
            Member | TrueMember | Holder => member,
            Admin | AdminUnseen => admin,
            Operator => &**site,
            Provisioner => provisioner,
        };
        let reply = call(rightful, route, body, names);
        assert_eq!(reply.status, status, "{route}: {}", reply.text);
    }
    site.assert_sound();
}

#[test]
fn au1_a_project_cannot_bring_anothers_things_into_its_own() {
    let cast = cast();
    let before = cast.site.everything();
    let qualified = cast.names.iter().map(|(slot, name)| (*slot, format!("alpha/{name}"))).collect();
    for spelling in [&cast.names, &cast.ids, &qualified] {
        for (route, body) in [
            ("POST /v1/nodes/n2/boot", r#"{"image": "{image}"}"#),
            ("POST /v1/nodes/n2/boot", r#"{"volume": "{volume}"}"#),
            ("POST /v1/volumes", r#"{"name": "x", "image": "{image}"}"#),
            ("POST /v1/scans", r#"{"targets": ["{volume}"]}"#),
            ("POST /v1/scans", r#"{"targets": ["image:{image}"]}"#),
            ("POST /v1/scan-schedules", r#"{"name": "x", "every_s": 3600, "target": "{volume}"}"#),
            ("POST /v1/leases", r#"{"name": "x", "duration_s": 60, "nodes": [{"count": 1}], "image": "{image}"}"#),
        ] {
            cast.assert_unseen(&cast.rival, route, body, spelling);
        }
    }
    for spelling in [&cast.names, &cast.ids] {
        cast.assert_unseen(&cast.rival, "PUT /v1/networks/{network}/nodes/n2", "", spelling);
        cast.assert_unseen(&cast.rival, "GET /v1/scan-results/{volume}", "", spelling);
    }
    for (route, body) in [
        ("POST /v1/tokens", r#"{"operator": true}"#),
        ("POST /v1/tokens", r#"{"provisioner": true}"#),
        ("POST /v1/tokens", r#"{"user": "alpha-user"}"#),
        ("POST /v1/networks", r#"{"name": "x", "provider": true}"#),
        ("POST /v1/networks", r#"{"name": "x", "vlan": 500}"#),
        ("POST /v1/images", r#"{"name": "x", "public": true}"#),
        ("PATCH /v1/images/base", r#"{"public": false}"#),
        ("DELETE /v1/images/base", ""),
        ("POST /v1/nodes/n3/power", r#"{"action": "on"}"#),
    ] {
        cast.rival.send(route, body).problem(403, "");
    }
    assert_eq!(cast.site.everything(), before);
    cast.site.assert_sound();
}
