use proptest::array::{uniform2, uniform3};
use proptest::sample::select;
use serde_json::{Value, json};

use super::*;
use crate::settings::Settings;

/// Its heads have 256 elements, key and value together.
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
    let (tokens, [tp, page_size]) = (vec![tokens], [tp, page_size].map(Some));
    ModelFlags { model: None, tokens, tp, target_tp: None, page_size, kv_dtype }
}

fn sized(config: &impl ToString, flags: ModelFlags) -> Result<KvCache> {
    sized_for("", config, flags)
}

fn sized_for(run: &str, config: &impl ToString, flags: ModelFlags) -> Result<KvCache> {
    let model = Model::of(&file::parse(&config.to_string())?, None, flags.kv_dtype)?;
    flags.cache(model, PathBuf::new(), Settings::from_flags(run).workload())
}

/// Of one token, in the type that is chosen.
fn plainly(config: &impl ToString) -> KvCache {
    sized(config, flags(1, 1, 1, None)).unwrap()
}

/// On one of `tp` ranks, at a byte for each element.
fn bytes_per_token(config: &impl ToString, tp: usize) -> usize {
    sized(config, flags(1, tp, 1, Some(Dtype::Fp8))).unwrap().paging.bytes(0)
}

/// The size and number of the pages of each tensor, in pages of 16 at a byte for each element.
fn pages(config: &Value, tokens: usize, tp: usize) -> Vec<(usize, usize)> {
    let mut paging = sized(config, flags(tokens, tp, 16, Some(Dtype::Fp8))).unwrap().paging;
    paging.page_bytes.into_iter().zip(paging.prompts.remove(0).pages).collect()
}

fn all(remarks: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(remarks).join("; ")
}

#[test]
fn bytes_per_token_are_those_that_kvbench_gives() {
    // The dimensions of Llama 3.1 8B and 70B, and of DeepSeek-R1.
    let found = [gqa(32, 32), gqa(80, 64), mla()].map(|config| bytes_per_token(&config, 1));
    assert_eq!(found, [65_536, 163_840, 35_136]);
}

#[test]
fn the_yaml_of_kvbench_is_read() {
    let grouped = "# A comment\nmodel: 'LLAMA_S'\nnum_layers: 3\nnum_query_heads_with_mha: 12\n\
                   query_head_dimension: 10\ngqa_num_queries_in_group: 6\n";
    assert_eq!(bytes_per_token(&grouped, 1), 3 * 2 * 20);
    let latent = "model_name: X\nnum_layers: 3\nnum_query_heads: 4\nquery_head_dimension: 8\n\
                  rope_mla_dimension: 7\nmla_latent_vector_dimension: 50\n";
    assert_eq!(bytes_per_token(&latent, 1), 3 * 57);
    assert!(plainly(&latent).remarks.warnings.is_empty());
    // Only the name tells that every other layer has a window.
    let named = plainly(&"model_name: GPT_OSS_1B\nnum_layers: 4\nnum_kv_heads: 2\n");
    assert!(named.kinds[0].layers == 2 && named.kinds[0].words.contains("window of 128"));
}

#[test]
fn a_block_is_a_page_of_a_layer_and_the_last_page_moves_whole() {
    assert_eq!(pages(&gqa(32, 32), 1000, 2), [(4 * 256 * 16, 63); 32]);
}

#[test]
fn heads_and_latent_vectors_are_replicated_and_never_split() {
    let heads = [1, 2, 3, 8, 16].map(|tp| bytes_per_token(&gqa(1, 32), tp) / 256);
    assert_eq!(heads, [8, 4, 3, 1, 1]);
    assert_eq!(bytes_per_token(&mla(), 8), 35_136);
}

#[test]
fn a_pair_moves_the_heads_that_it_shares_and_no_receiver_gets_a_page_twice() {
    let moved = |run: &str, tp, target_tp| {
        let config = with(gqa(1, 32), json!({"num_key_value_heads": 4}));
        let flags = ModelFlags { target_tp, ..flags(8, tp, 1, Some(Dtype::Fp8)) };
        let paging = sized_for(run, &config, flags)?.paging;
        anyhow::Ok((paging.page_bytes[0] / 256, paging.prompts[0].pages[0]))
    };
    let all = |from, to| format!("--scheme tp --num_initiator_dev {from} --num_target_dev {to}");
    for (run, tp, target_tp, heads_and_pages) in [
        (String::new(), 1, Some(2), (2, 8)),
        (String::new(), 8, Some(2), (1, 8)),
        (all(2, 4), 2, None, (1, 8)),
        (all(1, 2), 2, Some(4), (1, 8)),
        (all(4, 2), 4, None, (1, 8)),
        (all(2, 8), 2, None, (1, 8)),
        (all(8, 2), 8, None, (1, 4)),
        (all(2, 8) + " --op_type READ", 2, None, (1, 4)),
        ("--scheme manytoone --num_initiator_dev 8".into(), 8, None, (1, 8)),
    ] {
        assert_eq!(moved(&run, tp, target_tp).unwrap(), heads_and_pages, "{run} {tp}");
    }
    assert!(moved("", 2, Some(3)).unwrap_err().to_string().contains("divides the other"));
    assert!(moved(&all(2, 4), 2, Some(8)).unwrap_err().to_string().contains("not the ratio"));
}

#[test]
fn each_way_to_describe_heads_is_read() {
    let mixed = ["sliding_attention", "sliding_attention", "sliding_attention", "full_attention"];
    let global =
        json!({"layer_types": mixed, "global_head_dim": 256, "num_global_key_value_heads": 1});
    let block = |group: Value, no_op: bool| json!({"attention": {"n_heads_in_group": group, "no_op": no_op}});
    let blocks = [
        block(json!(8), false),
        block(json!(null), true),
        block(json!(16), false),
        block(json!(32), false),
    ];
    for (more, bytes) in [
        (json!({"num_key_value_heads": null}), 4 * 32 * 256),
        (json!({"head_dim": 64.0}), 4 * 8 * 128),
        (json!({"head_dim": 192, "v_head_dim": 128}), 4 * 8 * 320),
        (json!({"multi_query": true}), 4 * 256),
        (json!({"multi_query": true, "new_decoder_architecture": true}), 4 * 8 * 256),
        (json!({"multi_query_attention": true, "multi_query_group_num": 2}), 4 * 2 * 256),
        (json!({"attn_config": {"attn_type": "multiquery_attention"}}), 4 * 256),
        (json!({"num_key_value_heads": null, "attn_config": {"kv_n_heads": 2}}), 4 * 2 * 256),
        (json!({"num_key_value_heads": null, "num_attention_groups": 2}), 4 * 2 * 256),
        (json!({"num_key_value_heads": [4, 4, 2, 1]}), 11 * 256),
        (json!({"block_configs": blocks}), 7 * 256),
        (json!({"per_layer_config": {"03": {"head_dim": 256}}}), 5 * 8 * 256),
        (global.clone(), 3 * 8 * 256 + 512),
        (with(global, json!({"attention_k_eq_v": false})), 5 * 8 * 256),
        (
            json!({"hybrid_layer_pattern": [0, 1, 1, 0], "swa_num_key_value_heads": 2, "swa_v_head_dim": 64}),
            2 * 8 * 256 + 2 * 2 * 192,
        ),
        (json!({"kv_lora_rank": 500, "qk_rope_head_dim": 0}), 4 * 500),
        (
            json!({"kv_lora_rank": 50, "qk_rope_head_dim": 1, "swa_kv_lora_rank": 70, "layer_types": mixed}),
            3 * 71 + 51,
        ),
        (json!({"num_kv_shared_layers": 3}), 8 * 256),
        (json!({"cross_attention_layers": [3]}), 3 * 8 * 256),
        (json!({"text_config": {"n_layer": 2, "n_head": 12, "n_embed": 768}}), 2 * 12 * 128),
        (json!({"thinker_config": {"text_config": gqa(1, 8)}}), 8 * 256),
    ] {
        assert_eq!(bytes_per_token(&with(gqa(4, 32), more.clone()), 1), bytes, "{more}");
    }
}

#[test]
fn each_way_to_tell_layers_apart_is_read() {
    let window = |more| with(json!({"sliding_window": 32}), more);
    let names = ["mamba", "indexed_attention", "mlp", "sliding_attention", "full_attention"];
    // A full layer has 8 pages, a window 2, a chunk 3, and a recurrent layer of unknown size none.
    for (more, counts) in [
        (window(json!({})), vec![2; 4]),
        (window(json!({"use_sliding_window": false})), vec![8; 4]),
        (window(json!({"use_sliding_window": true, "max_window_layers": 3})), vec![8, 8, 8, 2]),
        (window(json!({"sliding_window_pattern": 3})), vec![2, 2, 8, 2]),
        (window(json!({"sliding_window_pattern": "GL"})), vec![8, 2, 8, 2]),
        (window(json!({"layer_types": names})), vec![8, 2]),
        (window(json!({"hybrid_layer_pattern": [0, 1, 1, 0]})), vec![8, 2, 2, 8]),
        (json!({"sliding_window": 0}), vec![8; 4]),
        (json!({"sliding_window": 33}), vec![3; 4]),
        (json!({"sliding_window": 4096}), vec![8; 4]),
        (json!({"sliding_windows": [16, 0, null, 64]}), vec![1, 8, 8, 4]),
        (json!({"attention_chunk_size": 80, "no_rope_layers": [1, 0, 1, 1]}), vec![3, 8, 3, 3]),
        (json!({"model_type": "llama4_text", "attention_chunk_size": 80}), vec![3, 3, 3, 8]),
        (json!({"full_attention_interval": 3}), vec![8]),
        (json!({"layer_group_size": 3}), vec![8, 8]),
        (json!({"attn_layer_period": 3, "attn_layer_offset": 0}), vec![8, 8]),
        (json!({"attn_type_list": [0, 0, 0, 1]}), vec![8]),
        (json!({"full_attn_idxs": [1, 3]}), vec![8, 8]),
        (json!({"hybrid_override_pattern": "*-ME"}), vec![8]),
        (json!({"block_types": ["attention", "recurrent", "recurrent"]}), vec![8, 8]),
        (json!({"linear_attn_config": {"kda_layers": [1, 2, 4]}}), vec![8]),
    ] {
        let found = pages(&with(gqa(4, 32), more.clone()), 128, 1);
        assert_eq!(Vec::from_iter(found.iter().map(|pages| pages.1)), counts, "{more}");
    }
}

#[test]
fn a_compressed_layer_keeps_a_window_and_an_entry_for_each_group_of_tokens() {
    let common = with(gqa(3, 8), json!({"head_dim": 100, "sliding_window": 32}));
    let named = json!({
        "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 64}
    });
    for more in [json!({"compress_ratios": [0, 4, 64, 0]}), named] {
        let window = (16 * 100, 2);
        let expected = [window, window, (4 * 100, 40), window, (100, 10)];
        assert_eq!(pages(&with(common.clone(), more), 640, 8), expected);
    }
    let shared = json!({"compress_ratios": [1, 1, 0], "kv_source_layer_ids": [0]});
    assert_eq!(pages(&with(common, shared), 640, 1), [(1600, 2), (1600, 40), (1600, 2), (1600, 2)]);
}

#[test]
fn a_recurrent_layer_moves_one_state_whatever_the_prompt() {
    let delta = json!({
        "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8,
        "linear_value_head_dim": 10, "linear_conv_kernel_dim": 4
    });
    let kda = json!({"num_heads": 4, "head_dim": 8, "short_conv_kernel_size": 4});
    let mamba = json!({"mamba_d_state": 5, "mamba_expand": 2, "mamba_d_conv": 4});
    let mamba2 = with(mamba.clone(), json!({"mamba_n_heads": 4, "mamba_n_groups": 1}));
    // On one of two ranks: the convolution's channels at 3 steps of 2 bytes, and the matrices.
    for (more, bytes) in [
        (delta.clone(), (2 * 8 + 2 * 10) * 6 + 2 * 80 * 2),
        (with(delta, json!({"mamba_ssm_dtype": "float32"})), (2 * 8 + 2 * 10) * 6 + 2 * 80 * 4),
        (json!({"linear_attn_config": kda}), 3 * 16 * 6 + 2 * 64 * 4),
        (mamba, 1024 * 6 + 1024 * 5 * 2),
        (mamba2, (1024 + 2 * 5) * 6 + 1024 * 5 * 2),
        (json!({"conv_L_cache": 4}), 512 * 6),
        (json!({"model_type": "minimax"}), 4 * 128 * 128 * 2),
    ] {
        let config = with(with(gqa(1, 8), json!({"layer_types": ["linear_attention"]})), more);
        for tokens in [1, 100_000] {
            assert_eq!(pages(&config, tokens, 2), [(bytes, 1)], "{config}");
        }
    }
}

#[test]
fn an_omitted_key_has_its_familys_default_which_is_told() {
    let gemma = with(gqa(6, 30), json!({"model_type": "gemma3_text"}));
    let cache = plainly(&json!({"model_type": "outer", "text_config": gemma}));
    assert_eq!(cache.paging.bytes(0), 6 * 8 * 512 * 2);
    assert_eq!(
        all(cache.remarks.assumed),
        "head_dim 256; sliding_window 4096; sliding_window_pattern 6"
    );

    let mistral = with(gqa(1, 32), json!({"model_type": "mistral"}));
    assert_eq!(pages(&mistral, 8192, 1)[0].1, 256);
    assert_eq!(pages(&with(mistral, json!({"sliding_window": null})), 8192, 1)[0].1, 512);

    let ungrouped = plainly(&with(gqa(1, 32), json!({"num_key_value_heads": null})));
    assert!(all(ungrouped.remarks.assumed).contains("a KV head for each attention head"));

    let doubled = json!({"architectures": ["LongcatFlashForCausalLM"], "num_layers": 3});
    assert_eq!(bytes_per_token(&doubled, 1), 6 * 576);
}

#[test]
fn every_family_is_sized_from_its_defaults_or_names_what_it_lacks() {
    for (family, defaults) in known::Known::load().unwrap().families {
        let has_all = defaults.contains_key("layers") && !defaults.contains_key("has_list");
        match sized(&json!({"model_type": family}), flags(1, 1, 1, None)) {
            Ok(cache) => assert!(has_all && cache.remarks.warnings.is_empty(), "{family}"),
            Err(error) => assert!(!has_all, "{family}: {error}"),
        }
    }
}

#[test]
fn the_type_is_the_one_that_a_server_would_choose() {
    let quantized = |keys: Value| json!({"quantization_config": keys});
    let scheme = |bits: u32| json!({"kv_cache_scheme": {"num_bits": bits, "type": "float"}});
    for (more, bytes, words) in [
        (json!({"dtype": "float16"}), 512, ""),
        (json!({"torch_dtype": "float32"}), 512, "cache fp32 models in 16 bits"),
        (json!({"torch_dtype": null}), 512, "bf16, as the file has no"),
        (quantized(json!({"quant_method": "fp8", "kv_cache_scheme": null})), 512, ""),
        (quantized(scheme(8)), 256, "that the model declares"),
        (quantized(scheme(4)), 128 + 16, "that the model declares"),
        (quantized(json!({"quantization": {"kv_cache_quant_algo": "FP8"}})), 256, "declares"),
        (json!({"model_type": "glm_moe_dsa", "kv_lora_rank": 960}), 256, "--kv_dtype fp8"),
        (json!({"model_type": "kimi_linear", "dsa_config": {}}), 256, "a model with dsa_config"),
        (json!({"fp8_kv_cache": true}), 256, "a model with fp8_kv_cache"),
        (json!({"fp8_kv_cache": false}), 512, ""),
        (quantized(scheme(3)), 512, "an unknown type"),
    ] {
        let cache = plainly(&with(gqa(1, 8), more.clone()));
        assert_eq!(cache.paging.bytes(0), 8 * bytes, "{more}");
        assert!(
            (all(cache.remarks.assumed) + &all(cache.remarks.warnings)).contains(words),
            "{more}"
        );
    }
}

#[test]
fn unread_keys_of_an_unknown_family_are_named() {
    let warnings = |more: Value| all(plainly(&with(gqa(2, 8), more)).remarks.warnings);
    let harmless = json!({
        "model_type": "novel", "attention_bias": true, "layer_norm_eps": 0.1, "use_cache": true,
        "kv_reuse": false, "vocab_size": 9
    });
    assert_eq!(warnings(harmless.clone()), "");
    let telling = json!({"kv_reuse": 2, "attn_config": {"kv_n_heads": 8, "reach": 5}});
    let text = warnings(with(harmless, telling.clone()));
    assert!(text.ends_with("\"novel\", and does not read attn_config.reach, kv_reuse"), "{text}");
    assert!(warnings(json!({"v_channels": 64})).contains("v_channels"));
    assert_eq!(warnings(with(telling, json!({"model_type": "llama"}))), "");
    assert!(
        warnings(json!({"layer_types": ["attention", "odd_attention"]})).contains("odd_attention")
    );
}

#[test]
fn what_is_not_counted_is_told() {
    let more = json!({"index_head_dim": 8, "num_nextn_predict_layers": 1, "layer_group_size": 2});
    let text = all(plainly(&with(mla(), more)).remarks.left_out);
    for words in ["index", "speculative", "recurrent layers' state"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn what_cannot_be_worked_out_is_refused_by_its_key() {
    for (more, words) in [
        (json!({"num_attention_heads": null}), "no num_attention_heads"),
        (json!({"text_config": {}}), "no text_config.num_hidden_layers"),
        (json!({"num_hidden_layers": 5000}), "the limit is 4096"),
        (json!({"kv_lora_rank": 512}), "no qk_rope_head_dim"),
        (json!({"num_key_value_heads": 0}), "num_key_value_heads is 0"),
        (json!({"num_key_value_heads": [8, 4]}), "num_key_value_heads is [8,4]"),
        (json!({"head_dim": 1e18}), "head_dim is 1e"),
        (json!({"hidden_size": 100}), "do not divide"),
        (json!({"multi_query": "yes"}), "true or false"),
        (json!({"model_type": "deepseek_v4"}), "lacks the list of layers"),
        (json!({"model_type": "bert"}), "keeps no KV cache"),
        (json!({"layer_types": ["mamba"]}), "1 entries, for 4 layers"),
        (json!({"layer_types": vec!["mlp"; 4]}), "none of its layers"),
        (json!({"layer_types": vec!["new"; 4]}), "\"new\", an unknown kind"),
    ] {
        let error = sized(&with(gqa(4, 32), more), flags(1, 1, 1, None)).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("add "), "{error}");
    }
    let error = sized(&gqa(4, 32), flags(1 << 31, 1, 16, None)).unwrap_err().to_string();
    assert!(error.contains("lower --tokens"), "{error}");
}

#[test]
fn the_numbers_that_only_python_writes_matter_only_where_they_are_read() {
    let ending = |keys: &str| gqa(4, 32).to_string().replace('}', &format!(", {keys}}}"));
    let odd = ending(r#""limit": [-Infinity, Infinity], "name": "a \"NaN\\", "eps": NaN"#);
    assert_eq!(plainly(&odd).paging, plainly(&gqa(4, 32)).paging);
    let error = sized(&ending(r#""head_dim": NaN"#), flags(1, 1, 1, None)).unwrap_err();
    assert!(error.to_string().contains("head_dim is \"NaN\""), "{error}");
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 64, ..crate::plan::seeded() })]

    #[test]
    fn a_request_holds_the_whole_prompt_or_is_refused(
        layers in select(&[1usize, 3, 64]),
        [heads, head_dim] in uniform2(select(&[1usize, 3, 64, 1 << 20])),
        [tokens, tp, page_size] in uniform3(select(&[1usize, 5, 16, 4096, u32::MAX as usize])),
    ) {
        let config = with(gqa(layers, 1), json!({"num_key_value_heads": heads, "head_dim": head_dim}));
        let blocks = layers * tokens.div_ceil(page_size);
        let factors = [2, 2, head_dim, heads.div_ceil(tp), page_size, blocks];
        let bytes = factors.iter().map(|&it| it as u128).product::<u128>();
        match sized(&config, flags(tokens, tp, page_size, None)) {
            Ok(found) => assert_eq!(found.paging.bytes(0) as u128, bytes),
            Err(_) => assert!(bytes > isize::MAX as u128 || blocks > MAX_BATCH),
        }
    }
}
