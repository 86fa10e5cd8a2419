//! Does what lanebench's copy kernel would, with the arguments that the driver hands the GPU.
//!
//! The compiled code is not run. This shows that the arguments arrive, and that the list and every
//! block are mapped for the engine. Any other kernel is taken for this one, and so faults.

use crate::address_space::{AddressSpace, Fault};
use crate::streamer::Command;

const TILE_BYTES: u64 = 4096;
/// The words of a walker that may hold the first arguments.
const INLINE_WORDS: usize = 8;

pub(crate) fn run(space: &AddressSpace, general_state: u64, walker: &Command) -> Result<(), Fault> {
    let words = walker.bits(0, 0..=7) as usize + 2;
    let inline = if walker.flag(4, 25) { INLINE_WORDS } else { 0 };
    let argument = |index: usize| match (2 * index).checked_sub(inline) {
        None => Ok(walker.wide(words - inline + 2 * index)),
        Some(word) => space.load_wide(general_state + (walker.word(3) & !0x3f) + 4 * word as u64),
    };
    let [list, from, to, len, unit, tiling] = std::array::from_fn(argument);
    let (list, from, to, len, unit) = (list?, from?, to?, len?, unit?);
    let (tiles_per_entry, tiles) = tiling.map(halves)?;
    let entries = tiles.checked_div(tiles_per_entry).ok_or("this is not the copy kernel")?;
    (0..entries).try_for_each(|entry| {
        let word = |index: u64| space.load_wide(list + 8 * index);
        let (source, target, len) = match (list, unit) {
            (0, _) => (0, 0, len),
            (_, 0) => (word(3 * entry)?, word(3 * entry + 1)?, word(3 * entry + 2)?),
            _ => word(entry).map(halves).map(|(from, to)| (from * unit, to * unit, len))?,
        };
        space.copy(from + source, to + target, len.min(tiles_per_entry * TILE_BYTES))
    })
}

fn halves(word: u64) -> (u64, u64) {
    (word & 0xffff_ffff, word >> 32)
}
