use proptest::array::uniform3;
use proptest::sample::select;
use serde_json::{Value, json};

use super::*;

fn gqa(layers: usize, query_heads: usize) -> Value {
    json!({
        "num_hidden_layers": layers, "num_attention_heads": query_heads, "num_key_value_heads": 8,
        "hidden_size": 128 * query_heads, "torch_dtype": "bfloat16"
    })
}

fn mla() -> Value {
    with(gqa(61, 128), json!({"kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 128}))
}

fn with(mut config: Value, more: Value) -> Value {
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    config
}

fn flags(tokens: usize, tp: usize, page_size: usize, kv_dtype: Option<Dtype>) -> ModelFlags {
    let [tokens, tp, page_size] = [tokens, tp, page_size].map(Some);
    ModelFlags { model: None, tokens, tp, page_size, kv_dtype }
}

fn shape(config: &Value, flags: ModelFlags) -> Result<Shape> {
    Ok(flags.cache(Model::parse(&config.to_string())?, PathBuf::new())?.shape)
}

/// On one of `tp` ranks, at a byte for each element.
fn bytes_per_token(config: &Value, tp: usize) -> usize {
    let Shape { block, batch } = shape(config, flags(1, tp, 1, Some(Dtype::Fp8))).unwrap();
    block * batch
}

#[test]
fn bytes_per_token_are_those_that_kvbench_gives() {
    // The dimensions of Llama 3.1 8B and 70B, and of DeepSeek-R1.
    let found = [gqa(32, 32), gqa(80, 64), mla()].map(|config| bytes_per_token(&config, 1));
    assert_eq!(found, [65_536, 163_840, 35_136]);
}

#[test]
fn a_block_is_a_page_of_a_layer_and_the_last_page_moves_whole() {
    let found = shape(&gqa(32, 32), flags(1000, 2, 16, None)).unwrap();
    assert_eq!(found, Shape { block: 4 * 256 * 2 * 16, batch: 32 * 63 });
}

#[test]
fn heads_and_latent_vectors_are_replicated_and_never_split() {
    let heads = [1, 2, 3, 8, 16].map(|tp| bytes_per_token(&gqa(1, 32), tp) / 256);
    assert_eq!(heads, [8, 4, 3, 1, 1]);
    assert_eq!(bytes_per_token(&mla(), 8), 35_136);
}

#[test]
fn each_way_to_describe_attention_is_read() {
    for (more, bytes) in [
        (json!({"num_key_value_heads": null}), 4 * 32 * 256),
        (json!({"head_dim": 64.0}), 4 * 8 * 128),
        (json!({"head_dim": 192, "v_head_dim": 128}), 4 * 8 * 320),
        (json!({"multi_query": true}), 4 * 256),
        (json!({"multi_query": true, "new_decoder_architecture": true}), 4 * 8 * 256),
        (json!({"multi_query_attention": true, "multi_query_group_num": 2}), 4 * 2 * 256),
        (json!({"num_key_value_heads": null, "n_kv_heads": 2}), 4 * 2 * 256),
        (json!({"full_attention_interval": 4}), 8 * 256),
        (json!({"attn_type_list": [0, 0, 0, 1]}), 8 * 256),
        (json!({"full_attn_idxs": [1, 3]}), 2 * 8 * 256),
        (
            json!({"layer_types": ["mamba", "full_attention", "conv", "sliding_attention"]}),
            2 * 8 * 256,
        ),
        (json!({"text_config": {"n_layer": 2, "n_head": 12, "n_embd": 768}}), 2 * 12 * 128),
    ] {
        assert_eq!(bytes_per_token(&with(gqa(4, 32), more.clone()), 1), bytes, "{more}");
    }
}

#[test]
fn what_cannot_be_worked_out_is_refused_by_its_key() {
    for (more, words) in [
        (json!({"num_attention_heads": null}), "no num_attention_heads"),
        (json!({"text_config": {}}), "no text_config.num_hidden_layers"),
        (json!({"kv_lora_rank": 512}), "no qk_rope_head_dim"),
        (json!({"num_key_value_heads": 0}), "num_key_value_heads is 0"),
        (json!({"num_key_value_heads": [8, 4]}), "num_key_value_heads is [8,4]"),
        (json!({"head_dim": 1e18}), "head_dim is 1e"),
        (json!({"hidden_size": 100}), "add head_dim"),
        (json!({"multi_query": "yes"}), "true or false"),
        (json!({"attn_layer_period": 8}), "attn_layer_period marks"),
        (json!({"attn_layer_indices": [1]}), "attn_layer_indices marks"),
        (json!({"block_types": ["recurrent", "attention"]}), "block_types marks"),
        (json!({"cross_attention_layers": [3]}), "cross_attention_layers marks"),
        (json!({"global_head_dim": 512}), "global_head_dim marks"),
        (json!({"num_key_value_heads_per_layer": [4, 4, 2, 1]}), "per_layer marks"),
        (json!({"layer_types": ["mamba"]}), "must list 4 layers"),
        (json!({"layer_types": vec!["mamba"; 4]}), "none of its layers"),
        (json!({"layer_types": vec!["new"; 4]}), "\"new\", an unknown kind"),
        (json!({"torch_dtype": "int4"}), "give --kv_dtype"),
    ] {
        let error = shape(&with(gqa(4, 32), more), flags(1, 1, 1, None)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    let error = shape(&gqa(4, 32), flags(1 << 30, 1, 16, None)).unwrap_err().to_string();
    assert!(error.contains("lower --tokens"), "{error}");
}

#[test]
fn the_infinity_that_python_writes_is_no_obstacle() {
    let plain = gqa(4, 32).to_string();
    let odd = plain.replacen('{', r#"{"time_step_limit": [-Infinity, Infinity], "eps": NaN, "#, 1);
    assert_eq!(Model::parse(&odd).unwrap(), Model::parse(&plain).unwrap());
}

proptest::proptest! {
    #![proptest_config(crate::plan::seeded())]

    #[test]
    fn a_request_holds_the_whole_prompt_or_is_refused(
        [layers, heads, head_dim] in uniform3(select(&[1usize, 3, 64, 1 << 20])),
        [tokens, tp, page_size] in uniform3(select(&[1usize, 5, 16, 4096, u32::MAX as usize])),
    ) {
        let config = with(gqa(layers, 1), json!({"num_key_value_heads": heads, "head_dim": head_dim}));
        let product = |factors: &[usize]| factors.iter().map(|&it| it as u128).product::<u128>();
        let block = product(&[2, 2, head_dim, heads.div_ceil(tp), page_size]);
        match shape(&config, flags(tokens, tp, page_size, None)) {
            Ok(found) => assert!(found.block as u128 == block && found.batch * page_size >= layers * tokens),
            Err(_) => assert!(block > u64::MAX.into() || layers * tokens.div_ceil(page_size) > MAX_BATCH),
        }
    }
}
