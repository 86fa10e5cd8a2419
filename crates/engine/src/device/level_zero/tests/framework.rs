//! Memory that a framework allocated in a context of its own, with no thought of export.

use super::*;
use crate::device::level_zero::status::{call, list, output};
use crate::device::level_zero::sys::{Address, AllocDesc, Api, ContextDesc, Handle};
use crate::loader::Installation;

const LEN: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Framework {
    api: &'static Api,
    context: Handle,
    device: Handle,
}

struct Allocation(Framework, Address);

impl Framework {
    /// On the first device.
    pub(super) fn start() -> Self {
        probe();
        let api =
            Box::leak(Box::new(Api::load(&Installation::get().open_loader().unwrap()).unwrap()));
        // SAFETY: each call gets what the one before made.
        unsafe {
            let driver = list(|n, to| call!(api, zeDriverGet(n, to))).unwrap()[0];
            let device = list(|n, to| call!(api, zeDeviceGet(driver, n, to))).unwrap()[0];
            let desc = ContextDesc::default();
            let context = output(|to| call!(api, zeContextCreate(driver, &desc, to))).unwrap();
            Self { api, context, device }
        }
    }

    pub(super) fn tensor(self, bytes: &[u8]) -> Buffer {
        let (Self { api, context, device }, desc, len) = (self, AllocDesc::default(), bytes.len());
        // SAFETY: the handles are alive, and the buffer owns the allocation.
        let tensor = unsafe {
            let at = output(|to| call!(api, zeMemAllocDevice(context, &desc, len, 0, device, to)));
            let at = at.unwrap();
            Buffer::from_raw(gpu(0), at, len, true, Allocation(self, at)).unwrap()
        };
        tensor.write(0, bytes).unwrap();
        tensor
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this value owns the allocation.
        unsafe { call!(self.0.api, zeMemFree(self.0.context, self.1)) }.unwrap();
    }
}

#[test]
fn it_is_copied_by_every_card_and_opened_by_its_handle() {
    emulate(&LevelZero::with_cards(2), |_| {
        let tensor = Framework::start().tensor(&pattern(LEN, 1));
        let imported = import(id(1), tensor.export().unwrap(), tensor.info()).unwrap();
        assert_eq!(contents(&imported), pattern(LEN, 1));
        for index in [0, 1] {
            let ours = buffer_of(gpu(index), &pattern(LEN, 2 + index));
            assert_eq!(copy_all(&ours, &tensor), pattern(LEN, 2 + index));
        }
    });
}

#[test]
fn a_nic_gets_pooled_memory_at_its_offset_and_never_by_address() {
    let uncompressed = Card { generation: (12, 60), ..Card::discrete(1) };
    emulate(&LevelZero::of([uncompressed]), |_| {
        let tensor = Framework::start().tensor(&pattern(LEN, 1));
        assert_ne!(tensor.dma_buf().unwrap().1, 0);
        assert_eq!(through_dma_buf(&tensor), pattern(LEN, 1));
        assert_mentions(tensor.check_exportable_by_address().unwrap_err(), &["pool"]);
    });
}

#[test]
fn a_nic_never_gets_compressed_memory() {
    emulate(&LevelZero::with_cards(1), |_| {
        let tensor = Framework::start().tensor(&pattern(LEN, 1));
        assert_mentions(tensor.dma_buf().unwrap_err(), &["compresses", "export_desc"]);
        assert_mentions(tensor.check_exportable_by_address().unwrap_err(), &["compresses"]);
    });
}

/// Other tests would prove nothing on a driver that forgave these.
#[test]
fn the_emulated_driver_pools_compresses_and_reports_leaks() {
    let Some(loader) = Loader::debian() else { return };
    let outcome = Emulation::new().level_zero(&loader, &LevelZero::with_cards(1)).output(|_| {
        prepare();
        let (tensor, mut pool) = (Framework::start().tensor(&[0xa5; 16]), Vec::new());
        let mut file = File::from(tensor.export().unwrap().fd.unwrap());
        std::io::Read::read_to_end(&mut file, &mut pool).unwrap();
        assert!(pool.len() > 16 && !pool.contains(&0xa5));
        std::mem::forget(tensor);
    });
    let Some((output, installed)) = outcome else { return };
    assert!(output.status.success(), "{output:?}");
    assert_mentions(installed.take_violations(), &["allocations leaked: 1"]);
}
