//! A pool's credentials, and the choice between them.

use super::budget::Urgency;
use super::call::Affinity;
use super::clock::{ALREADY, Clock, NEVER, Seconds};
use super::credential::Credential;
use super::credential_id::{CredentialId, TokenState};
use super::limits::Limits;
use super::priority::Priority;
use super::snapshot::{Constraint, CredentialSnapshot};
use super::supply::Supply;

#[derive(Debug, Default)]
pub(super) struct Credentials {
    credentials: Vec<Credential>,
    /// All that a choice reads of the credentials it passes over, packed so that many cost little.
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
    seed: Affinity,
    /// Until then, by priority, the credential is known to have no room.
    closed_until: [Seconds; 2],
    /// Whether the request budget closed it last.
    lacks_requests: bool,
}

impl Credentials {
    pub fn add(&mut self, seed: Affinity, limits: Limits, token_state: TokenState) -> CredentialId {
        let known = self.entries.iter().position(|entry| entry.seed == seed);
        let id = CredentialId(known.unwrap_or(self.entries.len()));
        if known.is_none() {
            self.credentials.push(Credential::new(id, limits));
            self.entries.push(Entry {
                seed,
                closed_until: [ALREADY; 2],
                lacks_requests: false,
            });
        }
        let credential = self.change(id);
        credential.removed = false;
        credential.token_state = token_state;
        id
    }

    /// Any change may make room, so it discards what was known.
    pub fn change(&mut self, id: CredentialId) -> &mut Credential {
        self.entries[id.0].closed_until = [ALREADY; 2];
        &mut self.credentials[id.0]
    }

    pub fn set_limits(&mut self, limits: Limits) {
        for index in 0..self.credentials.len() {
            self.change(CredentialId(index)).limits = limits;
        }
    }

    /// The credential that ranks highest for `affinity` among those with room now.
    pub fn choose(
        &mut self,
        now: Seconds,
        affinity: Affinity,
        urgency: Urgency,
    ) -> Option<CredentialId> {
        let priority = urgency.priority();
        if matches!(urgency, Urgency::Overdue(_)) {
            self.reopen(priority);
        }
        loop {
            let open = self
                .entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| entry.closed_until[priority] <= now);
            let (index, _) = open.max_by_key(|(_, entry)| affinity.weight(entry.seed))?;
            match self.credentials[index].obstacle(now, urgency) {
                Some((constraint, until)) => {
                    let entry = &mut self.entries[index];
                    entry.closed_until[priority] = until;
                    entry.lacks_requests = constraint == Constraint::Requests;
                }
                None => return Some(CredentialId(index)),
            }
        }
    }

    fn reopen(&mut self, priority: Priority) {
        for entry in &mut self.entries {
            entry.closed_until[priority] = ALREADY;
        }
    }

    /// When to try again after [`Self::choose`] found nothing.
    pub fn next_opening(&self, priority: Priority) -> Seconds {
        self.entries
            .iter()
            .map(|entry| entry.closed_until[priority])
            .fold(NEVER, f64::min)
    }

    /// After [`Self::choose`] found nothing: whether a larger request budget would have helped.
    pub fn lack_requests(&self) -> bool {
        self.entries.iter().any(|entry| entry.lacks_requests)
    }

    /// The requests that all have together in the longest of their windows, and that window.
    pub fn request_budget(&mut self, now: Seconds) -> Option<(f64, Seconds)> {
        let budgets = self.present().map(|it| it.request_budget(now));
        let (rate, window) = budgets
            .map(|(requests, window)| (requests / window, window))
            .reduce(|all, one| (all.0 + one.0, all.1.max(one.1)))?;
        Some((rate * window, window))
    }

    pub fn supply(&mut self, now: Seconds) -> Supply {
        let each = self.present().map(|it| it.supply(now));
        each.fold(Supply::default(), Supply::and)
    }

    fn present(&mut self) -> impl Iterator<Item = &mut Credential> {
        self.credentials.iter_mut().filter(|it| !it.removed)
    }

    /// For each credential, the soonest that it could take a call.
    pub fn prospects(&mut self, now: Seconds, clock: Clock) -> impl Iterator<Item = Seconds> {
        self.credentials
            .iter_mut()
            .map(move |credential| credential.soonest(now, clock))
    }

    pub fn taken_slots(&self, now: Seconds) -> impl Iterator<Item = (CredentialId, u32)> {
        let all = self.credentials.iter().enumerate();
        all.map(move |(index, credential)| (CredentialId(index), credential.taken_slots(now)))
            .filter(|&(_, slots)| slots > 0)
    }

    pub fn token_states(&self) -> impl Iterator<Item = TokenState> {
        self.credentials
            .iter()
            .filter(|credential| !credential.removed)
            .map(|credential| credential.token_state)
    }

    pub fn snapshot(&mut self, now: Seconds, priority: Priority) -> Vec<CredentialSnapshot> {
        let present = self
            .credentials
            .iter_mut()
            .enumerate()
            .filter(|(_, credential)| !credential.removed);
        present
            .map(|(index, credential)| credential.snapshot(now, CredentialId(index), priority))
            .collect()
    }
}
