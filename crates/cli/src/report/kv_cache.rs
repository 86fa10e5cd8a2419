//! A row in the terms of whoever serves a model.

use super::figure;
use super::text::paragraph;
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

pub(super) fn heading(cache: &KvCache) -> String {
    let KvCache { model, tokens, tp, page_size, kv_dtype, layers, share, shape } = cache;
    paragraph(&format!(
        "Model: {}, {layers} layers, {}. At --tp {tp} a rank holds {share}, so {tokens} tokens in \
         pages of {page_size} are {}.",
        model.display(),
        name_of(kv_dtype),
        format_size_roughly((shape.block * shape.batch) as u64)
    ))
}
