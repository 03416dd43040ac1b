use crate::{check, seeded};
use proptest::prelude::*;
use rackshare_core::{Filter, Row, State};
use serde_json::json;
use std::sync::LazyLock;

static RACK: LazyLock<State> = LazyLock::new(|| {
    let nodes = [
        ("a", json!({"cpus": 64, "memory_gb": 256, "gpu": "A100", "rack": "r9", "disk": {"ssd": {"tb": 2}}})),
        ("b", json!({"cpus": 32, "memory_gb": 64, "rack": "r1", "tags": ["fast", 7], "new": true})),
        ("c", json!({"cpus": 32, "memory_gb": 32, "rack": "r2", "disk.ssd.tb": 0.5, "new": false})),
        ("d", json!({"cpus": "8", "rack": "r1", "größe": 2})),
    ];
    let rows = (1..).zip(nodes).flat_map(|(id, (name, properties))| {
        let id = uuid::Uuid::from_u128(id);
        let node = json!({"id": id, "name": name, "boot_mode": "uefi", "nics": [], "properties": properties});
        let machine = json!({
            "id": id, "phase": {"is": if name == "a" { "leased" } else { "free" }}, "attachments": [],
            "wiring": {"generation": 0, "unconfirmed": [], "carried": []}, "power": {"generation": 0},
            "boot_device": "network",
        });
        [("nodes", node), ("machines", machine)].map(|(table, json)| Row::from_json(table, &json.to_string()).unwrap())
    });
    State::from_rows(rows, Default::default())
});

/// The names of the nodes that match, run together.
fn matching(text: &str) -> rackshare_core::Result<String> {
    let filter = Filter::new(Some(text), &RACK)?;
    Ok(RACK.nodes.iter().filter(|node| filter.matches(node, &RACK)).map(|node| node.name.as_str()).collect())
}

#[test]
fn a_filter_chooses_nodes() {
    for (text, expected) in [
        (r#"cpus >= 32 and (gpu = "A100" or rack in ["r1", "r2"]) and memory_gb / cpus >= 2"#, "ab"),
        ("cpus < 10", "d"),
        ("cpus == 32.0", "bc"),
        ("cpus<=32 AND NOT rack='r1'", "c"),
        ("rack = 'r9' or rack = 'r1' and cpus = 8", "ad"),
        ("rack not in ['r1']", "ac"),
        ("rack > 'r1'", "ac"),
        ("cpus = 2 + 3 * 2", "d"),
        ("cpus = 100 - 30 - 6", "a"),
        ("-cpus > -9", "d"),
        ("cpus in [memory_gb, 8]", "cd"),
        ("'fast' in tags and 7 in tags", "b"),
        ("disk.ssd.tb > 0.25", "ac"),
        ("gpu", "a"),
        ("new", "b"),
        ("new = false", "c"),
        ("größe = 2", "d"),
        // What a node lacks equals nothing, and is neither more nor less.
        ("gpu != 'A100'", "bcd"),
        ("memory_gb < 1000", "abc"),
        ("cpus / 0 > 1", ""),
        ("rack < 5", ""),
        ("name = 'b' or state = 'leased'", "ab"),
        ("not owner", "abcd"),
    ] {
        check(text, matching(text), Ok(expected));
    }
}

#[test]
fn a_slip_is_named() {
    for (text, cause) in [
        ("", "ends where it needs a property or a value"),
        ("cpu > 1", "did you mean cpus?"),
        ("disk.sdd.tb > 1", "did you mean disk.ssd.tb?"),
        ("gpu = A100", r#"quote it: "A100""#),
        ("memory_gb > 64G", "a plain number"),
        ("cpus >", "ends where"),
        ("(cpus > 1", "`)`"),
        ("rack in ['r1'", "`]`"),
        ("rack = 'r1", "closing quote"),
        ("cpus > 1 && gpu", r#"`and`, `or` or the end at "&& gpu""#),
        ("1 < cpus < 9", "`and`, `or` or the end"),
        ("rack not = 'r1'", "`in` after `not`"),
        ("cpus > \0", r#""\0""#),
        (&"x".repeat(8000), "no node has the property"),
    ] {
        check(text, matching(text), Err(cause));
    }
}

#[test]
fn depth_and_length_have_limits() {
    for (open, close) in [("(", ")"), ("[", "]"), ("not ", ""), ("-", "")] {
        for (depth, expected) in
            [(32, Ok("abcd")), (33, Err("nested more than 32")), (2000, Err("nested more than 32"))]
        {
            let text = format!("{}cpus{}", open.repeat(depth), close.repeat(depth));
            check(&text, matching(&text), expected);
        }
    }
    let longest = format!("cpus{}", "+0".repeat(4094));
    check(&longest, matching(&longest), Ok("abcd"));
    check(&longest, matching(&format!("{longest} ")), Err("longer than 8192"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_text_panics_and_not_turns_a_filter_around(
        text in r#"((cpus|rack|tags|größe|1|0\.5|1e999|'r1'|true) ?(and|or|not|in|=|!=|<|>=|\+|-|\*|/|,|[()\[\]"'.]|(?s:.))? ?){0,6}"#
    ) {
        if let Ok(chosen) = matching(&text) {
            let others: String = "abcd".chars().filter(|name| !chosen.contains(*name)).collect();
            prop_assert_eq!(matching(&format!("not ({text})")), Ok(others));
        }
    }

    #[test]
    fn noise_is_read_or_is_invalid(text in r#"(?s:.|[ ()\[\]"'-]){0,40}"#) {
        prop_assert!(matching(&text).err().is_none_or(|refusal| refusal.ground == rackshare_core::Ground::Invalid));
    }
}
