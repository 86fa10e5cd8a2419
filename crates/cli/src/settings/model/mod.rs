//! Turns a language model and a prompt's length into the request that moves its KV cache.

mod config;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use serde::Serialize;

use self::config::{Attention, Model};
use super::Shape;
use super::check::MAX_BATCH;
use super::read_json_text;

const KV_CACHE: &str = "KV cache";
/// A quantized model may list each of its many thousand tensors.
const MAX_BYTES: u64 = 16 << 20;
/// Tokens in a page, as vLLM has it.
const PAGE_SIZE: usize = 16;

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u32::MAX.into())
}

#[derive(Args, Clone, Debug)]
pub(super) struct ModelFlags {
    /// Move a KV cache of this model: its Hugging Face config.json, or the directory with that
    #[arg(long, help_heading = KV_CACHE, value_name = "PATH")]
    model: Option<PathBuf>,

    /// Tokens in the cache that one request moves
    #[arg(long, help_heading = KV_CACHE, value_name = "N")]
    #[arg(value_parser = count())]
    tokens: Option<usize>,

    /// Tensor-parallel ranks; a request is the share of one [default: 1]
    #[arg(long, help_heading = KV_CACHE, value_name = "N")]
    #[arg(value_parser = count())]
    tp: Option<usize>,

    /// Tokens in a page; a block is one page of one layer [default: 16]
    #[arg(long, help_heading = KV_CACHE, value_name = "N")]
    #[arg(value_parser = count())]
    page_size: Option<usize>,

    /// Type of the cache's elements [default: the model's]
    #[arg(long, help_heading = KV_CACHE, value_name = "TYPE")]
    kv_dtype: Option<Dtype>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Dtype {
    #[value(alias = "float32")]
    Fp32,
    #[value(alias = "float16", alias = "half")]
    Fp16,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "fp8_e4m3", alias = "fp8_e5m2")]
    Fp8,
    Int8,
}

impl Dtype {
    fn bytes(self) -> usize {
        match self {
            Self::Fp32 => 4,
            Self::Fp16 | Self::Bf16 => 2,
            Self::Fp8 | Self::Int8 => 1,
        }
    }
}

/// One rank's share of one prompt's cache. What is saved has the names of the flags.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct KvCache {
    pub(crate) model: PathBuf,
    pub(crate) tokens: usize,
    pub(crate) tp: usize,
    pub(crate) page_size: usize,
    pub(crate) kv_dtype: Dtype,
    #[serde(skip)]
    pub(crate) layers: usize,
    /// What the rank holds of each layer, in words.
    #[serde(skip)]
    pub(crate) share: String,
    #[serde(skip)]
    pub(crate) shape: Shape,
}

impl ModelFlags {
    /// `size_flag` is one of the sweep's, if the user gave any.
    pub(super) fn read(&self, size_flag: Option<&str>) -> Result<Option<KvCache>> {
        let Some(path) = &self.model else {
            for (flag, given) in [
                ("--tokens", self.tokens.is_some()),
                ("--tp", self.tp.is_some()),
                ("--page_size", self.page_size.is_some()),
                ("--kv_dtype", self.kv_dtype.is_some()),
            ] {
                ensure!(!given, "{flag} would have no effect; drop it, or give --model");
            }
            return Ok(None);
        };
        if let Some(flag) = size_flag {
            bail!("--{flag} conflicts with --model, which decides the sizes; drop one");
        }
        let path = if path.is_dir() { path.join("config.json") } else { path.clone() };
        let cache = read_json_text(&path, MAX_BYTES)
            .and_then(|text| self.cache(Model::parse(&text)?, path.clone()));
        cache.map(Some).with_context(|| format!("cannot use --model {path:?}"))
    }

    fn cache(&self, model: Model, path: PathBuf) -> Result<KvCache> {
        let own_dtype = || Dtype::from_str(model.dtype.as_deref()?, true).ok();
        let kv_dtype = (self.kv_dtype.or_else(own_dtype))
            .context("it has no known dtype or torch_dtype; give --kv_dtype")?;
        let tokens = self.tokens.context("give the prompt's length as --tokens")?;
        let (tp, page_size) = (self.tp.unwrap_or(1), self.page_size.unwrap_or(PAGE_SIZE));
        let (elements, share, is_replicated) = match model.attention {
            Attention::Latent { elements } => (elements, "the latent vector (MLA)".into(), tp > 1),
            Attention::Heads { count, elements } => {
                // A head is never split, so the ranks may hold more than there are.
                let own = count.div_ceil(tp);
                (own * elements, format!("{own} of {count} KV heads"), own * tp > count)
            }
        };
        let share = if is_replicated { share + ", with replication" } else { share };

        let Model { layers, .. } = model;
        ensure!(layers > 0, "none of its layers has a KV cache");
        let block = (elements * kv_dtype.bytes()).checked_mul(page_size);
        let block = block.context("a page is too large; lower --page_size")?;
        let batch = layers * tokens.div_ceil(page_size);
        ensure!(
            batch <= MAX_BATCH,
            "the cache has {batch} blocks, and the limit is {MAX_BATCH}; lower --tokens, or raise \
             --page_size"
        );
        let shape = Shape { block, batch };
        Ok(KvCache { model: path, tokens, tp, page_size, kv_dtype, layers, share, shape })
    }
}
