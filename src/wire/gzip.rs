//! gzip over streamed bodies, a bounded chunk at a time however far the data expands.

use std::io;

use async_compression::Level;
use async_compression::tokio::bufread::{GzipDecoder, GzipEncoder};
use axum::body::Body;
use futures_util::TryStreamExt;
use http::HeaderValue;
use tokio::io::{AsyncBufRead, AsyncRead};
use tokio_util::io::{ReaderStream, StreamReader};

pub const GZIP: HeaderValue = HeaderValue::from_static("gzip");

pub fn is_gzip(coding: &[u8]) -> bool {
    coding.eq_ignore_ascii_case(b"gzip") || coding.eq_ignore_ascii_case(b"x-gzip")
}

pub fn decode(body: Body) -> Body {
    let mut decoder = GzipDecoder::new(reader(body));
    // This also reads the source to its end, without which its connection cannot be reused.
    decoder.multiple_members(true);
    stream(decoder)
}

pub fn encode(body: Body) -> Body {
    stream(GzipEncoder::with_quality(reader(body), Level::Fastest))
}

fn reader(body: Body) -> impl AsyncBufRead {
    StreamReader::new(body.into_data_stream().map_err(io::Error::other))
}

fn stream(reader: impl AsyncRead + Send + 'static) -> Body {
    Body::from_stream(ReaderStream::with_capacity(reader, 32 << 10))
}
