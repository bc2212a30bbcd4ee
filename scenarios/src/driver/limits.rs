//! How much a driver takes in, so that no input can use up its memory or its stack.

use std::io::{self, BufRead, Read};

/// Room for the largest action that the kernel takes, with all but ASCII escaped.
const MOST_LINE_BYTES: u64 = 64 << 20;

/// How many calls may be inside each other's executors. Each takes stack, much in a debug build.
pub const MOST_NESTED_CALLS: usize = 12;

/// The next line, or `None` at the end.
pub fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = input.take(MOST_LINE_BYTES + 1).read_until(b'\n', &mut line)?;
    if length as u64 > MOST_LINE_BYTES {
        let why = format!("a line is longer than {} MiB", MOST_LINE_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    }
    Ok((length > 0).then_some(line))
}
