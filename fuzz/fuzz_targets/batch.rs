#![no_main]

use dvgate::dataverse::BatchAnswer;
use dvgate::dataverse::{AnswerRewriter, Links, Privilege};
use dvgate_fuzz::{MULTIPART, labelled, rewrite};

const BATCH: &str = "/api/data/v9.2/$batch";

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Some((sent, summary)) = rewrite(BATCH, MULTIPART, body) {
        let summary = summary.expect("a batch has a summary");
        let sent = String::from_utf8_lossy(&sent)
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        for line in head_lines(&sent.lines().collect::<Vec<_>>(), "b") {
            let impersonates = line
                .to_ascii_lowercase()
                .trim_start()
                .starts_with("callerobjectid");
            assert!(
                !impersonates
                    || summary.privileges.contains(Privilege::Impersonation)
                    || line.contains(" HTTP/")
            );
            assert!(!line.starts_with("POST ") || summary.writes);
        }
    }

    let headers = labelled(MULTIPART);
    let relay = |size| {
        let links = Links::to_caller("https://gw/p", "https://other");
        let mut rewriter =
            AnswerRewriter::new(links, BATCH, &headers).expect("a reply holds links");
        let mut out = Vec::new();
        body.chunks(size)
            .for_each(|chunk| rewriter.push(chunk, &mut out));
        rewriter.finish(&mut out);
        out
    };
    let relayed = relay(usize::MAX);
    assert_eq!(relay(1 + body.len() % 5), relayed);
    let text = String::from_utf8_lossy(body).to_ascii_lowercase();
    assert!(
        relayed == body
            || ["gw", "/p", "\\", "content-length"]
                .iter()
                .any(|cause| text.contains(cause))
    );

    // Cut at a line's end: a shorter line can be a boundary that the whole one is not.
    let cut = body[..body.len() / 2]
        .iter()
        .rposition(|&byte| byte == b'\n')
        .map_or(0, |at| at + 1);
    let parts = |body| {
        BatchAnswer::read(&headers, body)
            .expect("it is multipart")
            .parts
    };
    assert!(parts(body).starts_with(&parts(&body[..cut])));
});

/// The lines that a careless parser would take for a request line or header. To it, any line that
/// starts or ends with the boundary is one.
fn head_lines<'a>(lines: &[&'a str], boundary: &str) -> Vec<&'a str> {
    let delimiter = format!("--{boundary}");
    // A change set's boundary may extend this one; such a line opens a part either way.
    let parts = lines.split(|line| {
        line.starts_with(&delimiter) || line.trim_end_matches([' ', '\t']).ends_with(&delimiter)
    });
    let mut found = Vec::new();
    for part in parts.skip(1) {
        let (envelope, rest) = part.split_at(
            part.iter()
                .position(|line| line.is_empty())
                .unwrap_or(part.len()),
        );
        found.extend(envelope);
        if envelope
            .iter()
            .any(|line| line.starts_with("Content-Type: multipart/"))
        {
            if envelope.contains(&"Content-Type: multipart/mixed; boundary=c") {
                found.extend(head_lines(rest, "c"));
            }
        } else {
            found.extend(
                rest.iter()
                    .skip_while(|line| line.trim_ascii().is_empty())
                    .take_while(|line| !line.is_empty()),
            );
        }
    }
    found
}
