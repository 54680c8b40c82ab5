//! What a node and its keeper say to each other: frames of a tag, a length and a payload.

use bytes::{Buf, Bytes, BytesMut};

const HEADER: usize = 5;

/// From the node. The parts of a command come first, then `START`.
pub mod order {
    pub const PROGRAM: u8 = 1;
    pub const ARG: u8 = 2;
    /// `NAME=value`.
    pub const ENV: u8 = 3;
    pub const DIR: u8 = 4;
    pub const STDIN: u8 = 5;
    /// What to put in the request file.
    pub const REQUEST: u8 = 6;
    /// Send stderr down stdout's pipe.
    pub const MERGE: u8 = 7;
    pub const START: u8 = 8;
    /// End every process, then answer `SWEPT`.
    pub const SWEEP: u8 = 9;
    /// Exit, and leave the processes running.
    pub const RELEASE: u8 = 10;
    /// A sweep is to begin with an interrupt of the command.
    pub const INTERRUPTIBLE: u8 = 11;
}

/// From the keeper.
pub mod report {
    pub const STDOUT: u8 = 1;
    pub const STDERR: u8 = 2;
    /// The reply file's content.
    pub const REPLY: u8 = 3;
    /// Why the reply file cannot be read.
    pub const BAD_REPLY: u8 = 4;
    /// Nothing is left running. Comes before the `EXITED` or `SWEPT` that it is true of.
    pub const EMPTY: u8 = 5;
    /// A wait status.
    pub const EXITED: u8 = 6;
    /// An error number.
    pub const NOT_STARTED: u8 = 7;
    pub const SWEPT: u8 = 8;
}

/// Adds a frame whose payload is `parts`, joined.
pub fn put(buffer: &mut Vec<u8>, tag: u8, parts: &[&[u8]]) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    buffer.push(tag);
    buffer.extend(u32::try_from(length).expect("payloads are a few MiB at most").to_be_bytes());
    parts.iter().for_each(|part| buffer.extend_from_slice(part));
}

/// Takes the first frame, if all of it has arrived.
pub fn take(buffer: &mut BytesMut) -> Option<(u8, Bytes)> {
    let mut header = buffer.get(..HEADER)?;
    let (tag, length) = (header.get_u8(), header.get_u32() as usize);
    (buffer.len() >= HEADER + length).then(|| (tag, buffer.split_to(HEADER + length).freeze().slice(HEADER..)))
}
