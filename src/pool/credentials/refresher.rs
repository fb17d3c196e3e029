//! The task that keeps one credential supplied with a token, off the calls' path.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::time::sleep_until;
use tracing::{debug, info, warn};

use super::credential::{Credential, HeldToken, State, Trouble};
use crate::background::restarting;
use crate::outage::Outage;
use crate::pool::handle::Pool;
use crate::pool::upstream::{Rejection, WhoAmI};
use crate::schedule::TokenState;
use crate::token::{Retry, TokenError, TokenSource};
use crate::wire::Backoff;

const REFRESH_AHEAD: Duration = Duration::from_mins(5);
/// A token must outlast a call's way to the upstream.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);
/// Calls wait through this many passing faults of the issuer before they are told to go away.
const QUICK_TRIES: u32 = 3;
/// The first and the longest pause after a fault of the issuer. It takes out every credential at
/// once, so the end of an outage must be noticed soon.
const RETRYING: Backoff = Backoff {
    first: Duration::from_millis(250),
    longest: Duration::from_secs(10),
};
/// The same after a refusal, which lasts until someone mends it.
const PROBING: Backoff = Backoff {
    first: Duration::from_secs(2),
    longest: Duration::from_mins(1),
};

const SET_ASIDE: &str = "credential set aside";

pub fn start_refresher(credential: Arc<Credential>, pool: &Arc<Pool>) {
    let Some(source) = credential.identity.source.clone() else {
        return credential.change(|_| ());
    };
    let retired = credential.retired.clone();
    let pool = Arc::downgrade(pool);
    let refresher = move || TokenRefresher {
        credential: credential.clone(),
        pool: pool.clone(),
        source: source.clone(),
        next_fetch: Instant::now(),
        failures: 0,
        logged: None,
        suspicion: Suspicion::None,
    };
    let refreshing = restarting("token refresher", move || refresher().run());
    tokio::spawn(retired.run_until_cancelled_owned(refreshing));
}

struct TokenRefresher {
    credential: Arc<Credential>,
    pool: Weak<Pool>,

    source: TokenSource,
    next_fetch: Instant,
    failures: u32,
    /// What the log last said of the trouble, which it repeats only now and then.
    logged: Option<(&'static str, Outage)>,
    suspicion: Suspicion,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Suspicion {
    None,
    /// The upstream refused the last token.
    Token,
    /// The upstream refuses the user, so a token proves nothing until `WhoAmI` passes.
    User,
}

impl TokenRefresher {
    async fn run(mut self) {
        let mut changes = self.credential.watch();
        self.fetch().await;
        loop {
            let needs_attention =
                |s: &State| s.doubted || (s.token.is_none() && s.trouble.is_none());
            let expiry = self.credential.state().token.map(|token| token.expires);
            let due = expiry.map_or(self.next_fetch, |expiry| expiry.min(self.next_fetch));
            tokio::select! {
                _ = changes.wait_for(needs_attention) => {}
                () = sleep_until(due.into()) => {}
                () = self.credential.reloaded.notified() => {
                    if matches!(self.credential.state().token_state(), TokenState::Out { .. }) {
                        self.next_fetch = Instant::now();
                    }
                }
            }
            let (state, now) = (self.credential.state(), Instant::now());
            match state.token {
                Some(token) if now >= token.expires => self.credential.discard(&token),
                Some(token) if state.doubted => self.examine(&token).await,
                None if state.doubted => self.credential.change(|state| state.doubted = false),
                _ if now >= self.next_fetch => self.fetch().await,
                None if state.trouble.is_none() => {
                    let (pool, credential) = self.names();
                    info!(
                        pool,
                        credential, "the upstream refused the token; fetching another"
                    );
                    self.suspicion = Suspicion::Token;
                    self.fetch().await;
                }
                _ => {}
            }
        }
    }

    async fn fetch(&mut self) {
        let asked = Instant::now();
        let fetched = self.source.fetch().await;
        self.credential.metrics.token_fetched(fetched.is_ok());
        let issued = match fetched {
            Ok(issued) => issued,
            Err(error) => return self.issuer_failed(&error),
        };
        let lifetime = issued.lifetime;
        let token = Arc::new(HeldToken {
            authorization: issued.authorization,
            expires: (asked + lifetime - EXPIRY_MARGIN.min(lifetime / 10))
                // Even an issuer slower than its tokens' lives must not be asked in a loop.
                .max(Instant::now() + lifetime / 4),
            on_probation: (self.suspicion == Suspicion::Token).into(),
            vouched_for: false.into(),
        });
        if self.suspicion == Suspicion::User
            && let Some(rejection) = self.who_am_i(&token).await
        {
            return self.set_aside(rejection);
        }
        let ahead = REFRESH_AHEAD.min(lifetime / 2);
        self.next_fetch = Instant::now() + issued.refresh_in.unwrap_or(lifetime - ahead);
        (self.failures, self.logged, self.suspicion) = (0, None, Suspicion::None);
        let (pool, credential) = self.names();
        match self.credential.state() {
            State {
                token: Some(_),
                trouble: None,
                ..
            } => debug!(pool, credential, "token refreshed"),
            _ => info!(pool, credential, "credential is ready"),
        }
        self.credential.change(|state| {
            *state = State {
                token: Some(token),
                ..State::default()
            }
        });
    }

    /// Tells a bad request from a bad credential, so that one caller cannot empty the pool.
    async fn examine(&mut self, token: &Arc<HeldToken>) {
        match self.who_am_i(token).await {
            None => {}
            Some(Rejection::Token) if !token.on_probation.load(Relaxed) => {
                self.credential.discard(token);
            }
            Some(rejection) => self.set_aside(rejection),
        }
        self.credential.change(|state| state.doubted = false);
    }

    /// Only a clear no is a rejection.
    async fn who_am_i(&self, token: &HeldToken) -> Option<Rejection> {
        let pool = self.pool.upgrade()?;
        pool.dispatcher
            .update(|s, now| s.spend(now, self.credential.id));
        let upstream = pool.setup.load().upstream.clone();
        let answer = upstream.read(WhoAmI::RESOURCE, &token.authorization).await;
        match WhoAmI::of(&answer.ok()?) {
            WhoAmI::Unclear => {}
            WhoAmI::Rejected(rejection) => return Some(rejection),
            WhoAmI::Accepted(_) => {
                token.vouched_for.store(true, Relaxed);
                token.worked();
            }
            WhoAmI::Throttled(throttle) => self.credential.throttled(throttle),
        }
        None
    }

    fn set_aside(&mut self, rejection: Rejection) {
        self.suspicion = Suspicion::User;
        let next_probe = self.back_off(PROBING);
        self.log_trouble(SET_ASIDE, &rejection, rejection.fix());
        self.credential.change(|state| {
            state.token = None;
            state.trouble = Some(Trouble {
                cause: format!("{rejection}; {}", rejection.fix()).into(),
                token_state: TokenState::Out { next_probe },
            });
        });
    }

    /// A token that is still good stays in use meanwhile.
    fn issuer_failed(&mut self, error: &TokenError) {
        let next = self.back_off(match error.retry {
            Retry::Transient => RETRYING,
            Retry::Permanent | Retry::Throttled { .. } => PROBING,
        });
        let pending = |at| TokenState::Pending {
            not_before: Some(at),
        };
        let token_state = match error.retry {
            Retry::Throttled { after } => {
                self.next_fetch = after.map_or(next, |after| Instant::now() + after);
                pending(self.next_fetch)
            }
            Retry::Transient if self.failures <= QUICK_TRIES => pending(next),
            Retry::Transient | Retry::Permanent => TokenState::Out { next_probe: next },
        };
        let message = match (self.credential.state().token, token_state) {
            (None, TokenState::Out { .. }) => SET_ASIDE,
            _ => "could not get a token",
        };
        self.log_trouble(message, &error.cause, error.fix);
        let cause = error.to_string().into();
        self.credential
            .change(|state| state.trouble = Some(Trouble { cause, token_state }));
    }

    fn log_trouble(&mut self, message: &'static str, cause: &dyn Display, fix: &str) {
        self.logged.take_if(|(said, _)| *said != message);
        let (_, outage) = self.logged.get_or_insert((message, Outage::new()));
        if outage.failed().is_some() {
            let (pool, credential) = self.names();
            warn!(pool, credential, %cause, fix, failures = self.failures, "{message}");
        }
    }

    fn names(&self) -> (&str, &str) {
        self.credential.names()
    }

    fn back_off(&mut self, pauses: Backoff) -> Instant {
        let pause = pauses.pause(self.failures);
        self.failures = self.failures.saturating_add(1);
        self.next_fetch = Instant::now() + pause;
        self.next_fetch
    }
}
