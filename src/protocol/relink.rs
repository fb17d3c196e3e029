//! Points the links in an answer at the gateway, as the answer streams to its reader.

use axum::body::Body;
use axum::response::Response;
use futures_util::{FutureExt, StreamExt, stream};
use http::header;
use http_body::Body as _;
use http_body_util::BodyExt;

use super::kind::Protocol;
use crate::dataverse::{AnswerRewriter, Links, room_for};

impl Protocol {
    /// `target` is that of the call.
    pub fn relink(self, answer: Response, links: Links, target: &str) -> Response {
        let (mut head, mut body) = answer.into_parts();
        links.rewrite_headers(&mut head.headers);
        let has_links = self.has_links() && !body.is_end_stream();
        let rewriter = has_links.then(|| AnswerRewriter::new(links, target, &head.headers));
        let Some(mut rewriter) = rewriter.flatten() else {
            return Response::from_parts(head, body);
        };
        head.headers.remove(header::CONTENT_LENGTH);

        // A body that is here whole keeps a known length.
        let first = body
            .size_hint()
            .exact()
            .and_then(|_| body.frame().now_or_never().flatten());
        let first = first.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()));
        if let (Some(Ok(whole)), true) = (&first, body.is_end_stream()) {
            let mut out = rewritten(&mut rewriter, whole);
            rewriter.finish(&mut out);
            return Response::from_parts(head, out.into());
        }
        let chunks = stream::iter(first).chain(body.into_data_stream());
        let relinked = stream::try_unfold(Some((chunks, rewriter)), async |state| {
            let Some((mut chunks, mut rewriter)) = state else {
                return Ok::<_, axum::Error>(None);
            };
            Ok(Some(match chunks.next().await.transpose()? {
                Some(chunk) => (rewritten(&mut rewriter, &chunk), Some((chunks, rewriter))),
                None => {
                    let mut out = Vec::new();
                    rewriter.finish(&mut out);
                    (out, None)
                }
            }))
        });
        Response::from_parts(head, Body::from_stream(relinked))
    }
}

fn rewritten(rewriter: &mut AnswerRewriter, chunk: &[u8]) -> Vec<u8> {
    let mut out = room_for(chunk);
    rewriter.push(chunk, &mut out);
    out
}
