//! The calls that are timed beside nginx. Each function takes the upstream's origin.

use http::Method;

use crate::content::{self, Content};
use crate::envelopes;

/// The gateway's `public_url`.
pub const GATEWAY: &str = "https://gateway.example";

#[derive(Clone, Default)]
pub struct Call {
    pub name: String,
    pub wire: Wire,
    pub proof: Proof,
    pub method: Method,
    /// Below the Web API's root, unless it starts with a slash.
    pub path: &'static str,
    pub body: Content,
    pub answer: Content,
    pub accepts_gzip: bool,
    pub connections: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Wire {
    #[default]
    Plain,
    Tls,
    /// A full handshake for each call, by a caller that offers these groups for the key exchange.
    FreshTls(&'static str),
    /// Over TLS, with so many streams a connection.
    Http2(usize),
}

#[derive(Clone, Copy, Default)]
pub enum Proof {
    #[default]
    Key,
    Basic,
    Issued,
    Entra,
}

pub fn access(origin: &str) -> Vec<Call> {
    let call = |(name, wire, proof, connections)| Call {
        name: format!("1 KB read, {name}"),
        wire,
        proof,
        path: "accounts",
        answer: content::page(origin, 3),
        connections,
        ..Call::default()
    };
    let calls = [
        ("key", Wire::Plain, Proof::Key, 64),
        ("Basic", Wire::Plain, Proof::Basic, 64),
        ("the gateway's token", Wire::Plain, Proof::Issued, 64),
        ("Entra token", Wire::Plain, Proof::Entra, 64),
        // Few connections, so that their handshakes are a small part of a short run.
        ("TLS, kept alive", Wire::Tls, Proof::Key, 16),
        ("new TLS, X25519", Wire::FreshTls("X25519"), Proof::Key, 8),
        // Of these two, rustls takes the stronger and nginx the faster.
        (
            "new TLS, or P-384",
            Wire::FreshTls("X25519:P-384"),
            Proof::Key,
            8,
        ),
        ("HTTP/2, 64 streams", Wire::Http2(16), Proof::Key, 4),
        ("HTTP/2, 640 streams", Wire::Http2(80), Proof::Key, 8),
    ];
    calls.map(call).into()
}

pub fn pages(origin: &str) -> Vec<Call> {
    let of_size = |rows| {
        let plain = content::page(origin, rows);
        let gzipped = plain.clone().gzipped();
        let forms = [
            ("plain", Wire::Plain, &plain, false),
            ("HTTP/2", Wire::Http2(1), &plain, false),
            ("gzip in", Wire::Plain, &gzipped, false),
            ("gzip out", Wire::Plain, &plain, true),
            ("gzip in and out", Wire::Plain, &gzipped, true),
        ];
        forms.map(|(name, wire, answer, accepts_gzip)| Call {
            name: format!("{rows} rows, {name}"),
            wire,
            path: "accounts",
            answer: answer.clone(),
            accepts_gzip,
            connections: 8,
            ..Call::default()
        })
    };
    [500, 5000].map(of_size).concat()
}

pub fn writes(origin: &str) -> Vec<Call> {
    let post = |name, path, body, answer, connections| Call {
        name,
        method: Method::POST,
        path,
        body,
        answer,
        connections,
        ..Call::default()
    };
    let of_size = |rows| {
        let bulk = "accounts/Microsoft.Dynamics.CRM.UpdateMultiple";
        let targets = content::targets(GATEWAY, rows);
        let batch = content::batch(GATEWAY, rows);
        let reply = content::batch_reply(origin, rows);
        let forms = [
            ("bulk", bulk, targets.clone(), Content::default()),
            ("bulk, gzip", bulk, targets.gzipped(), Content::default()),
            ("`$batch`", "$batch", batch, reply),
        ];
        forms.map(|(name, path, body, answer)| {
            post(format!("{rows} records, {name}"), path, body, answer, 8)
        })
    };
    let (name, record) = ("1 record".into(), content::record(GATEWAY));
    let mut calls = vec![post(name, "accounts", record, Content::default(), 64)];
    calls.extend([100, 1000].into_iter().flat_map(of_size));
    calls
}

pub fn soap(_: &str) -> Vec<Call> {
    let call = |name, (body, answer), connections| Call {
        name,
        method: Method::POST,
        path: "/XRMServices/2011/Organization.svc/web?SDKClientVersion=9.2.47.9489",
        body,
        answer,
        connections,
        ..Call::default()
    };
    let multiple = |rows| {
        call(
            format!("`ExecuteMultiple` of {rows}"),
            envelopes::multiple(rows),
            8,
        )
    };
    vec![
        call("`Create`".into(), envelopes::create(), 64),
        multiple(100),
        multiple(1000),
    ]
}

pub fn files(_: &str) -> Vec<Call> {
    let of_size = |(mebibytes, wire, over)| {
        let file = content::file(mebibytes);
        let upload = Call {
            name: format!("{mebibytes} MiB up{over}"),
            wire,
            method: Method::PATCH,
            path: "accounts(1)/contract",
            body: file.clone(),
            connections: 2,
            ..Call::default()
        };
        let download = Call {
            name: format!("{mebibytes} MiB down{over}"),
            wire,
            path: "accounts(1)/contract/$value",
            answer: file,
            connections: 2,
            ..Call::default()
        };
        [upload, download]
    };
    let sizes = [
        (4, Wire::Plain, ""),
        (128, Wire::Plain, ""),
        (4, Wire::Tls, ", TLS"),
        (4, Wire::Http2(1), ", HTTP/2"),
    ];
    sizes.map(of_size).concat()
}
