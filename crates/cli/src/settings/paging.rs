//! The requests of `--model`, as every rank needs to know them.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::sweep::Shape;

/// The tensors that a server would allocate, and the pages of each that a prompt fills. Most layers
/// have one tensor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Paging {
    /// By tensor, in the order of the layers.
    pub(crate) page_bytes: Vec<usize>,
    /// Each is a row.
    pub(crate) prompts: Vec<Prompt>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prompt {
    pub(crate) tokens: usize,
    /// By tensor.
    pub(crate) pages: Vec<usize>,
}

impl Paging {
    /// The request of each prompt. Its block is the commonest.
    pub(super) fn shapes(&self) -> impl Iterator<Item = Shape> {
        self.prompts.iter().enumerate().map(|(index, prompt)| {
            let mut counts = std::collections::BTreeMap::new();
            for (&bytes, &pages) in self.page_bytes.iter().zip(&prompt.pages) {
                *counts.entry(bytes).or_insert(0) += pages;
            }
            let commonest = counts.iter().max_by_key(|(_, pages)| **pages);
            let block = commonest.map_or(0, |(bytes, _)| *bytes);
            Shape { block, batch: counts.values().sum(), prompt: Some(index) }
        })
    }

    /// Of one request.
    pub(crate) fn bytes(&self, prompt: usize) -> usize {
        let pages = &self.prompts[prompt].pages;
        self.page_bytes.iter().zip(pages).map(|(bytes, pages)| bytes * pages).sum()
    }

    /// The bytes of each tensor that hold any one of the prompts.
    pub(crate) fn rooms(&self) -> impl Iterator<Item = usize> {
        let most =
            |tensor: usize| self.prompts.iter().map(|it| it.pages[tensor]).max().unwrap_or(0);
        self.page_bytes.iter().enumerate().map(move |(tensor, bytes)| bytes * most(tensor))
    }

    /// The other methods rely on this.
    pub(super) fn check(&self, max_blocks: usize) -> Result<()> {
        let mut all_bytes = 0u128;
        for Prompt { pages, .. } in &self.prompts {
            ensure!(
                pages.len() == self.page_bytes.len() && !pages.contains(&0),
                "a tensor has no page"
            );
            let blocks = pages.iter().copied().fold(0, usize::saturating_add);
            ensure!(
                blocks <= max_blocks,
                "the cache has {blocks} blocks, and the limit is {max_blocks}; lower --tokens, or \
                 raise --page_size"
            );
            let tensors = self.page_bytes.iter().zip(pages);
            all_bytes +=
                tensors.map(|(&bytes, &pages)| bytes as u128 * pages as u128).sum::<u128>();
        }
        ensure!(all_bytes > 0 && !self.page_bytes.contains(&0), "a page has no bytes");
        ensure!(all_bytes <= isize::MAX as u128, "the cache is too large; lower --tokens");
        Ok(())
    }
}
