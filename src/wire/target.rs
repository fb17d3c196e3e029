//! The path and query of a call, proven to stay below the pool's URL.

use http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;

use super::problem::{Code, Problem};

/// A path and query below a pool's URL, byte for byte as the caller spelled them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    rooted: PathAndQuery,
    /// The path is empty, which names the pool's URL itself, without a final slash.
    bare: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadTarget {
    #[error("the URL is not a valid path and query")]
    Malformed,
    #[error("the URL is longer than 64 KiB")]
    TooLong,
    #[error("the path has a `..` segment, which could leave the pool's URL")]
    Climbs,
    #[error(
        "a Dataverse pool forwards only paths under /api/, and /XRMServices/2011/Organization.svc/web"
    )]
    NotWebApi,
}

impl From<BadTarget> for Problem {
    fn from(error: BadTarget) -> Self {
        let code = match error {
            BadTarget::Malformed | BadTarget::Climbs => Code::BadRequest,
            BadTarget::TooLong => Code::UrlTooLarge,
            BadTarget::NotWebApi => Code::NotFound,
        };
        code.because(error)
    }
}

impl Target {
    /// Checks a path and query, given without the pool's prefix.
    pub fn parse(text: &str) -> Result<Self, BadTarget> {
        let bare = text.is_empty() || text.starts_with('?');
        let rooted = [if bare { "/" } else { "" }, text].concat();
        if rooted.len() >= usize::from(u16::MAX) {
            return Err(BadTarget::TooLong);
        }
        let rooted = rooted.try_into().map_err(|_| BadTarget::Malformed)?;
        Ok(Self {
            bare,
            ..Self::new(rooted)?
        })
    }

    pub fn new(target: PathAndQuery) -> Result<Self, BadTarget> {
        let path = target.path();
        if !path.starts_with('/') {
            return Err(BadTarget::Malformed);
        }
        if climbs(path) {
            return Err(BadTarget::Climbs);
        }

        Ok(Self {
            rooted: target,
            bare: false,
        })
    }

    pub fn path(&self) -> &str {
        self.rooted.path()
    }

    pub fn query(&self) -> Option<&str> {
        self.rooted.query()
    }

    pub fn as_str(&self) -> &str {
        &self.rooted.as_str()[usize::from(self.bare)..]
    }

    /// The request target for an upstream whose own path is `base`, which has no trailing slash.
    pub fn below(&self, base: &str) -> Result<PathAndQuery, BadTarget> {
        if base.is_empty() {
            return Ok(self.rooted.clone());
        }
        let whole = format!("{base}{}", self.as_str());
        whole.try_into().map_err(|_| BadTarget::TooLong)
    }
}

/// Whether any server could read a segment as one of `dots`: some decode twice, take `\` for `/`,
/// drop `;parameters`, or trim the segment's end.
pub fn has_dot_segment(path: &str, dots: &[&str]) -> bool {
    if !path.contains('%') && !dots.iter().any(|dots| path.contains(dots)) {
        return false;
    }
    let once = percent_decode_str(path).decode_utf8_lossy();
    let twice = percent_decode_str(&once).decode_utf8_lossy();
    twice.split(['/', '\\']).any(|segment| {
        let name = segment.split([';', '\0', '?', '#']).next();
        dots.contains(&name.unwrap_or(segment).trim())
    })
}

fn climbs(path: &str) -> bool {
    has_dot_segment(path, &[".."])
}

#[cfg(test)]
mod tests {
    use super::climbs;

    #[test]
    fn every_spelling_of_a_parent_segment_climbs() {
        for path in [
            "/api/..",
            "/api/../x",
            "/api/%2e%2E/x",
            "/api/.%2e/x",
            "/api/..%2fx",
            "/api%2F..%2Fx",
            "/api/..\\x",
            "/api/..%5Cx",
            "/api/%252e%252e%252fx",
            "/api/..;a=b/x",
            "/api/..%20/x",
            "/api/..%00/x",
        ] {
            assert!(climbs(path), "{path}");
        }
    }

    #[test]
    fn dots_and_slashes_inside_a_key_do_not() {
        for path in [
            "/api/accounts(number='a%2Fb')",
            "/api/accounts(number='1..9')",
            "/api/accounts(number='..')",
            "/api/files/..profile",
        ] {
            assert!(!climbs(path), "{path}");
        }
    }
}
