//! Copies and fills of memory that other threads, processes and devices may touch meanwhile.
//!
//! In Rust such a race is undefined for `ptr::copy`, and the compiler takes a call of `memmove` for
//! the same. From assembly it is what the processor makes of it: relaxed accesses to single bytes,
//! which leave a mix of old and new ones.

use std::arch::asm;

use crate::device::BlockCopy;

/// # Safety
/// Both ranges must be mapped host memory with exposed provenance. They may overlap.
#[inline]
pub(crate) unsafe fn memmove(BlockCopy { from, to, len }: BlockCopy) {
    // SAFETY: the caller vouches for the ranges.
    unsafe { call(libc::memmove as *const (), to, from, len) }
}

/// # Safety
/// The range must be mapped host memory with exposed provenance.
pub(super) unsafe fn memset(to: usize, byte: u8, len: usize) {
    // SAFETY: the caller vouches for the range.
    unsafe { call(libc::memset as *const (), to, byte.into(), len) }
}

/// # Safety
/// It must be sound to call the C function with these three arguments.
#[inline]
unsafe fn call(function: *const (), first: usize, second: usize, third: usize) {
    // SAFETY: the registers and clobbers are those of the C ABI, and the stack is aligned for a call.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("call {}", in(reg) function, in("rdi") first, in("rsi") second, in("rdx") third, clobber_abi("C"));
        #[cfg(target_arch = "aarch64")]
        asm!("blr {}", in(reg) function, in("x0") first, in("x1") second, in("x2") third, clobber_abi("C"));
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            let mut hidden = function;
            asm!("/* {} */", inout(reg) hidden);
            std::mem::transmute::<_, extern "C" fn(usize, usize, usize)>(hidden)(
                first, second, third,
            );
        }
    }
}
