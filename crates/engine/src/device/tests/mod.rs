//! What the providers' tests share.

mod rocm_and_neuron;

use crate::{Buffer, Location};

pub(super) fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|offset| (offset % 251 + offset / 251 + seed) as u8).collect()
}

pub(super) fn buffer_of(location: Location, bytes: &[u8]) -> Buffer {
    let buffer = Buffer::allocate(location, bytes.len()).unwrap();
    buffer.write(0, bytes).unwrap();
    buffer
}

pub(super) fn contents(buffer: &Buffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.size()];
    buffer.read(0, &mut bytes).unwrap();
    bytes
}
