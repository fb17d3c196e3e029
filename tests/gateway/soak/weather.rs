//! What goes wrong around the gateway, dealt from a shuffled deck so that a short run meets it all.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use dvgate::simulator::{Fault, Limit, Rule, Simulator, TokenFault};
use fastrand::Rng;
use tokio::time::sleep;

use super::{MOST_USERS, SERIAL_TIMEOUT};
use crate::support::{Process, ms};

pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Event {
    Read(Fault),
    Write(Fault),
    Revocation,
    /// Revokes the tokens, and fails every request for a new one for so long.
    TokenOutage(TokenFault, Duration),
    Reload,
}

pub fn throttles() -> [Fault; 5] {
    let retry_after = SECOND;
    let throttle = |limit| Fault::Throttle { limit, retry_after };
    [
        throttle(Limit::Requests),
        throttle(Limit::Execution),
        throttle(Limit::Concurrency),
        Fault::ThrottleBatch {
            after: 1,
            retry_after,
        },
        Fault::EnvironmentBusy,
    ]
}

fn deck() -> Vec<Event> {
    let breaks = [
        Fault::Drop,
        Fault::DropAfterExecuting,
        Fault::CutAnswer,
        Fault::Status(503),
        Fault::StatusAfterExecuting(502),
        Fault::StatusAfterExecuting(500),
        Fault::Deadlock,
        Fault::Unauthorized,
        Fault::MissingPrivilege,
        Fault::Stall(ms(700)),
        Fault::Stall(SERIAL_TIMEOUT + ms(200)),
    ];
    let mut deck = vec![
        Event::Revocation,
        Event::TokenOutage(TokenFault::Unavailable, SECOND * 2),
        Event::TokenOutage(
            TokenFault::Throttled {
                retry_after: SECOND,
            },
            SECOND,
        ),
    ];
    deck.extend([Event::Reload; 3]);
    deck.extend(throttles().map(Event::Write));
    deck.extend(breaks.map(Event::Read));
    deck.extend(breaks.map(Event::Write));
    deck
}

pub struct Weather<'a> {
    pub simulator: &'a Simulator,
    pub gateway: &'a Process,
    pub config: &'a Path,
    /// The configuration with so many users.
    pub toml: &'a dyn Fn(usize) -> String,
}

impl Weather<'_> {
    /// Returns how many times it took users out of the pool, at most.
    pub async fn blow(&self, until: Instant, mut rng: Rng) -> u64 {
        let (mut cards, mut removals) = (Vec::new(), 0);
        while Instant::now() < until {
            if cards.is_empty() {
                cards = deck();
                rng.shuffle(&mut cards);
            }
            match cards.pop().unwrap() {
                Event::Read(fault) => self.simulator.inject(Rule::from(fault).on_reads()),
                Event::Write(fault) => self.simulator.inject(fault.times(2).on_writes()),
                Event::Revocation => self.simulator.revoke_tokens(),
                Event::TokenOutage(fault, length) => {
                    self.simulator.fail_tokens(fault, u64::MAX);
                    self.simulator.revoke_tokens();
                    sleep(length).await;
                    self.simulator.fail_tokens(fault, 0);
                }
                Event::Reload => {
                    let users = rng.usize(2..=MOST_USERS);
                    removals += (MOST_USERS - users) as u64;
                    self.reload(users).await;
                }
            }
            sleep(ms(rng.u64(100..500))).await;
        }
        removals
    }

    pub async fn reload(&self, users: usize) {
        let draft = self.config.with_extension("new");
        fs::write(&draft, (self.toml)(users)).unwrap();
        fs::rename(draft, self.config).unwrap();
        self.gateway.signal("HUP").await;
    }
}
