//! A table of accounts that are made as they are read, for more rows than the simulator can hold.

use std::collections::HashMap;

use anyhow::Result;
use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use uuid::Uuid;

use crate::canned::serve_with_tokens;
use crate::content::{API, columns_with_id};

const PAGE: usize = 5000;
const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
const DEFINITION: &str = r#"{"value":[{"LogicalName":"account","EntitySetName":"accounts","PrimaryIdAttribute":"accountid"}]}"#;

/// Returns its URL. It answers only what `dvgate export` asks when it reads in ranges.
pub async fn start(rows: usize) -> Result<String> {
    let accounts = async move |Query(options)| (JSON, page(rows, &options));
    let routes = Router::new()
        .route(&format!("{API}/EntityDefinitions"), get((JSON, DEFINITION)))
        .route(&format!("{API}/accounts"), get(accounts));
    Ok(format!("http://{}", serve_with_tokens(routes).await?))
}

/// A row's id is its number.
fn page(rows: usize, options: &HashMap<String, String>) -> String {
    let option = |name: &str| options.get(name).map_or("", String::as_str);
    let mut numbers = 0..rows;
    for condition in option("$filter").split_terminator(" and ") {
        let words: Vec<_> = condition.split(' ').collect();
        let number = Uuid::try_parse(words[2]).expect("an id").as_u128() as usize;
        match words[1] {
            "ge" => numbers.start = number,
            "gt" => numbers.start = number + 1,
            "le" => numbers.end = number + 1,
            _ => numbers.end = number,
        }
    }
    let link = if numbers.len() > PAGE {
        r#","@odata.nextLink":"more""#
    } else {
        ""
    };
    let row = |number| match (option("$select"), Uuid::from_u128(number as u128)) {
        ("accountid", id) => format!(r#"{{"accountid":"{id}"}}"#),
        (_, id) => format!("{{{}}}", columns_with_id(number, id)),
    };
    let page: Vec<_> = match option("$orderby").ends_with("desc") {
        true => numbers.rev().take(PAGE).map(row).collect(),
        false => numbers.take(PAGE).map(row).collect(),
    };
    format!(r#"{{"value":[{}]{link}}}"#, page.join(","))
}
