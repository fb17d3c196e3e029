//! The configuration file: its shape, its secrets and its validation.
