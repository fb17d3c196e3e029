//! What the fuzz targets share.

use dvgate::dataverse::{BatchError, BatchSummary, Links, RequestRewriter};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};

pub const MULTIPART: &str = "multipart/mixed; boundary=b";

pub fn links() -> Links {
    Links::to_service(["https://gw/p"], "https://org.example")
}

pub fn labelled(content_type: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))])
}

/// Rewrites a request whole and in small chunks, which must agree. `None` if it is refused.
pub fn rewrite(
    target: &str,
    content_type: &'static str,
    body: &[u8],
) -> Option<(Vec<u8>, Option<BatchSummary>)> {
    let in_chunks = |size| -> Result<_, BatchError> {
        let rewriter = RequestRewriter::new(
            links(),
            &http::Method::POST,
            target,
            &labelled(content_type),
        )?;
        let (mut rewriter, mut out) = (rewriter.expect("the body holds links"), Vec::new());
        body.chunks(size)
            .try_for_each(|chunk| rewriter.push(chunk, &mut out))?;
        rewriter.finish(&mut out).map(|summary| (out, summary))
    };
    let whole = in_chunks(usize::MAX);
    assert_eq!(in_chunks(1 + body.len() % 7), whole);
    whole.ok()
}
