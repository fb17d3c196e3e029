//! What a call asks for, and whether its caller was granted that.

use http::{HeaderMap, HeaderName, HeaderValue, Method};

use crate::config::{CallerConfig, PoolConfig, PoolKind};
use crate::dataverse::{BatchSummary, Privilege, Privileges, is_batch, writes};
use crate::wire::{Code, Problem, Target};

const CALLER_OBJECT_ID: HeaderName = HeaderName::from_static("callerobjectid");

#[derive(Clone, Copy)]
pub struct Demand {
    pub writes: bool,
    /// What it counts against a quota.
    pub operations: u64,
    privileges: Privileges,
}

impl Demand {
    /// As far as the head tells, so that most refusals come before the body is read.
    pub fn of(pool: &PoolConfig, method: &Method, target: &Target, headers: &HeaderMap) -> Self {
        let (target, dataverse) = (target.as_str(), pool.kind == PoolKind::Dataverse);
        // A `$batch` is always a POST. Its parts decide whether it writes.
        let envelope = dataverse && method == Method::POST && is_batch(target);
        Self {
            writes: writes(if envelope { &Method::GET } else { method }, headers),
            operations: 1,
            privileges: match dataverse {
                true => Privileges::asked_by(target, headers),
                false => Privileges::default(),
            },
        }
    }

    pub fn with_parts(mut self, batch: BatchSummary) -> Self {
        self.writes |= batch.writes;
        self.operations = batch.parts.max(1);
        self.privileges.extend(batch.privileges.iter());
        self
    }

    pub fn check(self, caller: &CallerConfig) -> Result<Self, Problem> {
        if self.writes && caller.read_only {
            return Err(Code::Forbidden.because("this caller is read-only: it may GET and HEAD"));
        }
        for privilege in self.privileges.iter() {
            let granted = match privilege {
                Privilege::Impersonation if caller.act_as.is_some() => {
                    let message = "this caller always acts as one user, and cannot name another";
                    return Err(Code::Forbidden.because(message));
                }
                _ => caller.allow.contains(privilege),
            };
            if !granted {
                return Err(Code::Forbidden.because(format_args!(
                    "the request asks for {}, which is not in this caller's `allow`",
                    privilege.as_str()
                )));
            }
        }
        Ok(self)
    }
}

pub fn check_route(
    caller: &CallerConfig,
    pool: &PoolConfig,
    method: &Method,
) -> Result<(), Problem> {
    if !caller.may_use(&pool.name) {
        return Err(Code::Forbidden.because("this caller's `pools` does not list this pool"));
    }
    // TRACE and TRACK echo the request, with the pool's token. CONNECT would open a tunnel.
    let refused = ["TRACE", "TRACK", "CONNECT"];
    if refused
        .iter()
        .any(|name| method.as_str().eq_ignore_ascii_case(name))
    {
        return Err(Code::Forbidden.because("the gateway does not forward TRACE or CONNECT"));
    }
    Ok(())
}

pub fn impose_user(caller: &CallerConfig, pool: &PoolConfig, headers: &mut HeaderMap) {
    if let (Some(user), PoolKind::Dataverse) = (caller.act_as, pool.kind) {
        let user = HeaderValue::try_from(user.to_string()).expect("a GUID is a valid header");
        headers.insert(CALLER_OBJECT_ID, user);
    }
}
