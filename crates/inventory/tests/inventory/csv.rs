use crate::{assert_mentions, properties, read, try_read};
use rackshare_api::request::NodeSpec;
use rackshare_api::view::Nic;
use rackshare_inventory::{Column, Inventory, Known, Numbers, complete_nics};
use serde_json::{Value, json};

fn parse(text: impl AsRef<[u8]>) -> Inventory {
    read("nodes.csv", text)
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let table = [
        ["Name", "BMC", "BMC Password", "Port", "Clock GHz", "Room"],
        ["n1", "ipmi://10.0.0.11", "it's", "1/1/1", "2.45", "Salle Müller à côté"],
        ["n2", "sim://", "", "1/1/2", "3", ""],
    ];
    for rows in [2, 3] {
        for separator in [",", ";", "\t", "|", ", ", " ; "] {
            for title in ["", "Our racks, as of March\n\n", "# exported\n", "Racks\nRoom 4 / row 2\nKept by IT\n"] {
                for line_end in ["\n", "\r\n", "\r"] {
                    let body: String = table[..rows].iter().map(|row| row.join(separator) + "\n").collect();
                    let body = if separator.contains(',') { body } else { body.replace("2.45", "2,45") };
                    let text = format!("{title}{body}").replace('\n', line_end);
                    let Inventory { nodes, problems, .. } = parse(&text);
                    assert_eq!((nodes.len(), problems), (rows - 1, vec![]), "{text:?}");
                    assert_eq!(properties(&nodes[0]), json!({"clock_ghz": 2.45, "room": "Salle Müller à côté"}));
                    assert_eq!(nodes[0].bmc_password.as_ref().unwrap().0, "it's");
                    assert_eq!(nodes[0].source, Some(format!("nodes.csv line {}", title.lines().count() + 2)));
                }
            }
        }
    }
}

#[test]
fn encodings() {
    let text = "name,room\nn1,Salle Müller à côté\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16, encoding_rs::WINDOWS_1252.encode(text).0.into()] {
        assert_eq!(properties(&parse(bytes).nodes[0]), json!({"room": "Salle Müller à côté"}));
    }
}

#[test]
fn an_absent_column_says_nothing_and_an_empty_cell_clears() {
    let source = Some("nodes.csv line 2".to_owned());
    let bare = NodeSpec { name: "n1".into(), source, ..NodeSpec::default() };
    assert_eq!(parse("name\nn1\n").nodes[0], bare);
    let cleared = NodeSpec {
        owner: Some(String::new()),
        bmc: Some(String::new()),
        properties: [("gpu".into(), Value::Null)].into(),
        ..bare
    };
    assert_eq!(parse("name,owner,bmc,bmc_password,boot_mode,gpu\nn1,,,,,\n").nodes, [cleared]);
}

#[test]
fn nics_keep_what_the_file_has_no_column_for() {
    let nic = |name: &str, mac: &str| Nic {
        name: name.into(),
        mac: Some(mac.into()),
        switch: Some("sw1".into()),
        port: Some(format!("p-{name}")),
    };
    let after = |text: &str, present: &[Nic]| {
        let (mut node, (header, row)) = (NodeSpec::default(), text.trim().split_once('\n').unwrap());
        for (heading, cell) in header.split(',').zip(row.split(',')) {
            Column::named(heading).fill(&mut node, cell, Numbers::DecimalPoint).unwrap();
        }
        complete_nics(&mut node, present);
        let shown = |nic: rackshare_api::request::NicSpec| [nic.name, nic.mac, nic.port].map(Option::unwrap_or_default);
        node.nics.unwrap().into_iter().map(|nic| shown(nic).join(" ")).collect::<Vec<_>>()
    };
    let both = [nic("nic1", "a"), nic("nic2", "b")];
    assert_eq!(after("name,mac\nn1,c\n", &both), ["nic1 c p-nic1", "nic2 b p-nic2"]);
    assert_eq!(after("name,MAC 2\nn1,c\n", &both), ["nic1 a p-nic1", "nic2 c p-nic2"]);
    assert_eq!(after("name,mac2,switch2,port2\nn1,,,\n", &both), ["nic1 a p-nic1"]);
    assert_eq!(after("name,mac\nn1,c\n", &[nic("eno1", "a")]), ["eno1 c p-eno1"]);
    assert_eq!(after("name,mac,mac3\nn1,,c\n", &[]), ["nic3 c "]);
    assert_eq!(after("name,nic_name\nn1,eno1\n", &both), ["eno1 a p-nic1", "nic2 b p-nic2"]);
    assert_eq!(after("name,nic_name,mac2\nn1,nic2,c\n", &[]), ["nic2  ", "nic3 c "]);
}

#[test]
fn every_bad_line_is_named_and_no_password_is() {
    let Inventory { nodes, problems, .. } = parse(
        "name,bmc_user,boot_mode,memory,bmc_password\n\
         n1,admin,uefi,1,hunter2\n\
         \n\
         n2,admin,uefi,1,hun,ter2\n\
         n3,admin,hunter2,\"1,024\",\n\
         n4,admin,uefi,hunter2\n\
         ,admin,uefi,1,hunter2\n\
         n5,admin,uefi,\"1,hunter2\n\
         n6,admin,uefi,1,hunter2\n",
    );
    assert_eq!(nodes.len(), 1);
    let expected = [(4, "6 cells"), (5, "boot_mode"), (5, "1024"), (6, "4 cells"), (7, "no name"), (8, "quote")];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, (line, cause)) in problems.iter().zip(expected) {
        assert!(problem.starts_with(&format!("nodes.csv line {line}: ")) && problem.contains(cause), "{problem}");
        assert!(!problem.contains("ter2"), "{problem}");
    }
    assert!(parse("name,mac,MAC1\nn1,a,b\n").problems[0].contains("twice"));
    assert!(parse("name,bmc,bmc_ip\nn1,sim://,\n").problems[0].contains("keep one"));
}

#[test]
fn comments_totals_and_repeated_headers_are_not_nodes() {
    let inventory = parse("name,cpus\nn1,4\n# n2,4\n,\nname,cpus\nn3,8\nTotal,12\n");
    assert_eq!(inventory.nodes.iter().map(|node| &node.name).collect::<Vec<_>>(), ["n1", "n3"]);
    assert_eq!(inventory.remarks, ["Skipped nodes.csv line 7: it is a row of totals."]);
}

#[test]
fn text_where_a_number_was_meant_is_remarked_on() {
    let doubts = parse("name,cpus,memory,rack\nn1,4,128 GB,r1\nn2,n/a,64 GB,r2\n").remarks;
    assert_eq!(doubts.len(), 2);
    assert_mentions(&doubts, &["nodes.csv line 3: cpus", "nodes.csv line 2 and nodes.csv line 3: memory"]);
    assert_mentions(&parse("name,ghz\nn1,2.4\nn2,NaN\n").remarks, &["nodes.csv line 3: ghz"]);
}

#[test]
fn what_is_no_node_list() {
    for text in ["", "name,cpus\n", "host,cpus\nn1,4\n"] {
        assert!(try_read(&[("nodes.csv", text.as_bytes())], Known::default()).is_err(), "{text:?}");
    }
}
