//! A launch of `copy.cl`, the kernel of Intel and AMD GPUs.

use std::ffi::{CStr, c_void};

use super::{Grid, Scatter, TEAM};
use crate::device::{Copies, CopyOptions, Link};
use crate::memory::{Result, bail};

pub(crate) const KERNEL_NAME: &CStr = c"copy_blocks";

/// All but the address of the list, which the vendor puts on the GPU.
pub(crate) struct Launch {
    scatter: Scatter<Vec<u64>>,
    pub(crate) groups: u32,
    /// Of each group.
    pub(crate) threads: u32,
}

impl Launch {
    /// `copies` must hold a block. A group may have at most `most_threads`.
    pub(crate) fn new(copies: Copies<'_>, options: CopyOptions, most_threads: u32) -> Result<Self> {
        // Pinned memory has another address for kernels than for copy calls.
        if matches!(copies.link, Link::FromHost | Link::ToHost) {
            bail!(
                Unavailable,
                "this GPU's kernel does not reach host memory; choose auto or engine"
            );
        }
        let scatter = Scatter::new(copies, |words| Ok(vec![0; words]))?;
        let Grid { groups, threads, .. } = Grid::of(&scatter, copies.link, options.gpu_units);
        Ok(Self { scatter, groups, threads: threads.min(most_threads / TEAM as u32 * TEAM as u32) })
    }

    /// Empty for a single block.
    pub(crate) fn list(&self) -> &[u8] {
        let words = self.scatter.list.as_deref().unwrap_or_default();
        // SAFETY: words are made of initialised bytes.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
    }

    /// Lends out each argument's address and size. `list` is where the GPU finds the list.
    pub(crate) fn with_arguments<T>(
        &self,
        list: usize,
        launch: impl FnOnce([(*const c_void, usize); 9]) -> T,
    ) -> T {
        let Scatter { from, to, len, unit, tiles_per_entry, tiles, .. } = self.scatter;
        let teams_per_group = self.threads / TEAM as u32;
        let wide = [if self.list().is_empty() { 0 } else { list }, from, to, len, unit];
        let narrow = [tiles_per_entry, tiles, teams_per_group, teams_per_group * self.groups];
        launch(std::array::from_fn(|index| match wide.get(index) {
            Some(value) => (std::ptr::from_ref(value).cast(), size_of::<u64>()),
            None => (std::ptr::from_ref(&narrow[index - wide.len()]).cast(), size_of::<u32>()),
        }))
    }
}

#[cfg(test)]
pub(crate) mod tests;
