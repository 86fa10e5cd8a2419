"""The speed targets. docs/performance.md explains them."""

from collections.abc import Iterator
from dataclasses import dataclass

import cluster
import fio
import links
import measures
import nixl
import perftest
from measures import Measure, bandwidth, constant, decode_step, plain_copy


@dataclass(frozen=True)
class Target:
    name: str
    case: str
    ours: Measure
    against: str
    theirs: Measure
    needs: tuple[str, ...] = ()
    """Names from `needs.py`."""
    least: float | None = None
    most: float | None = None
    """Bounds on ours / theirs. With neither, the ratio is only reported."""
    same_rows: bool = False
    """Whether it judges the runs of the target before it."""


GPU_TO_GPU = "--initiator_seg_type VRAM --target_seg_type VRAM"
HOST_TO_GPU = "--target_seg_type VRAM"
GPU_TO_HOST = "--initiator_seg_type VRAM"


def shape(block: str, batch: int = 1, layout: str = "scattered") -> tuple[str, str]:
    """A name and its flags."""
    name = f"{block} x {batch}" + (f" {layout}" if batch > 1 else "")
    return name, f"--block_size {block} --batch_size {batch} --layout {layout}"


def beside_copy(name: str, case: str, flags: str, least: float, *needs: str) -> Target:
    return Target(name, case, bandwidth(flags), "plain copy", plain_copy(flags), needs, least)


def beside_nixl(
    name: str,
    case: str,
    flags: str,
    least: float | None,
    *needs: str,
    ours: str = "",
    ucx: str = "",
) -> Target:
    theirs = nixl.bandwidth(f"{ucx} {flags}")
    return Target(name, case, bandwidth(f"{flags} {ours}"), "NIXL", theirs, ("nixl", *needs), least)


def gpu() -> Iterator[Target]:
    pages, flags = shape("16K", 4096)
    yield beside_copy("G1", f"VRAM to VRAM, {pages}", f"{GPU_TO_GPU} {flags}", 0.85, "cuda")
    yield beside_nixl("G1", f"VRAM to VRAM, {pages}", f"{GPU_TO_GPU} {flags}", None, "cuda")
    rebuilt = f"{GPU_TO_GPU} {flags} --recreate_xfer"
    yield beside_copy("G2", f"VRAM to VRAM, {pages}, rebuilt", rebuilt, 0.75, "cuda")
    for path, sides in [("DRAM to VRAM", HOST_TO_GPU), ("VRAM to DRAM", GPU_TO_HOST)]:
        yield beside_copy("G3", f"{path}, {pages}", f"{sides} {flags}", 0.85, "cuda")
    for target, block, least in [("G4", "64M", 0.98), ("G4", "1G", 0.98), ("G5", "4K", 1 / 0.9)]:
        case, flags = shape(block, layout="contiguous")
        yield beside_copy(target, f"VRAM to VRAM, {case}", f"{GPU_TO_GPU} {flags}", least, "cuda")


def kv_cache() -> Iterator[Target]:
    """32 tensors a side in the caller's memory, and each request built anew."""
    cache = f"{GPU_TO_GPU} --regions 32 --recreate_xfer"
    for name, memory in [("K1", "tensors"), ("K2", "expandable")]:
        for count in (64, 512, 4096, 32768):
            pages, flags = shape("32K", count)
            case, flags = f"32 regions, {memory}, {pages}", f"{cache} {flags}"
            flags += f" --caller_memory {memory}"
            yield beside_copy(name, case, flags, 0.85, "cuda")
            if (name, count) == ("K1", 4096):
                yield beside_nixl(name, case, flags, None, "cuda")

    pages, flags = shape("16K", 4096)
    for path, op in [("DRAM to VRAM", "READ"), ("VRAM to DRAM", "WRITE")]:
        case, alone = f"{path}, {pages}", f"--initiator_seg_type VRAM --op_type {op} {flags}"
        loaded = f"{alone} --beside_compute"
        yield beside_copy("K3", f"{case}, alone", alone, 0.85, "cuda")
        yield beside_copy("K3", f"{case}, beside decode", loaded, 0.8, "cuda")
        during, idle = (decode_step(loaded, field) for field in ("step_ms", "step_ms_alone"))
        case = f"{case}, a decode step"
        yield Target("K3", case, during, "alone", idle, ("cuda",), most=1.12, same_rows=True)

    pages, flags = shape("4K", 1280)
    for backend in ("IPC", "TCP"):
        for how, extra in [("", ""), (", rebuilt", "--recreate_xfer")]:
            one = f"--backend {backend} {flags} {extra}"
            case, many = f"{backend}, 80 regions, {pages}{how}", bandwidth(f"{one} --regions 80")
            yield Target("K4", case, many, "one region", bandwidth(one), least=0.9)


def gpu_copy_choice() -> Iterator[Target]:
    """The kernel beside the copy engines, on both sides of each limit that `auto` uses."""
    within = [("4K", 1), ("16M", 1), ("64M", 1), ("16K", 2), ("1M", 64), ("64M", 4), ("256M", 4)]
    across = [("4K", 1), ("1M", 1), ("64M", 1), ("16K", 2), ("256K", 256), ("512K", 128)]
    across += [("1M", 64), ("4M", 16), ("32M", 4)]
    for path, sides, shapes in [
        ("VRAM to VRAM", GPU_TO_GPU, within),
        ("DRAM to VRAM", HOST_TO_GPU, across),
        ("VRAM to DRAM", GPU_TO_HOST, across),
    ]:
        for case, flags in (shape(block, batch) for block, batch in shapes):
            kernel, engine = (
                bandwidth(f"{sides} {flags} --gpu_copy {how}") for how in ("kernel", "engine")
            )
            yield Target("E", f"{path}, {case}, kernel", kernel, "engines", engine, ("cuda",))


def host() -> Iterator[Target]:
    for case, flags in [
        shape("64K", layout="contiguous"),
        shape("1M", layout="contiguous"),
        shape("64M", layout="contiguous"),
        shape("4K", 1024, "contiguous"),
        shape("4K", 16),
        shape("4K", 1024),
        shape("16K", 1024),
    ]:
        yield beside_copy("H1", f"IPC, {case}", flags, 0.9)
        yield beside_nixl("H1", f"IPC, {case}", flags, 3 if case == shape("4K", 1024)[0] else 1.2)

    case, flags = shape("4K", layout="contiguous")
    yield beside_nixl("H2", f"IPC, {case}, notified", f"{flags} --notify", 4)

    singles = [(shape(block, layout="contiguous"), 0.95) for block in ("4K", "64K", "1M", "64M")]
    for (case, flags), least in [*singles, (shape("4K", 1024), 1.5)]:
        yield beside_nixl("H3", f"IPC, private, {case}", f"{flags} --host_memory private", least)


def network() -> Iterator[Target]:
    tcp = "--backend TCP"
    shapes = [("4K", 1), ("64K", 1), ("1M", 1), ("64M", 1), ("4K", 1024), ("16K", 1024)]
    cases = [(shape(block, batch, "contiguous"), 1) for block, batch in shapes]
    for op in ("WRITE", "READ"):
        for (case, flags), least in [*cases, (shape("4K", 1024), 4)]:
            case, row = f"TCP {op}, {case}", f"{flags} --op_type {op}"
            # NIXL refuses UCX_TLS=tcp where it sees a GPU, so shared memory is ruled out instead.
            yield beside_nixl("N1", case, row, least, ours=tcp, ucx="UCX_TLS=^sm")

        row = f"{tcp} --block_size 64M --op_type {op}"
        staged, case = bandwidth(f"{row} {GPU_TO_GPU}"), f"TCP {op}, VRAM to VRAM, 64M x 1"
        yield Target("N2", case, staged, "DRAM to DRAM", bandwidth(row), ("cuda",), 0.85)

    for name, backend, transport in [
        ("TCP", "TCP", "tcp"),
        ("UCX over TCP", "UCX", "tcp"),
        ("UCX over shared memory", "UCX", "sm"),
    ]:
        for mib in (1, 64):
            row = f"--backend {backend} --block_size {mib}M --addresses fixed --host_memory private"
            ours = bandwidth(f"UCX_TLS={transport} {row}")
            theirs, needs = perftest.put(mib << 20, transport), (backend, "ucx_perftest")
            yield Target("N3", f"{name}, {mib}M x 1", ours, "ucx_perftest", theirs, needs, 0.9)


def striping() -> Iterator[Target]:
    for backend in ("LIBFABRIC", "TCP"):
        for op in ("WRITE", "READ"):
            flags = f"--backend {backend} --op_type {op} --block_size 64M --num_iter 4"
            flags, needs = f"{flags} --warmup_iter 1", (backend, "tc")
            one, case = links.bandwidth(flags, links.RATE), f"{backend} {op}, 64M x 1"
            two = links.bandwidth(flags, links.RATE, links.RATE)
            yield Target("R1", f"{case}, two links", two, "one link", one, needs, 1.8)
            if op == "WRITE":
                two = links.bandwidth(flags, links.RATE, links.SLOW_RATE)
                yield Target("R1", f"{case}, one a quarter as fast", two, "one link", one, needs)


def acceptance() -> Iterator[Target]:
    minute = constant(60, "s")
    yield Target("C1", "check, 8 hosts", cluster.seconds(8), "at most", minute, ("tc",), most=1)
    for hosts in (16, 64):
        many, few = cluster.seconds_per_host(hosts), cluster.seconds_per_host(8)
        case = f"check, time for each of {hosts} hosts"
        yield Target("C1", case, many, "of 8", few, ("tc",), most=1.25)
    healthy, runs = cluster.passes(20, hosts=4), constant(20, "passed")
    yield Target("C2", "check, 4 healthy hosts", healthy, "runs", runs, ("tc",), least=1)


def storage() -> Iterator[Target]:
    """fio's memory holds only what is in flight. So does ours in the cases with a memory's size; in
    the others it is as large as the file."""
    for api in fio.ENGINES:
        for pattern, block, depth, mib, memory in [
            ("randread", "4K", 1, 256, None),
            ("randread", "4K", 32, 256, None),
            ("randwrite", "4K", 32, 256, None),
            ("read", "1M", 8, 8, None),
            ("write", "1M", 8, 8, None),
            ("read", "1M", 8, 256, None),
            ("read", "1M", 8, 256, "8M"),
            ("write", "1M", 8, 256, "8M"),
            ("randrw", "4K", 32, 256, "256K"),
            ("randrw", "1M", 8, 256, "16M"),
        ]:
            order = "blockaligned" if pattern.startswith("rand") else "none"
            op = pattern.removeprefix("rand")
            mix = f"--read_share {fio.READ_PERCENT}%" if op == "rw" else f"--op_type {op}"
            sizes = f"{memory} --storage_size {mib}M" if memory else f"{mib}M"
            ours = bandwidth(
                f"--backend POSIX --posix_api_type {api} --storage_enable_direct {mix} "
                f"--randomize_location_mode {order} --block_size {block} "
                f"--pipeline_depth {depth} --total_buffer_size {sizes}"
            )
            case = f"{api} {pattern}, {block}, depth {depth}, {mib}M"
            case += f" through {memory}" if memory else ""
            theirs = fio.direct(api, pattern, block, depth, mib)
            yield Target("I1", case, ours, "fio", theirs, ("posix", "fio"), 0.95)


def overhead() -> Iterator[Target]:
    for name, case, ours, budget in [
        ("O1", "the timed loop, for each request", measures.LOOP_COST, 100),
        ("O2", "run with no flags, start to exit", measures.DEFAULT_RUN_TIME, 10),
        ("O2", "run with no flags, largest process", measures.DEFAULT_RUN_MEMORY, 1024),
    ]:
        yield Target(name, case, ours, "budget", constant(budget, ours.unit), most=1)


def linearity() -> Iterator[Target]:
    """The cost of one descriptor in a request of a million, beside that in a tenth as many."""
    rebuilt = "--block_size 64 --layout scattered --total_buffer_size 64M --recreate_xfer"
    for path, flags, needs in [
        ("IPC", "--backend IPC", ()),
        ("TCP", "--backend TCP", ()),
        ("VRAM to VRAM", GPU_TO_GPU, ("cuda",)),
    ]:
        for what, cost, addresses in [
            ("time", measures.time_per_descriptor, "rotating"),
            ("memory", measures.memory_per_descriptor, "fixed"),
        ]:
            row = f"{rebuilt} {flags} --addresses {addresses}"
            large, small = cost(row, 1_000_000), cost(row, 100_000)
            yield Target("L", f"{path}, {what}, 1,000,000", large, "100,000:", small, needs, most=2)


ALL = [
    *gpu(),
    *kv_cache(),
    *gpu_copy_choice(),
    *host(),
    *network(),
    *striping(),
    *acceptance(),
    *storage(),
    *overhead(),
    *linearity(),
]
