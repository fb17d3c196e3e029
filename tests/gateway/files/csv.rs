//! `dvgate send` with CSV.

use dvgate::simulator::{FAILING_VALUE, Settings};
use serde_json::{Value, json};

use super::desk::{Desk, expect};
use super::{UPSERT, names};
use crate::support::{Plan, Rig};

async fn rig() -> Rig {
    let settings = Settings {
        strict_columns: true,
        ..Settings::default()
    };
    Rig::start(settings, Plan::users(2)).await
}

/// Sorted by the column `by`, and without what the service fills in.
fn rows(rig: &Rig, set: &str, by: &str) -> Value {
    let id = format!("{}id", set.trim_end_matches('s'));
    let mut rows = rig.simulator.rows(set);
    for row in &mut rows {
        let fields = row.as_object_mut().unwrap();
        fields.retain(|name, _| *name != id && name != "_createdby_value");
    }
    rows.sort_by_key(|row| row[by].to_string());
    rows.into()
}

#[tokio::test]
async fn every_tool_s_csv_gives_the_rows_of_clean_json() {
    let expected = json!([
        {
            "accountnumber": "007", "name": "Müller, \"Söhne\"", "revenue": 1234.5,
            "numberofemployees": 1200, "donotemail": true, "industrycode": 7,
            "lastusedincampaign": "2026-04-03T12:30:00Z",
        },
        { "accountnumber": "008", "name": "'=1+1", "revenue": 0.25, "donotemail": false, "industrycode": 1 },
    ]);
    let plain = "accountnumber,name,revenue,numberofemployees,donotemail,industrycode,lastusedincampaign\n\
        007,\"Müller, \"\"Söhne\"\"\",1234.5,1200,true,7,2026-04-03T12:30:00Z\n\
        008,'=1+1,0.25,,false,1,\n";
    let german_excel = "\u{feff}Kunden 2026;;;;;;\r\n;;;;;;\r\n\
        AccountNumber;NAME;Revenue;NumberOfEmployees;DoNotEmail;IndustryCode;LastUsedInCampaign\r\n\
        007;\"Müller, \"\"Söhne\"\"\";1.234,5;1.200;WAHR;Consulting;03.04.2026 14:30\r\n;;;;;;\r\n\
        008;'=1+1;0,25;;Allow;accounting;\r\n";
    let powershell = "\u{feff}#TYPE System.Management.Automation.PSCustomObject\r\n\
        accountnumber\tname\trevenue\tnumberofemployees\tdonotemail\tindustrycode\tlastusedincampaign\r\n\
        \"007\"\t\"Müller, \"\"Söhne\"\"\"\t\"1,234.5\"\t\"1,200\"\t\"Yes\"\t\"7\"\t\"4/3/2026 12:30:00 PM\"\r\n\
        \"008\"\t\"'=1+1\"\t\"0.25\"\t\t\"No\"\t\"1\"\t\r\n";
    let utf16 = powershell
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let windows_1252 = plain.chars().map(|letter| letter as u8).collect();
    let files: [(Vec<u8>, _, _); 4] = [
        (
            plain.into(),
            "accounts/Microsoft.Dynamics.CRM.CreateMultiple",
            "",
        ),
        (
            german_excel.into(),
            UPSERT,
            "-X PATCH --time-zone Europe/Berlin",
        ),
        (utf16, "accounts", "--date-format mdy --time-zone UTC"),
        (
            windows_1252,
            "accounts(accountnumber='{AccountNumber}')",
            "-X PATCH --encoding windows-1252",
        ),
    ];
    for (content, path, options) in files {
        let rig = rig().await;
        Desk::with(content)
            .send(&rig.url(path), options, 0, "2 of 2")
            .await;
        assert_eq!(rows(&rig, "accounts", "accountnumber"), expected, "{path}");
    }
}

#[tokio::test]
async fn a_lookup_takes_an_id_or_an_alternate_key() {
    let rig = rig().await;
    let ids = rig
        .simulator
        .seed("accounts", [json!({}), json!({ "accountnumber": "O'B 1" })]);
    let desk = Desk::with(format!(
        "lastname,birthdate,ParentCustomerId_Account,parentcustomerid_account.AccountNumber\n\
         a,30/04/1990,{},\nb,1990-04-30,,O'B 1\nc,,,\n",
        ids[0]
    ));
    desk.send(&rig.url("contacts"), "", 0, "3 of 3").await;
    let child = |name, parent| json!({ "lastname": name, "birthdate": "1990-04-30", "_parentcustomerid_value": parent });
    let expected = json!([child("a", ids[0]), child("b", ids[1]), { "lastname": "c" }]);
    assert_eq!(rows(&rig, "contacts", "lastname"), expected);
}

#[tokio::test]
async fn an_empty_cell_leaves_its_column_and_the_null_text_clears_it() {
    let bulk = "accounts/Microsoft.Dynamics.CRM.UpsertMultiple";
    for (path, options) in [(UPSERT, "-X PATCH --null NULL"), (bulk, "--null NULL")] {
        let rig = rig().await;
        rig.simulator.seed(
            "accounts",
            [json!({ "accountnumber": "1", "name": "kept", "revenue": 5 })],
        );
        let desk = Desk::with("accountnumber,name,revenue\n1,,NULL\n");
        desk.send(&rig.url(path), options, 0, "1 of 1").await;
        let expected = json!([{ "accountnumber": "1", "name": "kept", "revenue": null }]);
        assert_eq!(rows(&rig, "accounts", "name"), expected);
    }
}

#[tokio::test]
async fn what_is_ambiguous_or_cannot_be_written_is_refused_with_its_place_and_the_fix() {
    let rig = rig().await;
    for (column, cell, row, fix) in [
        ("revenue", "1,234", 4, "--decimal-mark"),
        ("numberofemployees", "1.234", 4, "--decimal-mark"),
        (
            "lastusedincampaign",
            "03/04/2026 10:00Z",
            4,
            "--date-format",
        ),
        ("lastusedincampaign", "2026-04-03 10:00", 4, "--time-zone"),
        ("industrycode", "Farming", 4, "7 \"Consulting\""),
        ("revenu", "1", 1, "did you mean revenue?"),
        ("createdon", "2026-04-03T10:00Z", 1, "read-only"),
    ] {
        let desk = Desk::with(format!("name;{column}\nsound;\n\nnot;{cell}\n"));
        let place = format!("row {row}, column \"{column}\"");
        let said = desk.send(&rig.url("accounts"), "", 1, &place).await;
        assert!(said.contains(fix), "{said}");
        assert_eq!(desk.files(), ["in"]);
    }
    let desk = Desk::with("lastname,parentcustomerid\na,\n");
    desk.send(&rig.url("contacts"), "", 1, "parentcustomerid_account or")
        .await;
    assert_eq!(rig.simulator.stats().total.writes, 0);
}

#[tokio::test]
async fn the_failed_file_keeps_its_cells_and_can_be_mended_and_sent() {
    let rig = rig().await;
    let (header, failing) = (
        "Name;Revenue;Description",
        format!("=A1;1.234;\"{FAILING_VALUE}\""),
    );
    let desk = Desk::with(format!(
        "Title\n{header}\n\"two\nlines\";0,5;\n\n{failing}\n"
    ));
    let url = rig.url("accounts");
    desk.send(&url, "", 1, "Row 5: 400").await;
    assert_eq!(desk.column("in.errors.csv", "row"), ["5"]);
    let failed = desk.read("in.failed.csv");
    assert_eq!(failed, format!("\u{feff}{header}\r\n{failing}\r\n"));

    desk.write("in.failed.csv", failed.replace(FAILING_VALUE, ""));
    let mut again = desk.command(["send", "in.failed.csv", &url], "");
    expect(&mut again, 0, "1 of 1").await;
    assert_eq!(names(&rig), ["=A1", "two\nlines"]);
    assert_eq!(rig.simulator.rows("accounts")[1]["revenue"], 1234);
}

#[tokio::test]
async fn a_row_of_totals_is_refused_but_a_company_named_total_is_not() {
    let rig = rig().await;
    let file = |last| Desk::with(format!("name,revenue\na,0.1\nb,1.21E+01\nTotal,{last}\n"));
    file("12.2")
        .send(&rig.url("accounts"), "", 1, "row 4 holds the totals")
        .await;
    file("9.9E+01")
        .send(&rig.url("accounts"), "", 0, "3 of 3")
        .await;
    let revenue = |name, revenue: Value| json!({ "name": name, "revenue": revenue });
    let expected = [
        revenue("Total", 99.into()),
        revenue("a", 0.1.into()),
        revenue("b", 12.1.into()),
    ];
    assert_eq!(rows(&rig, "accounts", "name"), json!(expected));
}
