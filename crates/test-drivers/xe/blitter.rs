//! The commands of a copy engine. Each works on a rectangle of linear memory.

use crate::address_space::{AddressSpace, Fault};
use crate::streamer::Command;

const XY_BLOCK_COPY: u64 = 0x41;
const XY_FAST_COLOR: u64 = 0x44;
const MEM_COPY: u64 = 0x5a;
const MEM_SET: u64 = 0x5b;

pub(crate) fn run(space: &AddressSpace, command: &Command) -> Result<(), Fault> {
    let opcode = command.bits(0, 22..=28);
    let (pixel, width, rows) = match opcode {
        MEM_COPY | MEM_SET => {
            let rows = if command.flag(0, 17) { command.bits(2, 0..=17) + 1 } else { 1 };
            (1, command.bits(1, 0..=23) + 1, rows)
        }
        XY_BLOCK_COPY | XY_FAST_COLOR => {
            let pixel = [1, 2, 4, 8, 12, 16][command.bits(0, 19..=21) as usize];
            (pixel, command.bits(3, 0..=15) * pixel as u64, command.bits(3, 16..=31))
        }
        _ => return Err(command.unknown()),
    };
    (0..rows).try_for_each(|row| {
        // A side's row, from the words that hold its address and its pitch.
        let side = |base, pitch| command.wide(base) + row * (command.bits(pitch, 0..=17) + 1);
        match opcode {
            MEM_COPY => space.copy(side(5, 3), side(7, 4), width),
            MEM_SET => space.fill(side(4, 3), width, &[command.bits(6, 24..=31) as u8]),
            XY_BLOCK_COPY => space.copy(side(9, 8), side(4, 1), width),
            _ => {
                let colour = [command.wide(7), command.wide(9)].map(u64::to_le_bytes);
                space.fill(side(4, 1), width, &colour.as_flattened()[..pixel])
            }
        }
    })
}
