//! NeuronCores, on an emulated runtime.

use lanebench_test_drivers::{Emulation, Installed, NeuronConfig};

use crate::support::{SMALL, VRAM, on};
use crate::vendor::{must_be_staged, passes_selftest};

fn with_cores(cores: usize) -> Installed {
    Emulation::new().neuron(NeuronConfig { cores, ..NeuronConfig::default() }).install()
}

#[test]
fn passes_the_conformance_suite() {
    passes_selftest(&with_cores(4), "IPC neuron:0 to neuron:1");
}

#[test]
fn reads_and_writes_are_staged() {
    must_be_staged(&with_cores(2), "", "Neuron memory cannot be shared between processes");
}

#[test]
fn two_ranks_cannot_share_one_core() {
    on(&with_cores(1), &format!("run {VRAM} {SMALL}"))
        .failed(1, &["another process holds the cores"]);
}
