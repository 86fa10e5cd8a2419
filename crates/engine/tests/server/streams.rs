//! Transfers in the order of the application's stream. The emulated driver runs a stream's work only
//! when something waits for it, so a missing wait always shows.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering};

use lanebench_engine::{DeviceId, GpuMark, GpuStream};
use lanebench_test_drivers::{cu, make, prerequisite};

use super::*;

const LEN: usize = 4096;

/// Runs `body` with a stream of the application, and a transfer of its zeros to other zeros.
fn with_stream(body: impl Fn(usize, GpuStream, (Lane, Transfer), [&Side; 2])) {
    for backend in [BackendKind::Ipc, BackendKind::Tcp] {
        Emulation::new().cuda(GpuConfig::default()).run(|installed| {
            let [ours, theirs] = &[(); 2].map(|()| Side::new(gpu(), LEN, 0));
            let link = ours.link(&theirs.agent.metadata(), backend, Op::Write);
            cu!(cuCtxPushCurrent_v2(make!(cuDevicePrimaryCtxRetain(0))));
            let raw = make!(cuStreamCreate(1));
            // SAFETY: the stream outlives the body.
            let stream = unsafe { GpuStream::from_raw(device(), raw) }.unwrap();
            body(raw, stream, link, [ours, theirs]);
            assert_eq!(installed.count("cuStreamWaitEvent") > 0, backend == BackendKind::Ipc);
            cu!(cuStreamDestroy_v2(raw));
            cu!(cuCtxPopCurrent_v2(0));
        });
    }
}

fn device() -> DeviceId {
    "cuda:0".parse().unwrap()
}

#[test]
fn a_post_waits_for_the_producer_by_its_stream_or_its_event() {
    with_stream(|raw, stream, (mut lane, write), [ours, theirs]| {
        let event = make!(cuEventCreate(2));
        for byte in [1, 2] {
            cu!(cuMemsetD8Async(ours.region.buffer().address(), byte, LEN, raw));
            cu!(cuEventRecord(event, raw));
            let mark = if byte == 1 {
                stream.mark()
            } else {
                // SAFETY: the event outlives the post.
                unsafe { GpuMark::from_event(device(), event) }
            };
            let ticket = lane.post_after(&write, &mark.unwrap(), Some(b"made")).unwrap();
            assert!(theirs.holds(byte - 1));
            lane.wait(ticket, PATIENCE).unwrap();
            assert_eq!(theirs.receive(PATIENCE), [b"made"]);
            assert!(theirs.holds(byte));
        }
        cu!(cuEventDestroy_v2(event));
    });
}

#[test]
fn a_held_stream_overwrites_the_source_only_after_the_transfer() {
    with_stream(|raw, stream, (mut lane, write), [ours, theirs]| {
        ours.fill(1);
        let ticket = lane.post(&write).unwrap();
        lane.hold(&stream, ticket).unwrap();
        assert_eq!(theirs.holds(1), write.route().staged, "only a staged route waits on the host");
        cu!(cuMemsetD8Async(ours.region.buffer().address(), 2, LEN, raw));
        cu!(cuStreamSynchronize(raw));
        lane.wait(ticket, PATIENCE).unwrap();
        assert!(theirs.holds(1) && ours.holds(2));
    });
}

#[test]
fn other_vendors_have_no_stream_order_and_say_what_to_do() {
    Emulation::new().neuron(Default::default()).run(|_| {
        // SAFETY: it is refused before the handle is looked at.
        let refusal = unsafe { GpuStream::from_raw("neuron:0".parse().unwrap(), 0) };
        assert!(refusal.unwrap_err().to_string().contains("synchronise neuron:0"));
    });
}

/// Spins until the host raises a flag, and then writes 1 to each byte of its thread.
const PRODUCER: &CStr = c".version 7.0\n.target sm_70\n.address_size 64
.visible .entry produce(.param .u64 flag, .param .u64 bytes) {
    .reg .pred %p; .reg .u32 %r; .reg .u64 %a, %b;
    ld.param.u64 %a, [flag];
WAIT:
    ld.volatile.global.u32 %r, [%a];
    setp.eq.u32 %p, %r, 0;
    @%p bra WAIT;
    ld.param.u64 %a, [bytes];
    cvt.u64.u32 %b, %tid.x;
    add.u64 %a, %a, %b;
    st.global.u8 [%a], 1;
    ret;
}";

/// The producer cannot end before the host lets it, so neither call can have waited for it.
#[test]
fn on_a_real_gpu_a_post_and_a_consumer_queue_up_behind_a_running_kernel() {
    const THREADS: usize = 1024;
    if device().info().is_err() {
        return prerequisite::skip("an NVIDIA GPU");
    }
    let theirs = OtherProcess::start(|| Side::new(gpu(), THREADS, 0).offer());
    cu!(cuCtxPushCurrent_v2(make!(cuDevicePrimaryCtxRetain(0))));
    let produce =
        make!(cuModuleGetFunction(make!(cuModuleLoadData(PRODUCER.as_ptr())), c"produce".as_ptr()));
    let flag = make!(cuMemHostAlloc(4, 3));
    // SAFETY: the word is aligned, and never freed.
    let is_released = unsafe { AtomicU32::from_ptr(std::ptr::with_exposed_provenance_mut(flag)) };
    let (producing, consuming) = (make!(cuStreamCreate(1)), make!(cuStreamCreate(1)));
    // SAFETY: the streams are never destroyed.
    let [producer, consumer] =
        [producing, consuming].map(|it| unsafe { GpuStream::from_raw(device(), it) }.unwrap());

    for (is_ordered, arrives) in [(false, 0), (true, 1)] {
        let [source, copy, consumed] = [0, 7, 7].map(|byte| Side::new(gpu(), THREADS, byte));
        let address = |side: &Side| side.region.buffer().address();
        let (mut lane, write) = source.link(&theirs.metadata, BackendKind::Ipc, Op::Write);
        let (mut back, read) = copy.link(&theirs.metadata, BackendKind::Ipc, Op::Read);
        let arguments = [flag, address(&source)];
        let arguments = arguments.each_ref().map(std::ptr::from_ref);
        is_released.store(0, Ordering::SeqCst);
        cu!(cuLaunchKernel(produce, 1, 1, 1, THREADS, 1, 1, 0, producing, arguments.as_ptr(), 0));

        let written = match is_ordered {
            true => lane.post_after(&write, &producer.mark().unwrap(), None).unwrap(),
            false => lane.post(&write).unwrap(),
        };
        lane.hold(&consumer, written).unwrap();
        let read = back.post_after(&read, &consumer.mark().unwrap(), None).unwrap();
        back.hold(&consumer, read).unwrap();
        cu!(cuMemcpyAsync(address(&consumed), address(&copy), THREADS, consuming));
        let is_early = back.wait(read, if is_ordered { 4 * MOMENT } else { PATIENCE }).is_ok();
        is_released.store(1, Ordering::SeqCst);
        cu!(cuStreamSynchronize(consuming));
        cu!(cuStreamSynchronize(producing));
        assert!(is_early != is_ordered && consumed.holds(arrives), "ordered: {is_ordered}");
    }
}
