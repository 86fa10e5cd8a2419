//! Copies that would not stay in the cache anyway, and so had better bypass it.
//!
//! Streaming stores spare the read of each destination line. The source is fetched a page ahead,
//! also from one block into the next, because the processor's own prefetcher stops at every page.

use std::arch::asm;
use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch, _mm_sfence};
use std::ptr;

use super::bytes::memmove;
use crate::device::BlockCopy;

const LINE: usize = 64;
const PAGE: usize = 4096;
/// In a shorter block, the partial lines at its ends cost more than streaming saves.
const MIN_BLOCK: usize = 1024;

/// # Safety
/// All ranges must be mapped host memory.
pub(super) unsafe fn copy(blocks: &[BlockCopy]) {
    for (index, &block) in blocks.iter().enumerate() {
        let overlaps = block.from.abs_diff(block.to) < block.len;
        // SAFETY: the caller vouches for the ranges. Where blocks overlap each other, a later one
        // meets streamed bytes before the fence; their order is unspecified, and no reference exists.
        unsafe {
            if block.len < MIN_BLOCK || overlaps {
                memmove(block);
            } else {
                copy_block(block, blocks.get(index + 1).map_or(block.from, |next| next.from));
            }
        }
    }
    // SAFETY: every x86-64 processor has this instruction. Streaming stores are not ordered
    // with later ones, such as a notification's, without it.
    unsafe { _mm_sfence() };
}

/// # Safety
/// The ranges must be mapped, must not overlap, and must be longer than a line.
unsafe fn copy_block(BlockCopy { from, to, len }: BlockCopy, next_from: usize) {
    let head = to.wrapping_neg() % LINE;
    let tail = head + (len - head) / LINE * LINE;
    let lead = PAGE.min(len);
    // SAFETY: the three parts cover the block, and the middle one's destination is aligned. A
    // prefetch never faults.
    unsafe {
        memmove(BlockCopy { from, to, len: head });
        for at in (head..tail).step_by(LINE) {
            let ahead =
                if at + lead < len { from + at + lead } else { next_from + at + lead - len };
            _mm_prefetch::<_MM_HINT_T1>(ptr::with_exposed_provenance(ahead));
            stream_line(from + at, to + at);
        }
        memmove(BlockCopy { from: from + tail, to: to + tail, len: len - tail });
    }
}

/// In assembly, like all [accesses that may race](super::bytes).
///
/// # Safety
/// Both lines must be mapped, and `to` aligned. A fence must follow.
#[inline]
unsafe fn stream_line(from: usize, to: usize) {
    // SAFETY: the caller vouches for the lines, and every x86-64 processor has these instructions.
    unsafe {
        asm!(
            "movups {a}, [{from}]", "movups {b}, [{from} + 16]",
            "movups {c}, [{from} + 32]", "movups {d}, [{from} + 48]",
            "movntps [{to}], {a}", "movntps [{to} + 16], {b}",
            "movntps [{to} + 32], {c}", "movntps [{to} + 48], {d}",
            from = in(reg) from, to = in(reg) to,
            a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
            options(nostack, preserves_flags),
        );
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_copies_like_memmove_at_any_alignment(from in 0..12_000usize, to in 0..12_000usize, len in 1..9000usize) {
            let mut memory: Vec<u8> = (0..21_000).map(|index| (index % 251) as u8).collect();
            let mut expected = memory.clone();
            expected.copy_within(from..from + len, to);
            let base = memory.as_mut_ptr().expose_provenance();
            // SAFETY: both ranges lie in `memory`.
            unsafe { copy(&[BlockCopy { from: base + from, to: base + to, len }]) };
            prop_assert!(memory == expected);
        }
    }
}
