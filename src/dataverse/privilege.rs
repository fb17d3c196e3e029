//! What a request asks for beyond reading data as the pool's user.

use http::{HeaderMap, HeaderName, Method};

use super::target;
use super::text::{is_one_of, mentions};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Privilege {
    /// Acting as another user.
    Impersonation,
    /// Skipping plug-ins, workflows or flows.
    Bypass,
    /// Having the service call a URL of the caller's choice.
    Callback,
}

impl Privilege {
    pub const ALL: [Self; 3] = [Self::Impersonation, Self::Bypass, Self::Callback];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Impersonation => "impersonation",
            Self::Bypass => "bypass",
            Self::Callback => "callback",
        }
    }

    pub fn of_header(name: &[u8], value: &[u8]) -> Option<Self> {
        if name.eq_ignore_ascii_case(b"prefer") {
            return asks_for_callback(value).then_some(Self::Callback);
        }
        Self::named(name)
    }

    /// What a parameter of a SOAP request asks for, whatever its value.
    pub(super) fn of_parameter(key: &str) -> Option<Self> {
        match key.trim().eq_ignore_ascii_case("CallbackUri") {
            true => Some(Self::Callback),
            false => Self::named(key.as_bytes()),
        }
    }

    pub fn names_a_user(header: &HeaderName) -> bool {
        Self::named(header.as_ref()) == Some(Self::Impersonation)
    }

    /// Punctuation is ignored, since servers differ on whether `_`, `-` and `.` are the same.
    fn named(name: &[u8]) -> Option<Self> {
        const OPENINGS: [(&str, Privilege); 7] = [
            ("callerobjectid", Privilege::Impersonation),
            ("mscrmcaller", Privilege::Impersonation),
            ("mscrmbypass", Privilege::Bypass),
            ("mscrmsuppresscallback", Privilege::Bypass),
            ("bypassbusinesslogicexecution", Privilege::Bypass),
            ("bypasscustompluginexecution", Privilege::Bypass),
            ("suppresscallbackregistrationexpanderjob", Privilege::Bypass),
        ];
        // In a query, `@name` is an alias of the caller's own choosing.
        if name.starts_with(b"@") {
            return None;
        }
        let letters = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
        let letters = letters.map(u8::to_ascii_lowercase);
        let first = letters.clone().next()?;
        OPENINGS.into_iter().find_map(|(opening, privilege)| {
            let opens = || letters.clone().take(opening.len()).eq(opening.bytes());
            (opening.as_bytes()[0] == first && opens()).then_some(privilege)
        })
    }
}

/// A set of privileges.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(from = "Vec<Privilege>", into = "Vec<Privilege>")]
pub struct Privileges([bool; Privilege::ALL.len()]);

impl Privileges {
    /// What a request's headers and query ask for. The parts of a `$batch` can ask for more.
    pub fn asked_by(target: &str, headers: &HeaderMap) -> Self {
        let in_headers = headers
            .iter()
            .filter_map(|(name, value)| Privilege::of_header(name.as_ref(), value.as_bytes()));
        in_headers.chain(in_query(target.as_bytes())).collect()
    }

    pub fn contains(self, privilege: Privilege) -> bool {
        self.0[privilege as usize]
    }

    pub fn iter(self) -> impl Iterator<Item = Privilege> {
        Privilege::ALL
            .into_iter()
            .filter(move |&privilege| self.contains(privilege))
    }
}

impl From<Vec<Privilege>> for Privileges {
    fn from(list: Vec<Privilege>) -> Self {
        list.into_iter().collect()
    }
}

impl From<Privileges> for Vec<Privilege> {
    fn from(set: Privileges) -> Self {
        set.iter().collect()
    }
}

impl Extend<Privilege> for Privileges {
    fn extend<I: IntoIterator<Item = Privilege>>(&mut self, privileges: I) {
        for privilege in privileges {
            self.0[privilege as usize] = true;
        }
    }
}

impl FromIterator<Privilege> for Privileges {
    fn from_iter<I: IntoIterator<Item = Privilege>>(privileges: I) -> Self {
        let mut set = Self::default();
        set.extend(privileges);
        set
    }
}

/// Whether a request may change data, by its method or by a header that overrides the method.
pub fn writes(method: &Method, headers: &HeaderMap) -> bool {
    is_write(method.as_str().as_bytes())
        || headers
            .iter()
            .any(|(name, value)| overrides_to_write(name.as_ref(), value.as_bytes()))
}

pub(super) fn is_write(method: &[u8]) -> bool {
    !is_one_of(method, &["GET", "HEAD"])
}

pub(super) fn overrides_to_write(name: &[u8], value: &[u8]) -> bool {
    is_one_of(
        name,
        &[
            "x-http-method",
            "x-http-method-override",
            "x-method-override",
        ],
    ) && is_write(value)
}

/// The service documents no query form of these headers; treating them alike is a precaution.
pub(super) fn in_query(target: &[u8]) -> impl Iterator<Item = Privilege> {
    target::parameter_names(target).filter_map(|name| Privilege::named(&name))
}

fn asks_for_callback(prefer: &[u8]) -> bool {
    let pieces = || prefer.split(|&byte| byte == b'"');
    // With escapes or an open quote, parsers disagree on what is quoted.
    if prefer.contains(&b'\\') || pieces().count() % 2 == 0 {
        return mentions(prefer, "callback");
    }
    pieces()
        .step_by(2)
        .any(|unquoted| mentions(unquoted, "callback"))
}
