//! The operators' listener: metrics, health and the status page.
