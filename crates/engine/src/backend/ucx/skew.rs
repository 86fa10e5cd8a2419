//! Keeps large puts over TCP clear of a slow case in AMD's processors.
//!
//! Linux fills a socket's buffer with `rep movsb`. From Zen 3 on, that runs at a tenth of its speed
//! when the destination lies 1 to 31 bytes further into its page than the source. UCX starts a put
//! with a short header in a fresh page, so a source at the start of a page meets exactly that case.

use crate::memory::Descriptor;

const PAGE: usize = 4096;
const UCX_HEADER: usize = 25;
/// Below this, a second message costs more than the slow copy.
const WORTH_SPLITTING: usize = 256 << 10;
const HEAD: usize = 64;

pub(super) fn processor_is_affected() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        const ZEN_3: u32 = 0x19;
        let signature = __cpuid(1).eax;
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        __cpuid(0).ebx.to_le_bytes() == *b"Auth" && family >= ZEN_3
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// The puts for `block` of the memory at `base`: where it would be slow, its first bytes go last.
pub(super) fn puts(base: usize, mut block: Descriptor) -> impl Iterator<Item = Descriptor> {
    let lead = UCX_HEADER.wrapping_sub(base + block.local) % PAGE;
    let is_slow = block.len >= WORTH_SPLITTING && (1..32).contains(&lead);
    let head = is_slow.then(|| block.split_off_front(HEAD));
    [block].into_iter().chain(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_put_from_the_start_of_a_page_is_split() {
        let block = |local, remote, len| Descriptor { local, remote, len };
        let split = |base, whole| puts(base, whole).collect::<Vec<_>>();
        let large = 1 << 20;
        assert_eq!(
            split(PAGE, block(PAGE, 7, large)),
            [block(PAGE + 64, 71, large - 64), block(PAGE, 7, 64)]
        );
        for (base, whole) in [(PAGE, block(0, 0, PAGE)), (PAGE + 25, block(0, 0, large))] {
            assert_eq!(split(base, whole), [whole]);
        }
    }
}
