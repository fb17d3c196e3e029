//! Who goes next, on which credential, and when. No I/O and no clock: time is an argument.
