//! One credential's token, and whether it is fit to carry calls.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use http::HeaderValue;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::config::{BaseUrl, PoolConfig};
use crate::outage::Outage;
use crate::pool::dispatcher::Dispatcher;
use crate::pool::metrics::{CredentialMetrics, PoolMetrics};
use crate::schedule::{CredentialId, Throttle, TokenState};
use crate::token::TokenSource;

/// What makes a credential the same one after a reload.
#[derive(PartialEq, Eq)]
pub struct CredentialIdentity {
    pub name: Arc<str>,
    /// Whom the upstream counts the calls against.
    pub account: Arc<str>,
    /// `None` for the stand-in credential of a pool that needs no token.
    pub source: Option<TokenSource>,
    url: BaseUrl,
}

pub fn identities(pool: &PoolConfig) -> impl Iterator<Item = CredentialIdentity> {
    let configured = pool
        .credentials
        .iter()
        .map(|credential| CredentialIdentity {
            name: credential.name.clone(),
            account: credential.client_id().unwrap_or(&credential.name).clone(),
            source: Some(TokenSource::new(pool, credential)),
            url: pool.url.clone(),
        });
    configured.chain(pool.credentials.is_empty().then(|| CredentialIdentity {
        name: pool.name.clone(),
        account: pool.name.clone(),
        source: None,
        url: pool.url.clone(),
    }))
}

pub struct Credential {
    pub id: CredentialId,
    pub identity: CredentialIdentity,
    /// The name, as `Dvgate-Credential` carries it.
    pub label: Option<HeaderValue>,
    pub metrics: CredentialMetrics,
    pub retired: CancellationToken,
    /// The operator may have mended what keeps it out.
    pub reloaded: Notify,
    state: watch::Sender<State>,
    dispatcher: Dispatcher,
    pool_name: Arc<str>,
    environment_throttles: Outage,
}

#[derive(Clone, Default)]
pub struct State {
    pub token: Option<Arc<HeldToken>>,
    /// Why the last try for a token failed. It shows only once there is no token left.
    pub trouble: Option<Trouble>,
    /// A call wants to know whether the token is any good.
    pub doubted: bool,
}

#[derive(Clone)]
pub struct Trouble {
    pub cause: Arc<str>,
    pub token_state: TokenState,
}

pub struct HeldToken {
    pub authorization: HeaderValue,
    pub expires: Instant,
    /// It took the place of a refused token, and no call has succeeded with it yet.
    pub on_probation: AtomicBool,
    /// `WhoAmI` accepted it after a call was refused, so another refusal is no reason to drop it.
    pub vouched_for: AtomicBool,
}

/// What a call finds when its turn comes.
pub enum Access {
    Open,
    Bearer(Arc<HeldToken>),
    /// The token went between the grant and now.
    Withdrawn,
}

impl State {
    pub fn token_state(&self) -> TokenState {
        match (&self.token, &self.trouble) {
            (Some(_), _) => TokenState::Ready,
            (None, Some(trouble)) => trouble.token_state,
            (None, None) => TokenState::Pending { not_before: None },
        }
    }

    fn holds(&self, token: &Arc<HeldToken>) -> bool {
        self.token
            .as_ref()
            .is_some_and(|own| Arc::ptr_eq(own, token))
    }
}

impl Credential {
    /// Adds it to the scheduler. It takes no call until its refresher has started.
    pub fn enrol(
        identity: CredentialIdentity,
        dispatcher: &Dispatcher,
        metrics: &PoolMetrics,
    ) -> Arc<Self> {
        let state = State::default();
        Arc::new(Self {
            id: dispatcher.update(|s, _| s.add(&identity.account, state.token_state())),
            label: HeaderValue::try_from(&*identity.name).ok(),
            metrics: metrics.of_credential(&identity.name),
            retired: CancellationToken::new(),
            reloaded: Notify::new(),
            state: watch::Sender::new(state),
            dispatcher: dispatcher.clone(),
            environment_throttles: Outage::new(),
            pool_name: metrics.name.clone(),
            identity,
        })
    }

    /// Stops its refresher. Nothing that happens to it afterwards reaches the scheduler.
    pub fn retire(&self) {
        self.state.send_modify(|_| self.retired.cancel());
    }

    pub fn watch(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub fn change(&self, edit: impl FnOnce(&mut State)) {
        self.state.send_modify(|state| {
            edit(state);
            let token_state = match self.identity.source {
                Some(_) => state.token_state(),
                None => TokenState::Ready,
            };
            if !self.retired.is_cancelled() {
                self.dispatcher
                    .update(|s, _| s.set_token_state(self.id, token_state));
            }
        });
    }

    /// The pool's name and its own, for the log.
    pub fn names(&self) -> (&str, &str) {
        (&self.pool_name, &self.identity.name)
    }

    /// Counts a 429, and benches the credential if the 429 is about its user.
    pub fn throttled(&self, Throttle { cause, retry_after }: Throttle) {
        self.metrics.throttled(cause);
        let (pool, credential) = self.names();
        let (limit, seconds) = (cause.label(), retry_after.as_secs());
        if cause.is_about_user() {
            self.dispatcher
                .update(|s, now| s.bench(self.id, now + retry_after));
            warn!(
                pool,
                credential, limit, seconds, "throttled: credential benched"
            );
        } else if let Some(throttles) = self.environment_throttles.failed() {
            info!(pool, seconds, throttles, "throttled by the environment");
        }
    }

    pub fn access(&self, now: Instant) -> Access {
        if self.identity.source.is_none() {
            return Access::Open;
        }
        let token = self.state.borrow().token.clone();
        match token {
            Some(token) if now < token.expires => Access::Bearer(token),
            Some(expired) => {
                self.discard(&expired);
                Access::Withdrawn
            }
            None => Access::Withdrawn,
        }
    }

    /// Has the refresher fetch another token, unless this one is gone already.
    pub fn discard(&self, token: &Arc<HeldToken>) {
        self.change(|state| {
            if state.holds(token) {
                state.token = None;
            }
        });
    }

    /// Has the refresher try the token on a request of its own, once for all the calls that ask.
    pub async fn is_sound(&self, token: &Arc<HeldToken>) -> bool {
        self.change(|state| state.doubted |= state.holds(token));
        let mut changes = self.watch();
        let settled = changes.wait_for(|state| !state.doubted || !state.holds(token));
        let settled = self.retired.run_until_cancelled(settled).await;
        matches!(settled, Some(Ok(state)) if state.holds(token))
    }
}

impl HeldToken {
    pub fn worked(&self) {
        // Read first: a write would bounce the cache line between cores on every call.
        if self.on_probation.load(Relaxed) {
            self.on_probation.store(false, Relaxed);
        }
    }

    /// Whether a 401 most likely means that it was revoked, so that a new one will help.
    pub fn is_worth_replacing(&self) -> bool {
        !self.on_probation.load(Relaxed) && !self.vouched_for.load(Relaxed)
    }
}
