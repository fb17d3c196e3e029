//! One credential's token, and whether it is fit to carry calls.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use http::HeaderValue;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::dispatcher::Dispatcher;
use super::metrics::{CredentialMetrics, PoolMetrics};
use crate::config::{BaseUrl, PoolConfig};
use crate::schedule::{CredentialId, Standing};
use crate::token::TokenSource;

/// What makes a credential the same one after a reload.
#[derive(PartialEq, Eq)]
pub(super) struct Identity {
    pub name: Arc<str>,
    /// Whom the upstream counts the calls against.
    pub account: Arc<str>,
    /// `None` for the stand-in credential of a pool that needs no token.
    pub source: Option<TokenSource>,
    url: BaseUrl,
}

pub(super) fn identities(pool: &PoolConfig) -> impl Iterator<Item = Identity> {
    let configured = pool.credentials.iter().map(|credential| Identity {
        name: credential.name.clone(),
        account: credential.client_id().unwrap_or(&credential.name).clone(),
        source: Some(TokenSource::new(pool, credential)),
        url: pool.url.clone(),
    });
    configured.chain(pool.credentials.is_empty().then(|| Identity {
        name: pool.name.clone(),
        account: pool.name.clone(),
        source: None,
        url: pool.url.clone(),
    }))
}

pub(super) struct Credential {
    pub id: CredentialId,
    pub identity: Identity,
    /// The name, as `Dvgate-Credential` carries it.
    pub label: Option<HeaderValue>,
    pub metrics: CredentialMetrics,
    pub retired: CancellationToken,
    state: watch::Sender<State>,
    dispatcher: Dispatcher,
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub token: Option<Arc<Token>>,
    /// Why the last try for a token failed. It shows only once there is no token left.
    pub trouble: Option<Trouble>,
    /// A call wants to know whether the token is any good.
    pub doubted: bool,
}

#[derive(Clone)]
pub(super) struct Trouble {
    pub cause: Arc<str>,
    pub standing: Standing,
}

pub(super) struct Token {
    pub authorization: HeaderValue,
    pub expires: Instant,
    /// It took the place of a refused token, and no call has succeeded with it yet.
    pub on_probation: AtomicBool,
    /// `WhoAmI` accepted it after a call was refused, so another refusal is no reason to drop it.
    pub vouched_for: AtomicBool,
}

/// What a call finds when its turn comes.
pub(super) enum Access {
    Open,
    Bearer(Arc<Token>),
    /// The token went between the grant and now.
    Withdrawn,
}

impl State {
    fn standing(&self) -> Standing {
        match (&self.token, &self.trouble) {
            (Some(_), _) => Standing::Ready,
            (None, Some(trouble)) => trouble.standing,
            (None, None) => Standing::Pending { not_before: None },
        }
    }

    fn holds(&self, token: &Arc<Token>) -> bool {
        self.token
            .as_ref()
            .is_some_and(|own| Arc::ptr_eq(own, token))
    }
}

impl Credential {
    /// Adds it to the scheduler. It takes no call until its keeper has started.
    pub fn enrol(identity: Identity, dispatcher: &Dispatcher, metrics: &PoolMetrics) -> Arc<Self> {
        let state = State::default();
        Arc::new(Self {
            id: dispatcher.update(|s, _| s.add(&identity.account, state.standing())),
            label: HeaderValue::try_from(&*identity.name).ok(),
            metrics: metrics.of_credential(&identity.name),
            retired: CancellationToken::new(),
            state: watch::Sender::new(state),
            dispatcher: dispatcher.clone(),
            identity,
        })
    }

    /// Stops its keeper. Nothing that happens to it afterwards reaches the scheduler.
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
            let standing = match self.identity.source {
                Some(_) => state.standing(),
                None => Standing::Ready,
            };
            if !self.retired.is_cancelled() {
                self.dispatcher
                    .update(|s, _| s.set_standing(self.id, standing));
            }
        });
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

    /// Has the keeper fetch another token, unless this one is gone already.
    pub fn discard(&self, token: &Arc<Token>) {
        self.change(|state| {
            if state.holds(token) {
                state.token = None;
            }
        });
    }

    /// Has the keeper try the token on a request of its own, once for all the calls that ask.
    pub async fn is_sound(&self, token: &Arc<Token>) -> bool {
        self.change(|state| state.doubted |= state.holds(token));
        let mut changes = self.watch();
        let settled = changes.wait_for(|state| !state.doubted || !state.holds(token));
        let settled = self.retired.run_until_cancelled(settled).await;
        matches!(settled, Some(Ok(state)) if state.holds(token))
    }
}

impl Token {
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
