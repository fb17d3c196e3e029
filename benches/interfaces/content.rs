//! Bodies shaped like the service's. Their values are random, so they compress as real ones do.

use std::io::{self, Read};

use bytes::Bytes;
use fastrand::Rng;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use uuid::Uuid;

pub const API: &str = "/api/data/v9.2";
const GZIPPED: (&str, &str) = ("content-encoding", "gzip");

#[derive(Clone, Default)]
pub struct Content {
    pub headers: Vec<(&'static str, &'static str)>,
    pub bytes: Bytes,
}

impl Content {
    pub fn new(media: &'static str, bytes: impl Into<Bytes>) -> Self {
        Self {
            headers: vec![("content-type", media)],
            bytes: bytes.into(),
        }
    }

    fn json(text: String) -> Self {
        Self::new("application/json", text)
    }

    pub fn gzipped(mut self) -> Self {
        let encoder = GzEncoder::new(&*self.bytes, Compression::default());
        self.bytes = read(encoder).expect("memory can be read");
        self.headers.push(GZIPPED);
        self
    }

    pub fn is_gzipped(&self) -> bool {
        self.headers.contains(&GZIPPED)
    }
}

pub fn gunzip(bytes: &[u8]) -> io::Result<Bytes> {
    read(GzDecoder::new(bytes))
}

fn read(mut reader: impl Read) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// The columns of a record of about 250 bytes, without its braces.
pub fn columns(number: usize) -> String {
    columns_with_id(
        number,
        Uuid::from_u128(Rng::with_seed(!number as u64).u128(..)),
    )
}

pub fn columns_with_id(number: usize, id: Uuid) -> String {
    let mut random = Rng::with_seed(number as u64);
    let (revenue, phone) = (random.u32(..), random.u16(..10_000));
    let name: String = (0..random.u8(5..20)).map(|_| random.lowercase()).collect();
    format!(
        r#""accountid":"{id}","accountnumber":"A-{number}","name":"Café \"{name}\"","emailaddress1":"info@{name}.example","websiteurl":"https://{name}.example/","telephone1":"555-{phone:04}","revenue":{revenue}.50"#
    )
}

fn joined(count: usize, separator: &str, piece: impl Fn(usize) -> String) -> String {
    (0..count).map(piece).collect::<Vec<_>>().join(separator)
}

pub fn page(origin: &str, rows: usize) -> Content {
    let row = |n| format!(r#"{{"@odata.etag":"W/\"{n}\"",{}}}"#, columns(n));
    Content::json(format!(
        r#"{{"@odata.context":"{origin}{API}/$metadata#accounts","value":[{}],"@odata.nextLink":"{origin}{API}/accounts?$skiptoken=1"}}"#,
        joined(rows, ",", row)
    ))
}

fn linked(origin: &str, number: usize) -> String {
    let contact = format!(
        "{origin}{API}/contacts({})",
        Uuid::from_u128(number as u128)
    );
    let columns = columns(number);
    format!(r#"{{{columns},"primarycontactid@odata.bind":"{contact}"}}"#)
}

pub fn record(origin: &str) -> Content {
    Content::json(linked(origin, 0))
}

pub fn targets(origin: &str, rows: usize) -> Content {
    let rows = joined(rows, ",", |n| linked(origin, n));
    Content::json(format!(r#"{{"Targets":[{rows}]}}"#))
}

pub fn batch(origin: &str, parts: usize) -> Content {
    multipart(parts, |n| {
        let head =
            format!("POST {origin}{API}/accounts HTTP/1.1\r\nContent-Type: application/json");
        format!("{head}\r\n\r\n{}", linked(origin, n))
    })
}

pub fn batch_reply(origin: &str, parts: usize) -> Content {
    multipart(parts, |n| {
        let link = format!("{origin}{API}/accounts({})", Uuid::from_u128(n as u128));
        format!("HTTP/1.1 204 No Content\r\nLocation: {link}\r\nOData-EntityId: {link}\r\n\r\n")
    })
}

fn multipart(parts: usize, message: impl Fn(usize) -> String) -> Content {
    let head = "--batch_1\r\nContent-Type: application/http\r\nContent-Transfer-Encoding: binary";
    let parts = joined(parts, "\r\n", |n| format!("{head}\r\n\r\n{}", message(n)));
    let media = "multipart/mixed; boundary=batch_1";
    Content::new(media, parts + "\r\n--batch_1--\r\n")
}

pub fn file(mebibytes: usize) -> Content {
    let mut bytes = vec![0; mebibytes << 20];
    Rng::with_seed(0).fill(&mut bytes);
    Content::new("application/octet-stream", bytes)
}
