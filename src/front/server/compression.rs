//! Compresses answers for the callers that ask.

use axum::body::Body;
use axum::response::Response;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;

use crate::wire::gzip;
use crate::wire::memory::{MemoryPermit, Use};

/// Below about one packet, compression saves no time.
const WORTH_COMPRESSING: u64 = 1400;
const ENCODER_BYTES: usize = 512 << 10;

pub fn accepts_gzip(request: &HeaderMap) -> bool {
    let values = request.get_all(header::ACCEPT_ENCODING).into_iter();
    let mut offers = values
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    offers.any(|offer| {
        let (coding, weight) = offer.split_once(';').unwrap_or((offer, ""));
        let weight = weight
            .split_once('=')
            .and_then(|(_, q)| q.trim().parse::<f32>().ok());
        gzip::is_gzip(coding.trim().as_bytes()) && weight != Some(0.0)
    })
}

pub fn compress(mut response: Response) -> Response {
    let size = response.body().size_hint().exact();
    let small = size.is_some_and(|size| size < WORTH_COMPRESSING);
    let partial = response.status() == StatusCode::PARTIAL_CONTENT;
    let headers = response.headers_mut();
    if small || partial || headers.contains_key(header::CONTENT_ENCODING) || !is_text(headers) {
        return response;
    }
    let Some(permit) = MemoryPermit::try_new(ENCODER_BYTES, Use::LargeBody) else {
        return response;
    };
    headers.remove(header::CONTENT_LENGTH);
    headers.insert(header::CONTENT_ENCODING, gzip::GZIP);
    headers.append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
    let keep_permit = move |frame| {
        let _ = &permit;
        frame
    };
    response.map(|body| Body::new(gzip::encode(body).map_frame(keep_permit)))
}

fn is_text(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|media| {
        [
            "application/json",
            "application/xml",
            "text/xml",
            "multipart/mixed",
        ]
        .iter()
        .any(|text| media.as_bytes().starts_with(text.as_bytes()))
    })
}
