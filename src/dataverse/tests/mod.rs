mod batch;
mod links;
mod packing;
mod policy;
mod refusals;
mod soap;

use http::{HeaderMap, HeaderName, Method};

use super::*;

const SERVICE: &str = "https://org.crm.dynamics.com";
const GATEWAY: &str = "https://gw.example/crm";

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs
        .iter()
        .map(|(name, value)| (HeaderName::try_from(*name).unwrap(), value.parse().unwrap()))
        .collect()
}

fn to_caller() -> Links {
    Links::to_caller(SERVICE, GATEWAY)
}

fn to_service() -> Links {
    Links::to_service([GATEWAY, "http://localhost:8080/crm"], SERVICE)
}

/// Runs `rewrite` with the body whole and in chunks of several sizes, which must all agree.
fn at_every_chunk_size<T: PartialEq + std::fmt::Debug>(rewrite: impl Fn(usize) -> T) -> T {
    let whole = rewrite(usize::MAX);
    for size in [1, 2, 3, 7, 64] {
        assert_eq!(rewrite(size), whole, "in chunks of {size}");
    }
    whole
}

fn answer(target: &str, content_type: &str, body: &str) -> String {
    at_every_chunk_size(|size| {
        let Some(mut rewriter) = AnswerRewriter::new(
            to_caller(),
            target,
            &headers(&[("content-type", content_type)]),
        ) else {
            return body.to_owned();
        };
        let mut out = Vec::new();
        body.as_bytes()
            .chunks(size)
            .for_each(|chunk| rewriter.push(chunk, &mut out));
        rewriter.finish(&mut out);
        String::from_utf8(out).unwrap()
    })
}

fn request(
    method: Method,
    target: &str,
    pairs: &[(&str, &str)],
    body: &str,
) -> Result<(String, Option<BatchSummary>), BatchError> {
    at_every_chunk_size(|size| {
        let Some(mut rewriter) =
            RequestRewriter::new(to_service(), &method, target, &headers(pairs))?
        else {
            return Ok((body.to_owned(), None));
        };
        let mut out = Vec::new();
        body.as_bytes()
            .chunks(size)
            .try_for_each(|chunk| rewriter.push(chunk, &mut out))?;
        let summary = rewriter.finish(&mut out)?;
        Ok((String::from_utf8(out).unwrap(), summary))
    })
}

/// A part under the boundary `b`, with CRLF for each `\n` of `message`.
fn part(message: &str) -> String {
    format!("--b\nContent-Type: application/http\nContent-Transfer-Encoding: binary\n\n{message}\n")
        .replace('\n', "\r\n")
}
