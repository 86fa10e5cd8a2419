//! What is particular to Neuron. `../tests/rocm_and_neuron.rs` has the rest.

use lanebench_test_drivers::{Emulation, NeuronConfig, this_test};

use crate::{Buffer, DeviceId, Location, PlainCopy, Vendor};

fn core(index: usize) -> Location {
    Location::Device(DeviceId { vendor: Vendor::Neuron, index })
}

#[test]
fn probing_takes_no_core() {
    Emulation::new().neuron(NeuronConfig::default()).run(|drivers| {
        assert_eq!(Vendor::Neuron.probe().version.as_deref(), Some("2.28.1.0"));
        assert_eq!(drivers.count("nrt_init"), 0);
        let buffers = [0, 1].map(|index| Buffer::allocate(core(index), 1).unwrap());
        assert_eq!(drivers.count("nrt_init"), 1);
        assert!(PlainCopy::between(&buffers[0], &buffers[1]).is_err());
    });
}

#[test]
fn a_second_process_is_told_how_to_get_a_core() {
    Emulation::new().neuron(NeuronConfig::default()).run(|_| {
        let allocated = Buffer::allocate(core(0), 1);
        if std::env::var_os("SECOND").is_some() {
            let refusal = allocated.unwrap_err().to_string();
            assert!(refusal.contains("NRT_FAILURE") && refusal.contains("NEURON_RT_NUM_CORES"));
        } else {
            assert!(allocated.is_ok() && this_test().env("SECOND", "").status().unwrap().success());
        }
    });
}

#[test]
fn only_memory_within_a_known_tensor_can_be_wrapped() {
    Emulation::new().neuron(NeuronConfig::default()).run(|_| {
        let (whole, mut bytes) = (Buffer::allocate(core(0), 100).unwrap(), [0; 4]);
        // SAFETY: a range that is accepted lies within `whole`, which the new buffer shares.
        let wrap = |len| unsafe {
            Buffer::from_raw(core(0), whole.address() + 96, len, false, whole.clone())
        };
        wrap(4).unwrap().write(0, b"tail").unwrap();
        whole.read(96, &mut bytes).unwrap();
        assert_eq!(&bytes, b"tail");
        assert!(wrap(5).unwrap_err().to_string().contains("use Buffer::allocate"));
    });
}
