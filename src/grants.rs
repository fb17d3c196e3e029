//! Whether a caller may make a call. Direct calls are checked once, and jobs before every send.

use crate::config::CallerConfig;
use crate::dataverse::Privilege;
use crate::protocol::Demand;
use crate::wire::{Code, Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("this caller's `pools` does not list this pool")]
    Pool,
    #[error("this caller is read-only, and the request may write")]
    ReadOnly,
    #[error("this caller always acts as one user, and cannot name another")]
    AnotherUser,
    #[error("the request asks for {}, which is not in this caller's `allow`", .0.as_str())]
    Privilege(Privilege),
}

pub fn check(caller: &CallerConfig, pool: &str, demand: Demand) -> Result<(), Denied> {
    if !caller.may_use(pool) {
        return Err(Denied::Pool);
    }
    if demand.writes && caller.read_only {
        return Err(Denied::ReadOnly);
    }
    if caller.act_as.is_some() && demand.privileges.contains(Privilege::Impersonation) {
        return Err(Denied::AnotherUser);
    }
    let mut asked = demand.privileges.iter();
    let missing = asked.find(|&privilege| !caller.allow.contains(privilege));
    missing.map_or(Ok(()), |privilege| Err(Denied::Privilege(privilege)))
}

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        Code::Forbidden.because(denied)
    }
}
