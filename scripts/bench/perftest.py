"""UCX's own benchmark."""

import csv
import subprocess

from measures import Failed, Measure, Round

BYTES_PER_RUN = 2 << 30

# Its server listens on every address, so both ends get a network namespace with only loopback.
# It never writes its source, which would then be one page of zeros: the C library fills it instead.
SCRIPT = """
PATH=$PATH:/usr/sbin
ip link set lo up || exit
export UCX_TLS=$1 UCX_NET_DEVICES=lo UCX_MODULES=^efa UCX_ALLOC_PRIO=heap MALLOC_PERTURB_=1
shift
timeout 60 ucx_perftest >&2 &
while [ -z "$(ss -Hltn)" ] && kill -0 $!; do sleep 0.05; done
timeout 60 ucx_perftest 127.0.0.1 "$@" && wait $!
"""


def put(block: int, transport: str) -> Measure:
    """One put at a time, at a fixed address in ordinary memory."""
    count = BYTES_PER_RUN // block
    flags = f"-t ucp_put_bw -s {block} -n {count} -w {count // 8} -O 1 -f -v".split()

    def take(_this: Round) -> float:
        command = ["unshare", "--map-root-user", "--net", "sh", "-c", SCRIPT, "sh", transport]
        done = subprocess.run([*command, *flags], capture_output=True, text=True)
        if done.returncode != 0:
            raise Failed(f"ucx_perftest {' '.join(flags)}\n{done.stderr}")
        *_, final = csv.DictReader(done.stdout.splitlines())
        return block / float(final["overall_lat"]) / 1e3

    return Measure((take,))
