//! What cxi and efa need beyond their manual pages.

use lanebench_engine::{AllocOptions, Buffer, Location, Op};
use lanebench_test_drivers::libfabric::Libfabric;

use crate::devices::{checked_route, route, with_cuda};
use crate::{SIZE, Side, assert_says, gpu, prefix};

#[test]
fn cxi_gets_a_dma_buf_only_from_the_version_that_reads_it() {
    for (version, how) in [((1, 22), "address"), ((2, 4), "address"), ((2, 5), "dma-buf")] {
        with_cuda().libfabric(&Libfabric { version, ..Libfabric::cxi() }).run(|installed| {
            let route = route(gpu("cuda:1"), Location::Host);
            assert!(!route.staged && route.reason.ends_with(how), "{route:?}");
            assert_eq!(installed.count(&format!("iface 1 device 1 {how} on cxi0")), 1);
        });
    }
}

#[test]
fn a_cuda_context_is_current_where_the_provider_asks_the_driver() {
    with_cuda().libfabric(&Libfabric { version: (2, 5), ..Libfabric::cxi() }).run(|_| {
        assert!(!checked_route(gpu("cuda:0"), gpu("cuda:1")).staged);
    });
    with_cuda().libfabric(&Libfabric { dma_buf: false, ..Libfabric::efa() }).run(|_| {
        assert!(!route(gpu("cuda:0"), gpu("cuda:1")).staged);
    });
}

#[test]
fn efa_moves_virtual_memory() {
    with_cuda().libfabric(&Libfabric { virtual_memory: true, ..Libfabric::efa() }).run(|_| {
        let mut options = AllocOptions::default();
        options.vmm = true;
        let memory = Buffer::allocate_with(gpu("cuda:0"), SIZE, &options).unwrap();
        let (initiator, target) = (Side::with(&memory, |_| {}), Side::at(Location::Host));
        let mut link = initiator.link_to(&target);
        let write = link.prepare(Op::Write, &[prefix(SIZE)]);
        link.run(&write).unwrap();
        assert!(!write.route().staged);
    });
}

#[test]
fn efa_without_gpudirect_is_staged_and_not_called_direct() {
    with_cuda().libfabric(&Libfabric { gpu_direct: false, ..Libfabric::efa() }).run(|installed| {
        let route = checked_route(gpu("cuda:0"), gpu("cuda:1"));
        assert!(route.staged);
        assert_says(route.reason, "cannot reach device memory without copying it");
        assert_eq!(installed.count("copy through host"), 0);
    });
}
