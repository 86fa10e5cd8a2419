//! What one layer keeps, and the pages of it that a prompt fills.

use anyhow::{Context, Result};

/// One tensor of a server. A layer has none, one, or two of different kinds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cache {
    pub(super) span: Span,
    pub(super) content: Content,
    /// Of one entry.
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

/// The blocks that one cache adds to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pages {
    pub(crate) bytes_each: usize,
    pub(crate) count: usize,
}

impl Cache {
    /// Of one of `ranks` ranks.
    pub(super) fn pages(&self, tokens: usize, page_size: usize, ranks: usize) -> Result<Pages> {
        let from = |first: usize| tokens.div_ceil(page_size) - first / page_size;
        let (entries, count) = match self.span {
            Span::All => (page_size, from(0)),
            Span::Window(window) => (page_size, from(tokens.saturating_sub(window))),
            Span::Chunk(chunk) => (page_size, from((tokens - 1) / chunk * chunk)),
            Span::Compressed(ratio) => {
                let entries = page_size.div_ceil(ratio);
                (entries, tokens.div_ceil(entries * ratio))
            }
            Span::State => (1, 1),
        };
        let bytes_each = self.parts.iter().try_fold(0usize, |sum, part| {
            let entry = part.bytes_each.checked_mul(part.heads.div_ceil(ranks))?;
            sum.checked_add(entry.checked_mul(entries)?)
        });
        Ok(Pages {
            bytes_each: bytes_each.context("a page is too large; lower --page_size")?,
            count,
        })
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
