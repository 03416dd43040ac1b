//! What holds for every command: exit statuses, JSON, and where output goes.

use crate::common::Site;
use crate::{names, text};
use serde_json::json;

#[test]
fn wrong_usage_exits_with_2_and_a_refusal_with_1() {
    let site = Site::with_nodes(1);
    let physics = site.project("physics");
    for line in [
        "lease",
        "lease create a --nodes 1",
        "lease create a --for 1h",
        "lease create a --nodes 1 --node n1 --for 1h",
        "lease create a --node n1 --filter cpus --for 1h",
        "lease create a --nodes 1 --for 1h --end +1h",
        "lease create a --nodes 1 --for soon",
        "lease create a --nodes 1 --for 1h --start tomorrow",
        "lease create a --nodes 1 --for 1h --ssh-key key.pub",
        "lease update a",
        "node power n1 up",
        "node boot n1",
        "node enable",
        "node update n1 --set gpu",
        "token create --operator --role viewer",
    ] {
        let output = physics.run(line);
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(2), String::new()), "{line}");
    }
    physics.refused("node show n9", "n9");
    physics.refused("project create other", "operator");
    assert_eq!(text(&physics.run("lease show none --json").stdout), "");
    assert_eq!(physics.json("lease list"), json!([]));
}

#[test]
fn show_and_list_print_what_create_does() {
    let site = Site::with_nodes(1);
    site.add_image();
    let physics = site.project("physics");
    for (user, noun, flags) in [
        (&*site, "project", "--description text"),
        (&*site, "user", ""),
        (&physics, "network", ""),
        (&physics, "volume", "--image base"),
        (&physics, "lease", "--nodes 1 --start +1h --for 1h"),
    ] {
        let created = user.json(&format!("{noun} create thing {flags}"));
        assert_eq!(created["name"], "thing");
        assert_eq!(user.json(&format!("{noun} show thing")), created);
        assert_eq!(user.json(&format!("{noun} show {}", created["id"].as_str().unwrap())), created);
        assert!(user.json(&format!("{noun} list")).as_array().unwrap().contains(&created), "{noun}");
        let table = user.ok(&format!("{noun} list"));
        assert!(table.starts_with("NAME") && table.contains("thing") && !table.contains('\x1b'), "{table}");
        assert_eq!(user.json(&format!("{noun} delete thing"))["name"], "thing");
        assert!(!names(&user.json(&format!("{noun} list"))).contains(&"thing"), "{noun}");
    }
    site.assert_sound();
}

#[test]
fn a_flag_comes_before_its_variable_wherever_it_stands() {
    let site = Site::empty();
    let mut physics = site.project("physics");
    physics.settings.insert("RACKSHARE_URL".into(), "nonsense".into());
    physics.refused("whoami", "not a site's address");
    let flags = format!("--url {} --token {}", site.url(), site.token());
    for line in [format!("{flags} token list"), format!("token {flags} list"), format!("token list {flags}")] {
        assert!(physics.ok(&line).contains("local-operator"), "{line}");
    }
    assert!(!physics.ok("lease create --help").contains(physics.token()));
}

#[test]
fn members_and_tokens() {
    let site = Site::empty();
    site.project("physics");
    site.ok("user create alice");
    assert_eq!(site.json("project add-member physics alice --role viewer")["members"], json!({"alice": "viewer"}));
    let alice = site.issue("--user alice --name laptop --expires 30d");
    assert_eq!(alice.json("whoami")["projects"], json!({"physics": "viewer"}));
    assert_eq!(site.json("project remove-member physics alice")["members"], json!({}));
    assert_eq!(site.json("user update alice --operator")["operator"], true);
    assert_eq!(site.json("user update alice --operator false")["operator"], false);
    assert!(site.json("token show laptop").get("token").is_none());
    site.ok("token revoke laptop");
    alice.refused("whoami", "token");

    assert_eq!(site.ok("token create --project physics --role member").split_whitespace().count(), 1);
    site.refused("token create --project physics --operator", "just one");
    let events = site.json("audit list --subject laptop --limit 1");
    assert_eq!((events.as_array().unwrap().len(), &events[0]["action"]), (1, &json!("token.revoke")));
}

#[test]
fn text_from_the_site_cannot_steer_a_terminal() {
    let site = Site::empty();
    site.write("nodes.csv", "name,note\nn1,a\x1b[2Jb\n");
    site.ok("node import nodes.csv");
    for line in ["node list", "node show n1"] {
        assert!(site.ok(line).contains(r"a\u{1b}[2Jb"), "{line}");
    }
    assert_eq!(site.json("node show n1")["properties"]["note"], "a\x1b[2Jb");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let site = Site::with_nodes(1);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = site.command("node list").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), String::new()));
}
