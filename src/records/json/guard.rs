//! Keeps what the JSON parser holds in memory within bounds.

use std::cell::Cell;
use std::io::{self, Read};

use super::error::{DEEPEST, InputError, LARGEST_ITEM};

/// The size of the buffer between the guard and the parser.
pub const READ_AHEAD: usize = 64 << 10;

/// The items that the parser has handed over.
#[derive(Default)]
pub struct Taken {
    count: Cell<u64>,
    read_since: Cell<u64>,
}

impl Taken {
    pub fn count(&self) -> u64 {
        self.count.get()
    }

    pub fn add(&self, item: &str) -> Result<(), InputError> {
        let number = self.count() + 1;
        if item.len() as u64 > LARGEST_ITEM {
            return Err(InputError::ItemTooLarge { number });
        }
        self.count.set(number);
        self.read_since.set(0);
        Ok(())
    }
}

/// Enforces the limits on size and depth, which the parser has none of for values it does not build.
pub struct Guard<'a, R> {
    input: io::Take<R>,
    most_bytes: u64,
    taken: &'a Taken,
    line: usize,
    depth: u32,
    in_string: bool,
    escaped: bool,
}

impl<'a, R: Read> Guard<'a, R> {
    pub fn new(input: R, most_bytes: u64, taken: &'a Taken) -> Self {
        let input = input.take(most_bytes.saturating_add(1));
        Self {
            input,
            most_bytes,
            taken,
            line: 1,
            depth: 0,
            in_string: false,
            escaped: false,
        }
    }

    fn check(&mut self, bytes: &[u8]) -> Result<(), InputError> {
        let read_since = &self.taken.read_since;
        read_since.update(|so_far| so_far + bytes.len() as u64);
        if self.input.limit() == 0 {
            return Err(InputError::TooManyBytes(self.most_bytes));
        } else if read_since.get() > LARGEST_ITEM + 2 * READ_AHEAD as u64 {
            let number = self.taken.count() + 1;
            return Err(InputError::ItemTooLarge { number });
        }
        for &byte in bytes {
            match byte {
                _ if self.depth > DEEPEST => break,
                b'\n' => (self.line, self.in_string, self.escaped) = (self.line + 1, false, false),
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'[' | b'{' if !self.in_string => self.depth += 1,
                b']' | b'}' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        Ok(())
    }
}

impl<R: Read> Read for Guard<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Reported a read late, so that a syntax error that unbalanced the brackets is found first.
        if self.depth > DEEPEST {
            return Err(io::Error::other(InputError::TooDeep { line: self.line }));
        }
        let len = self.input.read(buffer)?;
        self.check(&buffer[..len]).map_err(io::Error::other)?;
        Ok(len)
    }
}
