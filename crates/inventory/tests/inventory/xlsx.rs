use crate::{assert_mentions, bmc, names, nics, properties, read, try_read};
use rackshare_inventory::Known;
use serde_json::json;
use std::io::{Cursor, Write};

const RELATION: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

/// A cell is text, or its XML from the first attribute on. Style 1 is a date.
fn sheet(rows: &[&[&str]], after: &str) -> String {
    let mut xml = String::new();
    for (number, cells) in (1..).zip(rows) {
        xml += &format!(r#"<row r="{number}">"#);
        for (column, cell) in ('B'..).zip(*cells).filter(|(_, cell)| !cell.is_empty()) {
            let rest =
                if cell.contains('<') { cell.to_string() } else { format!(r#"t="inlineStr"><is><t>{cell}</t></is>"#) };
            xml += &format!(r#"<c r="{column}{number}" {rest}</c>"#);
        }
        xml += "</row>";
    }
    format!("<worksheet><sheetData>{xml}</sheetData>{after}</worksheet>")
}

/// Each sheet has a name, a state and its XML.
fn workbook(sheets: &[(&str, &str, String)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut part = |name: &str, xml: &str| {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(xml.as_bytes()).unwrap();
    };
    let relation =
        |id: &str, kind: &str, to: &str| format!(r#"<Relationship Id="{id}" Type="{RELATION}/{kind}" Target="{to}"/>"#);
    let (mut listed, mut related) = (String::new(), String::new());
    for (id, (name, state, xml)) in (1..).zip(sheets) {
        listed += &format!(r#"<sheet name="{name}" sheetId="{id}" state="{state}" r:id="s{id}"/>"#);
        related += &relation(&format!("s{id}"), "worksheet", &format!("worksheets/sheet{id}.xml"));
        part(&format!("xl/worksheets/sheet{id}.xml"), xml);
    }
    part(
        "_rels/.rels",
        &format!("<Relationships>{}</Relationships>", relation("w", "officeDocument", "xl/workbook.xml")),
    );
    part("xl/workbook.xml", &format!(r#"<workbook xmlns:r="{RELATION}"><sheets>{listed}</sheets></workbook>"#));
    part("xl/_rels/workbook.xml.rels", &format!("<Relationships>{related}</Relationships>"));
    part("xl/styles.xml", r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>"#);
    zip.finish().unwrap().into_inner()
}

#[test]
fn every_visible_sheet_with_a_header_is_read() {
    let rows: [&[&str]; 5] = [
        &["Our racks"],
        &[],
        &["Name", "Rack", "Switch", "Port", "GHz", "Bought", "Spare", "BMC User", "BMC Password"],
        &[
            "n1",
            "r1",
            "sw1",
            "Te 1/1",
            "><f>0.1+2.2</f><v>2.3000000000000003</v>",
            r#"s="1"><v>45352</v>"#,
            r#"t="b"><v>1</v>"#,
            "root",
            "><v>1234</v>",
        ],
        &["n2", "", "sw1", "><v>2</v>", "", "", "", "root"],
    ];
    let inventory = read(
        "racks.xlsx",
        workbook(&[
            ("Notes", "visible", sheet(&[&["Ask IT"]], "")),
            ("Row 1", "visible", sheet(&rows, r#"<mergeCells><mergeCell ref="C4:C5"/></mergeCells>"#)),
            ("Old", "hidden", sheet(&[&["name"], &["gone"]], "")),
            ("Row 2", "visible", sheet(&[&["name"], &["n3"]], "")),
        ]),
    );
    assert_eq!(names(&inventory), ["n1", "n2", "n3"]);
    let [n1, n2, _] = &inventory.nodes[..] else { unreachable!() };
    assert_eq!(properties(n1), json!({"rack": "r1", "ghz": 2.3, "bought": "2024-03-01", "spare": true}));
    assert_eq!((bmc(n1), nics(n1)), ("- root 1234".into(), vec!["nic1 - sw1 Te1/1".into()]));
    assert_eq!((properties(n2), nics(n2)), (json!({"rack": "r1"}), vec!["nic1 - sw1 2".into()]));
    assert_eq!(n2.source.as_deref(), Some(r#"racks.xlsx sheet "Row 1" row 5"#));
    assert_mentions(&inventory.remarks, &[r#""Notes": no row is a header"#, r#""Old": it is hidden"#]);
}

#[test]
fn what_a_spreadsheet_has_spoiled_is_named() {
    let rows: [&[&str]; 4] =
        [&["name", "port"], &["n1", r#"s="1"><v>36892</v>"#], &["n2", r#"t="e"><v>#REF!</v>"#], &["n3", "><f>A1</f>"]];
    let problems = read("a.xlsx", workbook(&[("S", "visible", sheet(&rows, ""))])).problems;
    assert_mentions(
        &problems,
        &[
            "row 2: the spreadsheet has made a date or time of column C",
            "row 3: column C holds an error",
            "row 4: column C holds a formula",
        ],
    );
    assert_mentions(&read("a.xlsx", b"PK\x03\x04name").problems, &["no readable workbook"]);
    assert_mentions(&read("a.xls", b"\xd0\xcf\x11\xe0").problems, &["save it as a plain .xlsx"]);
}

#[test]
fn only_a_number_that_was_typed_as_text_can_be_ambiguous() {
    let rows: [&[&str]; 3] = [&["name", "a", "b"], &["n1", "><v>1.024</v>", "2,45"], &["n2", "1.024"]];
    let inventory = read("a.xlsx", workbook(&[("S", "visible", sheet(&rows, ""))]));
    assert_eq!(properties(&inventory.nodes[0]), json!({"a": 1.024, "b": 2.45}));
    assert_mentions(&inventory.problems, &["row 3: a is 1.024"]);
}

#[test]
fn a_small_workbook_cannot_fill_the_memory() {
    let far: String = (1..2000).map(|row| format!(r#"<row r="{row}"><c r="XFD{row}"><v>1</v></c></row>"#)).collect();
    let bytes = workbook(&[("S", "visible", format!("<worksheet><sheetData>{far}</sheetData></worksheet>"))]);
    let error = try_read(&[("a.xlsx", &bytes)], Known::default()).unwrap_err().to_string();
    assert!(error.contains("256 MiB"), "{error}");
}
