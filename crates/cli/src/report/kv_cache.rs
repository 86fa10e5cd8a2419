//! A row in the terms of whoever serves a model.

use super::figure;
use super::text::{indented, paragraph};
use crate::result::{KvRate, Row};
use crate::settings::{KvCache, format_size_roughly, name_of};

impl KvRate {
    /// `None` when verification failed.
    pub(super) fn of(row: &Row, cache: &KvCache) -> Option<Self> {
        let prompts = row.requests as f64 / row.pairs.len() as f64;
        row.bandwidth_gb_s.map(|_| Self {
            ms_per_request: row.latency_us.p50 / 1e3,
            tokens_per_s: prompts * cache.tokens as f64 / row.seconds,
        })
    }

    pub(super) fn words(self) -> String {
        let (time, rate) = (figure(self.ms_per_request), figure(self.tokens_per_s));
        format!("{time} ms per request, {rate} tokens/s")
    }

    pub(super) fn line(self) -> String {
        format!("\nKV cache: {}\n", self.words())
    }
}

/// What the request consists of, and on what that rests.
pub(super) fn heading(cache: &KvCache) -> String {
    let KvCache { model, tokens, tp, page_size, kv_dtype, layers, sharing, remarks, .. } = cache;
    let mut text = paragraph(&format!(
        "Model: {}, {layers} layers, {}. At --tp {tp}, a rank's share of {tokens} tokens in pages \
         of {page_size} is {}:",
        model.display(),
        name_of(kv_dtype),
        format_size_roughly(cache.bytes() as u64)
    ));
    let mut list =
        |layers: usize, words: &str| text += &indented(&format!("{layers:>5} x "), words);
    for kind in &cache.kinds {
        let (count, size) = (kind.pages.count, format_size_roughly(kind.pages.bytes_each as u64));
        let plural = if count == 1 { "" } else { "s" };
        list(kind.layers, &format!("{}: {count} page{plural} of {size}", kind.words));
    }
    if *sharing > 0 {
        list(*sharing, "the cache of an earlier layer, shared");
    }
    for (label, items) in [("Assumed", &remarks.assumed), ("Left out", &remarks.left_out)] {
        if !items.is_empty() {
            let items = Vec::from_iter(items.iter().map(String::as_str));
            text += &paragraph(&format!("{label}: {}.", items.join("; ")));
        }
    }
    text
}
