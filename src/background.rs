//! Tasks that run beside the calls. None of them panics unseen.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::error;

const RESTART_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Background {
    stopped: CancellationToken,
    failed: CancellationToken,
    tasks: TaskTracker,
}

impl Background {
    /// A group that is stopped by itself, and whose failure is this one's too.
    pub fn group(&self) -> Self {
        Self {
            failed: self.failed.clone(),
            ..Self::default()
        }
    }

    /// Runs the task that `start` makes until it ends or is stopped, and anew after a panic.
    pub fn spawn<F>(&self, name: &'static str, start: impl FnMut() -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.spawn_vital(name, restarting(name, start));
    }

    /// For a task whose state is lost with it. Its panic fails the whole gateway.
    pub fn spawn_vital(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let failed = self.failed.clone();
        let watched = async move {
            if unless_panicked(task).await.is_none() {
                error!(task = name, "a task that the gateway needs has panicked");
                failed.cancel();
            }
        };
        self.tasks
            .spawn(self.stopped.clone().run_until_cancelled_owned(watched));
    }

    /// Resolves once a vital task has panicked.
    pub async fn failed(&self) {
        self.failed.cancelled().await;
    }

    pub async fn stop(&self) {
        self.stopped.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Runs the task that `start` makes to its end, and anew after each panic.
pub async fn restarting<F: Future<Output = ()>>(name: &'static str, mut start: impl FnMut() -> F) {
    while unless_panicked(start()).await.is_none() {
        error!(
            task = name,
            "a background task has panicked, and starts again"
        );
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

/// The panic's own message has gone to standard error.
pub async fn unless_panicked<T>(work: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_starts_again_and_a_vital_one_fails_the_gateway() {
        let (background, (started, mut starts)) = (Background::default(), mpsc::channel(1));
        background.spawn("flaky", move || {
            let started = started.clone();
            async move {
                started.send(()).await.unwrap();
                panic!("on purpose");
            }
        });
        for _ in 0..3 {
            starts.recv().await.unwrap();
        }
        assert!(!background.failed.is_cancelled());

        background
            .group()
            .spawn_vital("vital", async { panic!("on purpose") });
        let seen = tokio::time::timeout(RESTART_PAUSE, background.failed());
        assert!(seen.await.is_ok());
    }
}
