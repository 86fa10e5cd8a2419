//! The manual's commands, at small sizes: on two hosts that have emulated GPUs, NIXL and an etcd.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lanebench_test_drivers::level_zero::{LevelZero, Loader};
use lanebench_test_drivers::{Emulation, GpuConfig, Installed, Network, prerequisite};

use crate::cluster::etcd::Etcd;
use crate::cluster::process::Process;
use crate::compare::Results;
use crate::support::{Ended, lanebench};

/// Commands that build, install or need more than the program. They are checked before a release.
const OTHER_PROGRAMS: [&str; 5] = ["cargo ", "pip ", "python", "scripts/", "#"];

/// What replaces the values of these flags.
const SMALL_VALUES: [(&str, &str); 8] = [
    ("--block_size", "16K"),
    ("--batch_size", "32"),
    ("--max_block_size", "8192"),
    ("--total_buffer_size", "1048576"),
    ("--storage_size", "4M"),
    ("--num_files", "8"),
    ("--tokens", "32"),
    ("--interval", "10ms"),
];

/// A command, with the output that the page shows for it.
#[derive(Debug)]
struct Example {
    page: PathBuf,
    line: String,
    shown: Vec<String>,
}

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut pages = Vec::from_iter(docs.filter(|it| it.extension().is_some_and(|it| it == "md")));
    pages.sort();
    pages.push(root.join("README.md"));
    pages
}

/// The language and the text of each fenced block.
fn blocks(page: &Path) -> Vec<(String, String)> {
    let text = fs::read_to_string(page).unwrap().replace("\\\n", " ");
    let fenced = text.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap());
    fenced.map(|(language, text)| (language.into(), text.into())).collect()
}

fn examples() -> Vec<Example> {
    let mut all = Vec::<Example>::new();
    for page in pages() {
        for (language, text) in blocks(&page) {
            for line in text.lines().filter(|line| !line.is_empty()) {
                let command = match (&*language, line.strip_prefix("$ ")) {
                    ("sh", _) => line,
                    ("console", Some(command)) => command,
                    ("console", None) => {
                        all.last_mut().unwrap().shown.push(line.into());
                        continue;
                    }
                    _ => continue,
                };
                let line = command.split(" # ").next().unwrap().trim_end_matches(['&', ' ']).into();
                all.push(Example { page: page.clone(), line, shown: Vec::new() });
            }
        }
    }
    all.retain(|it| !OTHER_PROGRAMS.iter().any(|start| it.line.starts_with(start)));
    all
}

struct Site {
    files: Results,
    etcd: Etcd,
    nixl: PathBuf,
    cuda: Installed,
    intel: Installed,
}

impl Site {
    fn new() -> Option<Self> {
        let files = Results::from("0.1.0");
        let model = r#"{"num_hidden_layers": 2, "num_attention_heads": 8, "hidden_size": 512}"#;
        files.write("config.json", model);
        files.write("a.txt", "0 4K\n4K 0");
        files.write("b.txt", "0 8K\n0 0");
        let mut yaml = pages().into_iter().flat_map(|page| blocks(&page));
        files.write("sequence.yaml", yaml.find(|it| it.1.contains("traffic_patterns")).unwrap().1);
        let cuda = Emulation::new().cuda(GpuConfig { devices: 8, ..GpuConfig::default() });
        let intel = Emulation::new().level_zero(Loader::all().first()?, &LevelZero::with_cards(1));
        let (etcd, nixl) = (Etcd::start()?, prerequisite::file("nixl")?);
        Some(Self { files, etcd, nixl, cuda: cuda.nvshmem().install(), intel: intel.install() })
    }

    /// Without its launcher, whose part the caller plays.
    fn command(&self, line: &str) -> Command {
        let line = (line.replace("node2", "10.0.0.2").replace("node1", "10.0.0.1"))
            .replace("$(scontrol show hostnames | head -n 1)", "10.0.0.1")
            .replace("etcd1:2379", &self.etcd.at.to_string())
            .replace("/mnt/nvme", env!("CARGO_TARGET_TMPDIR"));
        let (before, words) = line.split_once("lanebench ").expect(&line);
        let mut words = shlex::split(words).unwrap();
        for at in 1..words.len() {
            if let Some((_, small)) = SMALL_VALUES.iter().find(|(flag, _)| words[at - 1] == *flag) {
                words[at] = (*small).into();
            }
        }
        let mut command = lanebench("");
        command.args(&words).args(brevity(&words).split_whitespace());
        command.env("PYTHONPATH", &self.nixl);
        command.envs(before.split_whitespace().filter_map(|word| word.split_once('=')));
        command.env("LANEBENCH_SECRET", "shared").current_dir(self.files.path());
        // The real NIXL would call more of CUDA than the emulation has.
        if line.contains("level-zero") {
            self.intel.apply(&mut command);
        } else if ["VRAM", "p2p", "serve", "--traffic", "gpu"].iter().any(|it| line.contains(it)) {
            self.cuda.apply(&mut command).env_remove("PYTHONPATH");
        }
        command
    }

    /// Returns how the process ended that has printed the most.
    fn run(&self, line: &str) -> Ended {
        let after = |flag| line.split_whitespace().skip_while(|word| *word != flag).nth(1);
        let meets = ["--etcd_endpoints", "ASIO"].iter().any(|it| line.contains(it));
        let count = after("-np").or(after("--hosts")).map(|count| count.parse().unwrap());
        let ends = std::thread::scope(|scope| {
            let start = |_| scope.spawn(|| Ended::of(&mut self.command(line)));
            let all = Vec::from_iter((0..count.unwrap_or(if meets { 2 } else { 1 })).map(start));
            Vec::from_iter(all.into_iter().map(|it| it.join().unwrap()))
        });
        assert!(ends.iter().all(|it| it.status == ends[0].status), "{ends:#?}");
        ends.into_iter().max_by_key(|ended| ended.stdout.len()).unwrap()
    }
}

/// Flags that keep a command short.
fn brevity(words: &[String]) -> &'static str {
    let has = |flags: &[&str]| words.iter().any(|word| flags.contains(&word.as_str()));
    match words[0].as_str() {
        "run" if has(&["--traffic"]) => "--num_iter 1",
        "run" if has(&["--block_size", "--model"]) => "--duration 20ms --total_buffer_size 2M",
        "run" => "--duration 5ms --total_buffer_size 1M --start_block_size 4K --max_block_size 8K",
        "survey" | "check" => "--duration 2ms --block_size 64K",
        "p2p" => "--duration 2ms --block_size 64K --gpus cuda:0,cuda:1",
        "compare" => "--max_regression 100%",
        "nixlbench" => "--num_iter 16 --warmup_iter 16",
        _ => "",
    }
}

#[test]
fn every_command_runs_and_prints_the_table_that_its_page_shows() {
    Network::run(|network| {
        network.wait_until_up();
        network.show_in_sysfs();
        let Some(site) = Site::new() else { return };
        let (serving, examples): (Vec<_>, Vec<_>) =
            examples().into_iter().partition(|it| it.line.contains("lanebench serve"));
        let [serving] = serving.try_into().unwrap();
        network.far.enter();
        let _server = Process::server(&mut site.command(&serving.line));
        network.near.enter();

        assert!(examples.len() > 30, "{examples:#?}");
        for example in examples {
            let ended = site.run(&example.line);
            // Whether this machine is fast enough is not the question.
            let says = |text: &str, words: &[&str]| words.iter().any(|it| text.contains(it));
            let is_too_slow = says(&ended.stderr, &["over budget", "the others' "])
                && !says(&ended.stdout, &["wrong bytes", " nothing"]);
            let status = Some(i32::from(is_too_slow));
            assert_eq!(ended.status, status, "{:?}: {}\n{ended:#?}", example.page, example.line);
            if !example.shown.is_empty() {
                let is_heading = |line: &&String| says(line, &["GB/", "Access", "Winner"]);
                let heading = example.shown.iter().find(is_heading).unwrap();
                let is_it = |line: &str| line.split_whitespace().eq(heading.split_whitespace());
                assert!(ended.stdout.lines().any(is_it), "no {heading:?} in {}", ended.stdout);
            }
        }
    });
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -".contains(*it));
        String::from_iter(kept).trim().to_lowercase().replace(' ', "-")
    };
    for page in pages() {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read_to_string(target).unwrap_or_else(|_| panic!("{page:?}: {link}"));
            let mut headings = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            assert!(heading.is_empty() || headings.any(|it| it == heading), "{page:?}: {link}");
        }
    }
}
