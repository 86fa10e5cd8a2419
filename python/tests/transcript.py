"""Uses the package named by its argument as serving programs do, and prints what it sees."""

import importlib
import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

api = importlib.import_module(f"{sys.argv[1]}._api")
bindings = importlib.import_module(f"{sys.argv[1]}._bindings")
PAGE, PAGES, PORT = 128, 32, 18888


def see(what: str, action: Callable[[], Any]) -> None:
    try:
        seen = repr(action())
    except Exception as failure:
        kind = TypeError if isinstance(failure, TypeError) else type(failure)
        seen = f"raises {kind.__name__}"
        if seen.startswith("raises nixl"):
            seen += f"({kind.__base__.__name__}) {str(failure).split(':')[0]}"
    print(f"seen {what}: {seen}")


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 60
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return outcome


def finish(handle: Any, *notification: bytes) -> str:
    assert one.transfer(handle, *notification) in ("DONE", "PROC")
    until(lambda: one.check_xfer_state(handle) != "PROC")
    return one.check_xfer_state(handle)


def cache(agent: Any, first: int) -> tuple[list[np.ndarray], Any, np.ndarray]:
    """Two layers in which each page is filled with its own number."""
    layers = [np.repeat(np.arange(PAGES, dtype="u1") + first + at, PAGE) for at in (0, PAGES)]
    descs = agent.get_reg_descs([(it.ctypes.data, it.nbytes, 0, "") for it in layers], "DRAM")
    rows = np.array([(it.ctypes.data, PAGE, 0, PAGE, PAGES) for it in layers], "u8")
    return layers, agent.register_memory(descs, backends=list(agent.backends)), rows


def pages(layers: list[np.ndarray]) -> list[list[int]]:
    return [sorted(set(page)) for page in np.concatenate(layers).reshape(-1, PAGE).tolist()]


def telemetry(handle: Any) -> tuple[int, int, bool]:
    it = one.get_xfer_telemetry(handle)
    return it.totalBytes, it.descCount, it.startTime > 0 and 0 <= it.postDuration <= it.xferDuration


see("defaults", lambda: sorted(vars(api.nixl_agent_config()).items()))
see("empty name", lambda: api.nixl_agent(""))
see("wrong sync mode", lambda: api.nixl_agent_config(sync_mode=1))
see("sync modes", lambda: list(api.nixl_thread_sync_t.__members__))
see("exceptions", lambda: [name for name in dir(bindings) if name.endswith("Error")])
config = api.nixl_agent_config(capture_telemetry=True, backends=[])
config.sync_mode = api.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
one, two = (
    api.nixl_agent("one", config),
    api.nixl_agent("two", api.nixl_agent_config(True, True, PORT)),
)
see("methods", lambda: [name for name in sys.argv[2:] if not hasattr(one, name)])
for backend in "UCX", "UCX", "POSIX", "UVX":
    see(f"create {backend}", lambda name=backend: one.create_backend(name, {}))
see("backends", lambda: (list(one.backends), "UCX" in one.get_plugin_list()))
see("types", lambda: [one.get_backend_mem_types(name) for name in ("UCX", "UVX")])

blocks = one.get_xfer_descs([(1, 2, 3), (1 << 63, 5, 6)], "cuda")
see("list", lambda: (blocks.descCount(), blocks[1], blocks.getType().name, blocks.index((1, 2, 3))))
see("pickled", lambda: pickle.loads(pickle.dumps(blocks)) == blocks)
see("serialized", lambda: one.deserialize_descs(one.get_serialized_descs(blocks))[1])
see("array", lambda: one.get_xfer_descs(np.array([[7, 8, 9]]), "DRAM")[0])
see("narrow array", lambda: one.get_xfer_descs(np.ones((1, 3), "i4"), "DRAM"))
see("no type", lambda: [one.get_xfer_descs(it) for it in ([(1, 2, 3)], np.ones((1, 3), "u8"))])
see("wrong shapes", lambda: [one.get_reg_descs(it, "DRAM") for it in ([(1, 2, 3)], blocks)])
see("wrong type", lambda: one.get_xfer_descs([(1, 2, 3)], "V-RAM"))
see("registration", lambda: one.get_reg_descs([(1, 2, 3, "text")], "DRAM")[0])
see("trimmed", lambda: one.get_reg_descs([(1, 2, 3, "text")], "DRAM").trim()[0])
see("register junk", lambda: one.register_memory([(1, 2)], "DRAM"))

(ours, our_descs, our_rows), (theirs, their_descs, their_rows) = cache(one, 0), cache(two, 100)
see("registered", lambda: (bool(our_descs), our_descs.descCount()))
see("unknown peer", lambda: one.prep_xfer_dlist("two", their_rows, "DRAM"))
see("notify unknown", lambda: one.send_notif("two", b"x"))
see("known before", lambda: one.check_remote_metadata("two"))
for _ in range(2):
    see("add", lambda: one.add_remote_agent(two.get_agent_metadata()))
see("add itself", lambda: one.add_remote_agent(one.get_agent_metadata()))
see("add junk", lambda: one.add_remote_agent(b"junk"))
see("known", lambda: [one.check_remote_metadata("two", it) for it in (their_descs.trim(), blocks)])
nothing = bindings.nixlRegDList(bindings.DRAM_SEG)
see("connection alone", lambda: one.add_remote_agent(two.get_partial_agent_metadata(nothing, True)))
see("known, of nothing", lambda: one.check_remote_metadata("two", nothing.trim()))
see("connect", lambda: one.make_connection("two"))
see("strided without type", lambda: one.prep_xfer_dlist("two", their_rows))
see("unregistered", lambda: one.prep_xfer_dlist("", their_rows, "DRAM"))
see("past the end", lambda: one.prep_xfer_dlist("", our_rows + np.uint64([1, 0, 0, 0, 0]), "DRAM"))

local = one.prep_xfer_dlist("NIXL_INIT_AGENT", our_rows, mem_type="DRAM")
remote = one.prep_xfer_dlist(b"two", their_rows, mem_type="DRAM")
for near, far in ([64], [0]), ([0], [-1]), ([0, 1], [0]), ([], []):
    see(f"{near} {far}", lambda a=near, b=far: one.make_prepped_xfer("READ", local, a, remote, b))
see("wrong operation", lambda: one.make_prepped_xfer("RD", local, [0], remote, [0]))
read = one.make_prepped_xfer("READ", local, np.int64([1, 2, 40]), remote, np.int32([7, 8, 3]), b"r")
see("before a post", lambda: (bool(read), one.query_xfer_backend(read)))
see("state before a post", lambda: one.check_xfer_state(read))
see("telemetry before a post", lambda: telemetry(read))
for notification in (), (), (b"other",), ():
    see("read", lambda it=notification: (finish(read, *it), until(two.get_new_notifs)))
see("telemetry", lambda: telemetry(read))
see("after the read", lambda: pages(ours))

halves = [(ours[1].ctypes.data + at, PAGE // 2, 0) for at in (0, PAGE // 2)]
into = [(theirs[0].ctypes.data + at, PAGE // 2, 0) for at in (PAGE, 5 * PAGE)]
halves, into = one.get_xfer_descs(halves, "DRAM"), one.get_xfer_descs(into, "cpu")
write = one.initialize_xfer("WRITE", halves, into, "two", "written")
see("write", lambda: (finish(write), telemetry(write)))
see("tag", lambda: until(lambda: two.check_remote_xfer_done("one", b"itt", tag_is_prefix=False)))
see("tag again", lambda: (two.check_remote_xfer_done("one", b"w"), two.update_notifs()))
see("after the write", lambda: pages(theirs))
see("unequal", lambda: one.initialize_xfer("WRITE", halves, their_descs.trim(), "two"))
itself = one.prep_xfer_dlist("one", our_rows, "DRAM", ["UCX"])
see("loopback", lambda: finish(one.make_prepped_xfer("WRITE", local, [9], itself, [60])))
see("after loopback", lambda: pages(ours))
for what, row in {
    "no blocks": [0, PAGE, 0, PAGE, 0],
    "empty blocks": [0, 0, 0, PAGE, 2],
    "overlapping blocks": [0, PAGE, 0, PAGE // 2, 2],
    "another device": [0, PAGE, 1, PAGE, 2],
}.items():
    rows = np.uint64([row]) + np.uint64([our_rows[0, 0], 0, 0, 0, 0])
    see(what, lambda it=rows: bool(one.prep_xfer_dlist("", it, "DRAM")))
see("no rows", lambda: bool(one.prep_xfer_dlist("", our_rows[:0], "DRAM")))
gaps = [
    one.get_xfer_descs([(int(it[0, 0]), size, 0) for size in (0, 8)], "DRAM")
    for it in (our_rows, their_rows)
]
see("an empty entry", lambda: finish(one.initialize_xfer("READ", *gaps, "two")))
see(
    "unequal pages",
    lambda: one.make_prepped_xfer("READ", one.prep_xfer_dlist("", halves), [0], remote, [0]),
)
see("sides swapped", lambda: one.make_prepped_xfer("READ", remote, [0], local, [0]))
one.send_notif("two", b"\0" * 100_000)
see("long", lambda: {name: list(map(len, it)) for name, it in until(two.get_new_notifs).items()})
one.send_notif("one", "to itself")
see("own notification", lambda: until(one.get_new_notifs))

with tempfile.NamedTemporaryFile() as file:
    stored = one.register_memory([(0, 2 * PAGE, file.fileno(), "")], "FILE")
    place = one.get_xfer_descs(
        [(at, PAGE // 2, file.fileno()) for at in (3 * PAGE // 2, 0)], "FILE"
    )
    save = one.initialize_xfer("WRITE", halves, place, "one")
    see("file", lambda: (finish(save), one.query_xfer_backend(save), list(file.read())))
    names = [(0, 0, 0, file.name), (0, 0, 0, file.name + "-")]
    see(
        "query",
        lambda: [
            it and (it["size"], sorted(it)) for it in one.query_memory(names, "POSIX", "FILE")
        ],
    )
    see("deregister file", lambda: (save.release(), one.deregister_memory(stored)))

one.send_local_metadata("127.0.0.1", PORT)
see("sent", lambda: until(lambda: two.check_remote_metadata("one", our_descs.trim())))
back = two.initialize_xfer("READ", into, halves, "one")
see("removed", lambda: one.remove_remote_agent("two"))
two.transfer(back)
see("the removed one reads on", lambda: until(lambda: two.check_xfer_state(back) == "DONE"))
back.release()
one.invalidate_local_metadata("127.0.0.1", PORT)
see("invalidated", lambda: until(lambda: not two.check_remote_metadata("one")))

for _ in range(2):
    see("release", lambda: [one.release_xfer_handle(it) for it in (read, write)])
    see("release lists", lambda: [one.release_dlist_handle(it) for it in (local, remote, itself)])
    see("remove", lambda: (one.remove_remote_agent("two"), one.check_remote_metadata("two")))
    see("deregister", lambda: one.deregister_memory(our_descs))
two.deregister_memory(their_descs)
