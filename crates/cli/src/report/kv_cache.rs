//! A row in the terms of whoever serves a model.

use super::figure;
use super::text::{indented, paragraph};
use crate::result::KvRate;
use crate::settings::{KvCache, format_size_roughly, name_of};

impl KvRate {
    pub(super) fn words(self) -> String {
        let (time, rate) = (figure(self.ms_per_request), figure(self.tokens_per_s));
        let tokens = self.tokens.map(|tokens| format!("{tokens} tokens, ")).unwrap_or_default();
        format!("{tokens}{time} ms per request, {rate} tokens/s")
    }

    pub(super) fn line(self) -> String {
        format!("{:10}KV cache: {}\n", "", self.words())
    }
}

/// What the request consists of, and on what that rests.
pub(super) fn heading(cache: &KvCache) -> String {
    let KvCache { model, paging, tp, target_tp, page_size, layers, sharing, remarks, .. } = cache;
    let by_prompt = |figure: &dyn Fn(usize) -> String| {
        Vec::from_iter((0..paging.prompts.len()).map(figure)).join(" / ")
    };
    let whose = match tp == target_tp {
        true => format!("At --tp {tp}, a rank's"),
        false => format!("Between --tp {tp} and --target_tp {target_tp}, a pair's"),
    };
    let mut text = paragraph(&format!(
        "Model: {}, {layers} layers, {}. {whose} share of {} tokens in pages of {page_size} is {}:",
        model.display(),
        name_of(cache.kv_dtype),
        by_prompt(&|prompt| paging.prompts[prompt].tokens.to_string()),
        by_prompt(&|prompt| format_size_roughly(paging.bytes(prompt) as u64)),
    ));
    let mut list =
        |layers: usize, words: &str| text += &indented(&format!("{layers:>5} x "), words);
    for kind in &cache.kinds {
        let count = by_prompt(&|prompt| paging.prompts[prompt].pages[kind.tensor].to_string());
        let size = format_size_roughly(paging.page_bytes[kind.tensor] as u64);
        let plural = if count == "1" { "" } else { "s" };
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
