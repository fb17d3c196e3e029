//! Bounds a listener's connections, and sheds first those that have shown no key.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::outage::Outage;

/// A connection without a key weighs one, and one more for each so many bytes that it has sent. One
/// stands for about 16 KiB of memory.
const BYTES_A_WEIGHT: usize = 8 << 10;
const MOST_WEIGHT: usize = 4096;
/// Enough for a new connection to send the largest head.
const HEADROOM: usize = 64;
/// How long a new connection has to show its key before another may take its place.
const GRACE: Duration = Duration::from_millis(200);

pub struct Connections {
    most: usize,
    state: Mutex<State>,
    freed: Notify,
    crowded: Outage,
    failing: Outage,
}

#[derive(Default)]
struct State {
    open: usize,
    accepted: u64,
    /// Of those without a key, including any that were shed and have not closed yet.
    weight: usize,
    /// The heaviest first, and then the oldest.
    keyless: BTreeMap<(Reverse<usize>, u64), (Instant, CancellationToken)>,
}

impl Connections {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self {
            most,
            state: Mutex::default(),
            freed: Notify::new(),
            crowded: Outage::new(),
            failing: Outage::new(),
        })
    }

    /// While there is no room, further peers wait in the system's backlog.
    pub async fn accept(self: &Arc<Self>, listener: &TcpListener) -> (TcpStream, Arc<Peer>) {
        let tcp = self.next(listener).await;
        let mut had_room = true;
        loop {
            if let Some(peer) = self.admit() {
                if had_room && let Some(delayed) = self.crowded.ended() {
                    info!(delayed, "there is room for new connections again");
                }
                return (tcp, peer);
            }
            if std::mem::take(&mut had_room)
                && let Some(delayed) = self.crowded.failed()
            {
                warn!(
                    delayed,
                    most = self.most,
                    "too many connections; those without a key are closed, and new ones wait"
                );
            }
            let _ = timeout(GRACE / 4, self.freed.notified()).await;
        }
    }

    async fn next(&self, listener: &TcpListener) -> TcpStream {
        loop {
            match listener.accept().await {
                Ok((tcp, _)) => {
                    if let Some(failures) = self.failing.ended() {
                        info!(failures, "connections are accepted again");
                    }
                    return tcp;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if let Some(failures) = self.failing.failed() {
                        warn!(%error, failures, "cannot accept a connection");
                    }
                    sleep(GRACE).await;
                }
            }
        }
    }

    /// Without room it sheds a connection, if one may go, and has to be asked again.
    fn admit(self: &Arc<Self>) -> Option<Arc<Peer>> {
        let mut state = self.state.lock();
        if state.open >= self.most || state.weight + HEADROOM >= MOST_WEIGHT {
            let first = state.keyless.first_entry()?;
            let ((Reverse(weight), _), (since, _)) = (first.key(), first.get());
            if *weight > 1 || since.elapsed() >= GRACE {
                first.remove().1.cancel();
            }
            return None;
        }
        state.open += 1;
        state.weight += 1;
        state.accepted += 1;
        let (number, shed) = (state.accepted, CancellationToken::new());
        state
            .keyless
            .insert((Reverse(1), number), (Instant::now(), shed.clone()));
        Some(Arc::new(Peer {
            connections: self.clone(),
            number,
            shed,
            has_key: AtomicBool::new(false),
            load: Mutex::new(Load {
                weight: 1,
                bytes: 0,
            }),
        }))
    }
}

/// One connection's place, until it is dropped.
pub struct Peer {
    connections: Arc<Connections>,
    number: u64,
    shed: CancellationToken,
    has_key: AtomicBool,
    load: Mutex<Load>,
}

#[derive(Default)]
struct Load {
    weight: usize,
    bytes: usize,
}

impl Peer {
    pub fn has_key(&self) -> bool {
        self.has_key.load(Relaxed)
    }

    /// From now on it is never shed.
    pub fn showed_key(&self) {
        if !self.has_key() {
            self.has_key.store(true, Relaxed);
            self.unload();
        }
    }

    /// Resolves if the connection must be closed to make room.
    pub async fn shed(&self) {
        self.shed.cancelled().await;
        if self.has_key() {
            std::future::pending().await
        }
    }

    /// Counts bytes that are kept for a peer without a key. An error if there is no room for them.
    pub fn weigh(&self, bytes: usize) -> io::Result<()> {
        if self.has_key() {
            return Ok(());
        }
        let mut load = self.load.lock();
        load.bytes += bytes;
        let (old, new) = (load.weight, 1 + load.bytes / BYTES_A_WEIGHT);
        if new <= old || self.has_key() {
            return Ok(());
        }
        let mut state = self.connections.state.lock();
        if state.weight + new - old > MOST_WEIGHT {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        (state.weight, load.weight) = (state.weight + new - old, new);
        if let Some(entry) = state.keyless.remove(&(Reverse(old), self.number)) {
            state.keyless.insert((Reverse(new), self.number), entry);
        }
        Ok(())
    }

    /// The bytes counted so far have been dealt with, and the next take their place.
    pub fn reuses_buffer(&self) {
        if !self.has_key() {
            self.load.lock().bytes = 0;
        }
    }

    fn unload(&self) {
        let Load { weight, .. } = std::mem::take(&mut *self.load.lock());
        let mut state = self.connections.state.lock();
        state.weight -= weight;
        state.keyless.remove(&(Reverse(weight), self.number));
        self.connections.freed.notify_one();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.connections.state.lock().open -= 1;
        self.unload();
    }
}
