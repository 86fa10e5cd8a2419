//! `run --model`, and lists of threads and depths.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ended, SMALL, lanebench, on_host};

const CONFIG: &str = r#"{
  "model_type": "example", "torch_dtype": "bfloat16",
  "vision_config": {"num_hidden_layers": 9, "num_attention_heads": 1, "hidden_size": 8},
  "text_config": {
    "num_hidden_layers": 3, "num_attention_heads": 8, "num_key_value_heads": 2, "hidden_size": 256
  }
}"#;

/// Runs in a directory that holds one file.
fn beside(name: &str, text: &str, flags: &str) -> Ended {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(name), text).unwrap();
    let ended = Ended::of(lanebench(&format!("run {flags}")).current_dir(&directory));
    assert_eq!(fs::read_to_string(directory.path().join(name)).unwrap(), text);
    ended
}

#[test]
fn a_model_decides_the_request_and_the_row_counts_tokens() {
    let flags = "--model . --tokens 40 --tp 4 --total_buffer_size 1M --duration 4ms --json -";
    let ended = beside("config.json", &format!("\u{feff}{CONFIG}"), flags);
    let text = Vec::from_iter(ended.stderr.split_whitespace()).join(" ");
    for words in ["3 layers, bf16", "1 of 2 KV heads, with replication", "ms per request"] {
        assert!(text.contains(words), "{text}");
    }
    let settings = &ended.json()["settings"];
    assert_eq!((&settings["layout"], &settings["page_size"]), (&json!("scattered"), &json!(16)));

    let row = ended.verified_row();
    // A key and a value of 32 elements of 2 bytes for 16 tokens, and 3 pages in each of 3 layers.
    assert_eq!((&row["block_size"], &row["batch_size"]), (&json!(2048), &json!(9)));
    let number = |value: &Value| value.as_f64().unwrap();
    let (rate, seconds) = (&row["kv_cache"], number(&row["seconds"]));
    assert!(
        (number(&rate["tokens_per_s"]) * seconds / number(&row["requests"]) - 40.0).abs() < 1e-6
    );
    assert!(
        (number(&rate["ms_per_request"]) * 1e3 - number(&row["latency_us"]["p50"])).abs() < 1e-6
    );
}

#[test]
fn unequal_pages_of_each_prompt_are_moved_exactly_at_each_rate() {
    let config = json!({
        "num_hidden_layers": 4, "num_attention_heads": 4, "head_dim": 8, "hidden_size": 100,
        "layer_types": ["full_attention", "conv", "sliding_attention", "conv"],
        "sliding_window": 32, "swa_num_key_value_heads": 2, "conv_L_cache": 3
    });
    for more in ["", "--backend TCP --op_type READ --num_threads 2", "--backend POSIX"] {
        let flags = format!(
            "--model m.json --tokens 16,1k --target_tp 2 --rate 500,900 --num_iter 6 \
             --total_buffer_size 1M --json - {more}"
        );
        let ended = beside("m.json", &config.to_string(), &flags);
        assert_eq!(ended.json()["settings"]["tokens"], json!([16, 1024]));
        assert_eq!(ended.json()["settings"].get("paging"), None);
        let figures = |row: &Value| {
            json!([row["kv_cache"]["tokens"], row["block_size"], row["batch_size"], row["bytes"]])
        };
        // Half of the heads: pages of 1024 and 512 bytes, and two states of 200.
        let short = json!([16, 200, 4, 6 * (1024 + 512 + 400)]);
        let long = json!([1024, 1024, 68, 6 * (64 * 1024 + 2 * 512 + 400)]);
        let found = Vec::from_iter(ended.verified_rows().iter().map(figures));
        assert_eq!(found, [short.clone(), short, long.clone(), long]);
    }
}

#[test]
fn what_the_size_rests_on_is_told() {
    let directory = tempfile::tempdir().unwrap();
    let config = CONFIG.replace("256", r#"256, "kv_stride": 2, "index_head_dim": 8"#);
    fs::write(directory.path().join("config.json"), config).unwrap();
    let quantization = r#"{"quantization": {"kv_cache_quant_algo": "FP8"}}"#;
    fs::write(directory.path().join("hf_quant_config.json"), quantization).unwrap();
    let flags = "run --model . --tokens 16 --total_buffer_size 1M --duration 4ms --json -";
    let ended = Ended::of(lanebench(flags).current_dir(&directory));
    let text = Vec::from_iter(ended.stderr.split_whitespace()).join(" ");
    for words in [
        "warning: the cache's size may be wrong",
        "does not read text_config.kv_stride",
        "3 x full attention, 2 of 2 KV heads: 1 page of 2 KiB",
        "Assumed: the quantized cache that the model declares",
        "Left out: the index of sparse attention",
    ] {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(ended.json()["settings"]["kv_dtype"], "fp8");
    let saved = ended.json()["plan"]["model"].to_string();
    assert!(saved.contains("kv_stride") && saved.contains("index of sparse"), "{saved}");
}

#[test]
fn the_flags_of_a_model_may_be_split_between_a_config_file_and_the_command_line() {
    let model = tempfile::NamedTempFile::new().unwrap();
    fs::write(&model, CONFIG).unwrap();
    let path = model.path().display();
    for (keys, flags) in [
        (format!("model = '{path}'"), "--tokens 40".into()),
        ("tokens = 40".into(), format!("--model {path}")),
    ] {
        let flags = format!("--config_file c.toml --num_iter 1 --duration 4ms --json - {flags}");
        assert_eq!(beside("c.toml", &keys, &flags).verified_row()["batch_size"], 9);
    }
}

#[test]
fn mistakes_about_a_model_are_bad_usage() {
    for (config, flags, words) in [
        ("{}", "--tokens 1", "\"m.json\": it has no num_hidden_layers"),
        (&CONFIG[..40], "--tokens 1", "it is not JSON"),
        (CONFIG, "", "--tokens"),
        (CONFIG, "--tokens 1k,1024", "has 1024 twice"),
        (CONFIG, "--tokens 8kB", "such as 500 or 8k"),
        (CONFIG, "--tokens 1 --tp 0", "--tp"),
        (CONFIG, "--tokens 1 --max_batch_size 4", "--max_batch_size"),
        (CONFIG, "--tokens 1 --json m.json", "is an input"),
    ] {
        beside("m.json", config, &format!("--model m.json {flags}")).failed(2, &[words]);
    }
    on_host("run --model maker/name --tokens 1").failed(2, &["downloads nothing"]);
    on_host("run --tp 2").failed(2, &["--model"]);
}

#[test]
fn each_combination_is_measured_and_the_fastest_is_named() {
    let flags = format!("{SMALL} --config_file c.toml --num_threads 9 --num_threads 1,2 --json -");
    let ended = beside("c.toml", "pipeline_depth = [1, 4]", &flags);
    assert_eq!(ended.json()["settings"]["num_threads"], json!([1, 2]));
    let text = ended.stderr.clone();
    let rows = ended.verified_rows();
    let setting =
        |row: &Value| ["threads", "pipeline_depth"].map(|name| row[name].as_u64().unwrap());
    assert_eq!(Vec::from_iter(rows.iter().map(setting)), [[1, 1], [1, 4], [2, 1], [2, 4]]);

    let speed = |row: &Value| row["bandwidth_gb_s"].as_f64().unwrap();
    let [threads, depth] =
        setting(rows.iter().max_by(|a, b| speed(a).total_cmp(&speed(b))).unwrap());
    let best = format!("Best: --num_threads {threads} --pipeline_depth {depth},");
    assert!(text.contains(&best), "{text}");
}

#[test]
fn every_entry_of_a_list_is_checked_before_the_first_is_measured() {
    for (flags, words) in [
        ("--num_threads 1,0", "--num_threads is 0"),
        ("--num_threads 1,,2", "whole number"),
        ("--pipeline_depth 2,2", "has 2 twice"),
        ("--pipeline_depth 1,128", "--total_buffer_size"),
    ] {
        assert_eq!(on_host(&format!("run {SMALL} {flags}")).failed(2, &[words]).stdout, "");
    }
}
