//! The one send path: wait for a permit, get a token, send, replay.
