//! What one layer keeps, and the pages of it that a prompt fills.

use anyhow::{Context, Result};

/// One tensor of a server. A layer has none, one, or two of different kinds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cache {
    pub(super) span: Span,
    pub(super) content: Content,
    /// Of one entry, the largest first.
    pub(super) parts: Vec<Part>,
}

/// The tokens that have an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    All,
    /// The last so many.
    Window(usize),
    /// Those since the last multiple of this.
    Chunk(usize),
    /// One entry stands for so many.
    Compressed(usize),
    /// One entry stands for all.
    State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// MHA, GQA and MQA.
    Heads,
    /// MLA: one vector that all heads share.
    Latent,
    /// Of the named recurrence.
    State(&'static str),
}

/// Equal heads, which ranks divide among them but never split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub(super) heads: usize,
    pub(super) bytes_each: usize,
}

impl Cache {
    fn entries_per_page(&self, page_size: usize) -> usize {
        match self.span {
            Span::Compressed(ratio) => page_size.div_ceil(ratio),
            Span::State => 1,
            _ => page_size,
        }
    }

    /// On one of `ranks` ranks.
    pub(super) fn page_bytes(&self, page_size: usize, ranks: usize) -> Result<usize> {
        let bytes = self.parts.iter().try_fold(0usize, |sum, part| {
            let entry = part.bytes_each.checked_mul(part.heads.div_ceil(ranks))?;
            sum.checked_add(entry.checked_mul(self.entries_per_page(page_size))?)
        });
        bytes.context("a page is too large; lower --page_size")
    }

    pub(super) fn pages(&self, tokens: usize, page_size: usize) -> usize {
        let from = |first: usize| tokens.div_ceil(page_size) - first / page_size;
        match self.span {
            Span::All => from(0),
            Span::Window(window) => from(tokens.saturating_sub(window)),
            Span::Chunk(chunk) => from((tokens - 1) / chunk * chunk),
            Span::Compressed(ratio) => tokens.div_ceil(self.entries_per_page(page_size) * ratio),
            Span::State => 1,
        }
    }

    /// How many of `ranks` ranks hold the same heads.
    pub(super) fn copies(&self, ranks: usize) -> usize {
        (ranks / self.parts[0].heads).max(1)
    }

    /// The kind of layer, and what one of `ranks` ranks has of it.
    pub(super) fn words(&self, ranks: usize) -> String {
        let span = match self.span {
            Span::All => "full attention".into(),
            Span::Window(tokens) => format!("a sliding window of {tokens} tokens"),
            Span::Chunk(tokens) => format!("attention within chunks of {tokens} tokens"),
            Span::Compressed(ratio) => format!("attention compressed {ratio} to 1"),
            Span::State => "a recurrent state".into(),
        };
        let heads = self.parts[0].heads;
        let own = heads.div_ceil(ranks);
        let share = match self.content {
            Content::Heads => format!("{own} of {heads} KV heads"),
            Content::Latent => "the latent vector (MLA)".into(),
            Content::State(name) => format!("{own} of {heads} {name}"),
        };
        let copied = if own * ranks > heads { ", with replication" } else { "" };
        format!("{span}, {share}{copied}")
    }
}
