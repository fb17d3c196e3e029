//! Waits for a simulated time.

use std::time::Duration;

/// Sleeps, but spares a zero duration the timer's next tick.
pub async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}
