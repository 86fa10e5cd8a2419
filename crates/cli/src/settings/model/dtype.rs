//! The type of a cache's elements, and the one that a server would choose.

use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

use super::keys::{Config, at};
use super::known::Object;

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
    Nvfp4,
}

impl Dtype {
    pub(super) fn bytes(self, elements: usize) -> usize {
        match self {
            Self::Fp32 => 4 * elements,
            Self::Fp16 | Self::Bf16 => 2 * elements,
            Self::Fp8 | Self::Int8 => elements,
            // Each 16 elements have a scale of one byte.
            Self::Nvfp4 => elements.div_ceil(2) + elements.div_ceil(16),
        }
    }

    /// `beside` is the file in which older ModelOpt checkpoints describe their quantization.
    pub(super) fn chosen<'a>(config: &'a Config<'a>, beside: Option<&Object>) -> Self {
        let quantization = config.at_any_level("quantization_config").and_then(Value::as_object);
        if let Some(declared) = quantization.or(beside).and_then(declaration) {
            match Self::declared(declared) {
                Some(dtype) => {
                    config.assume("the quantized cache that the model declares");
                    return dtype;
                }
                None => config.warn(format!(
                    "the model declares a cache of an unknown type, {:.80}; give --kv_dtype",
                    declared.to_string()
                )),
            }
        }
        if let Some(cause) = config.keys().stated("fp8_cache").filter(|it| *it.value != false) {
            config.assume(format!("fp8, which vLLM chooses for a model with {}", cause.key));
            return Self::Fp8;
        }
        if config.fact("often_fp8").is_some() {
            config.assume("16 bits, though on some GPUs vLLM chooses as --kv_dtype fp8 does");
        }
        let weights = config.at_any_level("dtype").and_then(Value::as_str);
        match weights.and_then(|name| Self::from_str(name, true).ok()) {
            Some(dtype @ (Self::Fp16 | Self::Bf16)) => return dtype,
            Some(Self::Fp32) => config.assume("bf16, as servers cache fp32 models in 16 bits"),
            _ => config.assume("bf16, as the file has no 16-bit dtype"),
        }
        Self::Bf16
    }

    fn declared(scheme: &Value) -> Option<Self> {
        match (scheme.as_str(), scheme["type"].as_str(), scheme["num_bits"].as_u64()) {
            (Some(name), ..) => Self::from_str(name, true).ok(),
            (_, Some("float"), Some(8)) => Some(Self::Fp8),
            (_, Some("float"), Some(4)) => Some(Self::Nvfp4),
            _ => None,
        }
    }
}

fn declaration(quantization: &Object) -> Option<&Value> {
    let inner = quantization.get("quantization").and_then(Value::as_object).unwrap_or(quantization);
    let keys = ["kv_cache_scheme", "kv_cache_quant_algo"];
    let mut found =
        keys.into_iter().flat_map(|key| [at(inner, key), at(quantization, key)]).flatten();
    found.find(|it| !it.is_null() && !it.as_str().is_some_and(|it| it.eq_ignore_ascii_case("none")))
}
