//! Gives a cause to the empty answers by which hyper refuses a request that it cannot parse.
//!
//! hyper writes them itself, before the gateway sees any request, so they are replaced on their way out.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use hyper::rt::{Read, ReadBufCursor, Write};

use super::socket::Progress;
use crate::wire::{BadTarget, Code, Problem};

pub struct Explained<T> {
    stream: T,
    progress: Progress,
    /// What is still to be written of the replacement.
    unsent: Option<Bytes>,
}

impl<T> Explained<T> {
    pub fn new(stream: T, progress: Progress) -> Self {
        Self {
            stream,
            progress,
            unsent: None,
        }
    }
}

/// `None` unless `written` is all of one of hyper's own answers.
fn problem_of(written: &[u8]) -> Option<Problem> {
    let head = str::from_utf8(written.strip_suffix(b"\r\n\r\n")?).ok()?;
    let mut lines = head.strip_prefix("HTTP/1.")?.lines();
    let status = lines.next()?.split(' ').nth(1)?;
    let is_bare = lines.all(|line| {
        matches!(line, "connection: close" | "content-length: 0") || line.starts_with("date: ")
    });
    match status {
        _ if !is_bare => None,
        "400" => Some(Code::BadRequest.because(
            "the request is not valid HTTP: percent-encode any space, double quote, < or > in its URL \
             (as %20, %22, %3C and %3E), and check that each header reads `Name: value`",
        )),
        "414" => Some(BadTarget::TooLong.into()),
        "431" => Some(Code::HeadersTooLarge.because("the headers are larger than 128 KiB, or more than 100 lines")),
        _ => None,
    }
}

fn on_the_wire(problem: &Problem) -> Bytes {
    let (status, headers, body) = problem.render();
    let mut answer = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n",
        body.len()
    )
    .into_bytes();
    for (name, value) in &headers {
        answer.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    [&answer[..], b"\r\n", &body].concat().into()
}

impl<T: Read + Unpin> Read for Explained<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<T: Write + Unpin> Write for Explained<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self {
            stream,
            progress,
            unsent,
        } = self.get_mut();
        if unsent.is_none()
            && progress.is_in_head()
            && let Some(problem) = problem_of(bytes)
        {
            tracing::info!(target: "dvgate::access", status = problem.code.status().as_u16(), error = problem.code.as_str(), "a request could not be parsed");
            *unsent = Some(on_the_wire(&problem));
        }
        let Some(unsent) = unsent else {
            return Pin::new(stream).poll_write(cx, bytes);
        };
        while !unsent.is_empty() {
            match ready!(Pin::new(&mut *stream).poll_write(cx, unsent))? {
                0 => return Poll::Ready(Ok(0)),
                written => unsent.advance(written),
            }
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
