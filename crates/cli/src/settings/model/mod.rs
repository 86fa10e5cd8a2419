//! Turns a language model and a prompt's length into the request that moves its KV cache.

mod attention;
mod cache;
mod dtype;
mod file;
mod keys;
mod known;
mod layers;
mod recurrent;
mod roles;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use serde::Serialize;

use self::cache::Pages;
use self::dtype::Dtype;
use self::keys::Remarks;
use self::layers::Model;
use super::Shape;
use super::check::MAX_BATCH;

const KV_CACHE: &str = "KV cache";
/// Tokens in a page, as vLLM has it.
const PAGE_SIZE: usize = 16;

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u32::MAX.into())
}

#[derive(Args, Clone, Debug)]
pub(super) struct ModelFlags {
    /// Move a KV cache of this model: its config.json, the directory with that, or kvbench's YAML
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

    /// Type of the cache's elements [default: what a server would choose]
    #[arg(long, help_heading = KV_CACHE, value_name = "TYPE")]
    kv_dtype: Option<Dtype>,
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
    /// Of those, the layers that read the caches of others.
    #[serde(skip)]
    pub(crate) sharing: usize,
    /// An entry for each tensor that a server would allocate, in the order of the layers.
    #[serde(skip)]
    pub(crate) tensors: Vec<Pages>,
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
    /// Of each.
    pub(crate) pages: Pages,
}

impl KvCache {
    pub(crate) fn bytes(&self) -> usize {
        self.tensors.iter().map(|pages| pages.bytes_each * pages.count).sum()
    }

    /// Unequal pages are cut into equal blocks.
    pub(super) fn shape(&self) -> Shape {
        let common = |mut a: usize, mut b: usize| {
            while b > 0 {
                (a, b) = (b, a % b);
            }
            a
        };
        let block = self.tensors.iter().map(|pages| pages.bytes_each).fold(0, common);
        Shape { block, batch: self.bytes() / block }
    }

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
        let cache = self.model(&path).and_then(|model| self.cache(model, path.clone()));
        cache.map(Some).with_context(|| format!("cannot use --model {path:?}"))
    }

    fn model(&self, path: &Path) -> Result<Model> {
        let beside = quantization_beside(path).filter(|_| self.kv_dtype.is_none());
        let beside = beside.map(|it| file::read(&it).with_context(|| format!("in {it:?}")));
        Model::of(&file::read(path)?, beside.transpose()?.as_ref(), self.kv_dtype)
    }

    fn cache(&self, model: Model, path: PathBuf) -> Result<KvCache> {
        let Model { layers, sharing, caches, dtype, remarks } = model;
        let tokens = self.tokens.context("give the prompt's length as --tokens")?;
        let (tp, page_size) = (self.tp.unwrap_or(1), self.page_size.unwrap_or(PAGE_SIZE));
        let (mut tensors, mut kinds) = (Vec::new(), Vec::<Kind>::new());
        for cache in &caches {
            let (pages, words) = (cache.pages(tokens, page_size, tp)?, cache.words(tp));
            tensors.push(pages);
            match kinds.iter_mut().find(|kind| kind.pages == pages && kind.words == words) {
                Some(kind) => kind.layers += 1,
                None => kinds.push(Kind { layers: 1, words, pages }),
            }
        }

        let blocks: usize = tensors.iter().map(|pages| pages.count).sum();
        ensure!(
            blocks <= MAX_BATCH,
            "the cache has {blocks} blocks, and the limit is {MAX_BATCH}; lower --tokens, or raise \
             --page_size"
        );
        let bytes: u128 = tensors.iter().map(|it| it.bytes_each as u128 * it.count as u128).sum();
        ensure!(bytes <= isize::MAX as u128, "the cache is too large; lower --tokens");
        Ok(KvCache {
            quantization: quantization_beside(&path),
            model: path,
            tokens,
            tp,
            page_size,
            kv_dtype: dtype,
            layers,
            sharing,
            tensors,
            kinds,
            remarks,
        })
    }
}
