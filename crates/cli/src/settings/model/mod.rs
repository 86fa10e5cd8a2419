//! Turns a language model and a prompt's length into the request that moves its KV cache.

mod attention;
mod cache;
mod dtype;
mod file;
mod keys;
mod known;
mod layers;
mod ranks;
mod recurrent;
mod roles;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Args};
use serde::{Serialize, Serializer};

use self::cache::Cache;
use self::dtype::Dtype;
use self::keys::Remarks;
use self::layers::Model;
use self::ranks::Ranks;
use super::check::MAX_BATCH;
use super::paging::{Paging, Prompt};
use super::{Workload, parse_size};

const KV_CACHE: &str = "KV cache";
/// Tokens in a page, as vLLM has it.
const PAGE_SIZE: usize = 16;
const MAX_PROMPTS: usize = 64;

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u32::MAX.into())
}

/// `8k` is 8192, as it is where people speak of a context's length.
fn parse_tokens(text: &str) -> Result<usize> {
    let tokens = parse_size(text).ok().filter(|_| !text.ends_with(['b', 'B']));
    let tokens = tokens.filter(|&tokens| (1..=u32::MAX as usize).contains(&tokens));
    tokens.with_context(|| format!("expected a count from 1 to {}, such as 500 or 8k", u32::MAX))
}

#[derive(Args, Clone, Debug)]
pub(super) struct ModelFlags {
    /// Move a KV cache of this model: its config.json, the directory with that, or kvbench's YAML
    #[arg(long, help_heading = KV_CACHE, value_name = "PATH")]
    model: Option<PathBuf>,

    /// Tokens in the cache that one request moves; a list such as 1k,8k tries each
    #[arg(long, help_heading = KV_CACHE, value_name = "N", value_parser = parse_tokens)]
    #[arg(action = ArgAction::Set, value_delimiter = ',')]
    tokens: Vec<usize>,

    /// Tensor-parallel ranks; a request is the share of one [default: 1]
    #[arg(long, help_heading = KV_CACHE, value_name = "N")]
    #[arg(value_parser = count())]
    tp: Option<usize>,

    /// The target's, where they differ; a request is then what two ranks share [default: --tp]
    #[arg(long, help_heading = KV_CACHE, value_name = "N")]
    #[arg(value_parser = count())]
    target_tp: Option<usize>,

    /// Tokens in a page; a block is one page of one layer [default: 16]
    #[arg(long, help_heading = KV_CACHE, value_name = "N")]
    #[arg(value_parser = count())]
    page_size: Option<usize>,

    /// Type of the cache's elements [default: what a server would choose]
    #[arg(long, help_heading = KV_CACHE, value_name = "TYPE")]
    kv_dtype: Option<Dtype>,
}

/// What one pair moves of a model's cache. What is saved has the names of the flags.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct KvCache {
    pub(crate) model: PathBuf,
    #[serde(rename = "tokens", serialize_with = "tokens_as_given")]
    pub(crate) paging: Paging,
    pub(crate) tp: usize,
    pub(crate) target_tp: usize,
    pub(crate) page_size: usize,
    pub(crate) kv_dtype: Dtype,
    #[serde(skip)]
    pub(crate) layers: usize,
    /// Of those, the layers that read the caches of others.
    #[serde(skip)]
    pub(crate) sharing: usize,
    #[serde(skip)]
    pub(crate) kinds: Vec<Kind>,
    #[serde(skip)]
    pub(crate) remarks: Remarks,
    #[serde(skip)]
    quantization: Option<PathBuf>,
}

/// Layers with the same cache.
#[derive(Clone, Debug)]
pub(crate) struct Kind {
    pub(crate) layers: usize,
    pub(crate) words: String,
    /// The first of their tensors.
    pub(crate) tensor: usize,
}

fn tokens_as_given<S: Serializer>(paging: &Paging, to: S) -> Result<S::Ok, S::Error> {
    match &paging.prompts[..] {
        [only] => only.tokens.serialize(to),
        all => to.collect_seq(all.iter().map(|prompt| prompt.tokens)),
    }
}

impl KvCache {
    /// The user's files that describe the model.
    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.model].into_iter().chain(&self.quantization)
    }
}

/// Where older ModelOpt checkpoints declare their cache's type.
fn quantization_beside(model: &Path) -> Option<PathBuf> {
    let path = model.with_file_name("hf_quant_config.json");
    (model.ends_with("config.json") && path.exists()).then_some(path)
}

impl ModelFlags {
    /// `size_flag` is one of the sweep's, if the user gave any.
    pub(super) fn read(
        &self,
        size_flag: Option<&str>,
        workload: &Workload,
    ) -> Result<Option<KvCache>> {
        let Some(path) = &self.model else {
            for (flag, given) in [
                ("--tokens", !self.tokens.is_empty()),
                ("--target_tp", self.target_tp.is_some()),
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
        ensure!(
            path.try_exists().unwrap_or(true),
            "--model {path:?} does not exist, and lanebench downloads nothing; save the model's \
             config.json, and give its path"
        );
        let path = if path.is_dir() { path.join("config.json") } else { path.clone() };
        let cache = self.model(&path).and_then(|model| self.cache(model, path.clone(), workload));
        cache.map(Some).with_context(|| format!("cannot use --model {path:?}"))
    }

    fn model(&self, path: &Path) -> Result<Model> {
        let beside = quantization_beside(path).filter(|_| self.kv_dtype.is_none());
        let beside = beside.map(|it| file::read(&it).with_context(|| format!("in {it:?}")));
        Model::of(&file::read(path)?, beside.transpose()?.as_ref(), self.kv_dtype)
    }

    fn cache(&self, model: Model, path: PathBuf, workload: &Workload) -> Result<KvCache> {
        let Model { layers, sharing, caches, dtype, mut remarks } = model;
        let (tp, page_size) = (self.tp.unwrap_or(1), self.page_size.unwrap_or(PAGE_SIZE));
        let ranks = Ranks::new(tp, self.target_tp, &workload.sides, workload.op_type)?;
        if caches.iter().any(|cache| ranks.dividing(cache) > 1) {
            remarks.assumed.insert("senders that hold the same heads divide the pages".into());
        }
        let mut kinds = Vec::<Kind>::new();
        for (tensor, cache) in caches.iter().enumerate() {
            match kinds.iter_mut().find(|kind| caches[kind.tensor] == *cache) {
                Some(kind) => kind.layers += 1,
                None => kinds.push(Kind { layers: 1, words: cache.words(ranks.finest), tensor }),
            }
        }
        Ok(KvCache {
            quantization: quantization_beside(&path),
            model: path,
            paging: self.paging(&caches, page_size, &ranks)?,
            tp,
            target_tp: ranks.target_tp,
            page_size,
            kv_dtype: dtype,
            layers,
            sharing,
            kinds,
            remarks,
        })
    }

    fn paging(&self, caches: &[Cache], page_size: usize, ranks: &Ranks) -> Result<Paging> {
        let count = self.tokens.len();
        ensure!(count > 0, "give the prompt's length as --tokens");
        ensure!(count <= MAX_PROMPTS, "--tokens has {count} entries; the limit is {MAX_PROMPTS}");
        let mut prompts = Vec::<Prompt>::new();
        for &tokens in &self.tokens {
            let is_new = prompts.iter().all(|earlier| earlier.tokens != tokens);
            ensure!(is_new, "--tokens has {tokens} twice; drop one");
            let pages =
                |cache: &Cache| cache.pages(tokens, page_size).div_ceil(ranks.dividing(cache));
            prompts.push(Prompt { tokens, pages: caches.iter().map(pages).collect() });
        }
        let page_bytes = caches.iter().map(|cache| cache.page_bytes(page_size, ranks.finest));
        let paging = Paging { page_bytes: page_bytes.collect::<Result<_>>()?, prompts };
        paging.check(MAX_BATCH)?;
        Ok(paging)
    }
}
