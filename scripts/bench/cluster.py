"""`lanebench check` on hosts made of namespaces, each with a shaped link to one router."""

import functools
import json
import secrets
import subprocess

from links import ISOLATED
from measures import Failed, Measure

RATE = "100mbit"
"""Low enough that two cores fill the links of many hosts."""

# Each host is the namespace of a process that sleeps. The first line of output is the time taken.
HOSTS = """
set -eu
lanebench=$1 rate=$2 count=$3
export LANEBENCH_SECRET=$4 PATH=$PATH:/usr/sbin:/sbin
shift 4
echo 1 >/proc/sys/net/ipv4/ip_forward
hosts=
for n in $(seq "$count"); do
    unshare --net --uts sleep infinity &
    hosts="$hosts $!" there="nsenter --target $! --net --uts"
    while [ "$(readlink /proc/$!/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
    ip link add port$n type veth peer name link0 netns $!
    ip address add 10.0.$n.2/24 dev port$n
    ip link set port$n up
    shaped="root tbf rate $rate burst 32k latency 20ms"
    tc qdisc add dev port$n $shaped
    $there sh -ec "hostname node$n; ip link set lo up; ip link set link0 up
        ip address add 10.0.$n.1/24 dev link0; ip route add default via 10.0.$n.2
        tc qdisc add dev link0 $shaped"
done
result=$(mktemp) rank=0 checks= began=$(date +%s%N)
for host in $hosts; do
    nsenter --target "$host" --net --uts "$lanebench" check --hosts "$count" --rank $rank \\
        --rendezvous 10.0.1.1:5270 --json "$result" "$@" >&2 &
    checks="$checks $!" rank=$((rank + 1))
done
wait $checks || true
echo $(($(date +%s%N) - began))
cat "$result"
rm "$result"
"""


def check(lanebench: str, hosts: int, flags: str = "") -> tuple[float, bool]:
    """The seconds that it took, and whether it passed."""
    arguments = [lanebench, RATE, str(hosts), secrets.token_hex(), *flags.split()]
    command = ["timeout", "--signal=KILL", "900", *ISOLATED, "sh", "-c", HOSTS, "sh", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    nanoseconds, _, text = done.stdout.partition("\n")
    result = json.loads(text or "{}")
    if sum(link["verified"] is True for link in result.get("links", [])) != hosts * (hosts - 1):
        raise Failed(f"lanebench check {flags}, on {hosts} hosts\n{done.stderr}")
    return int(nanoseconds) / 1e9, result["passed"]


def seconds(hosts: int) -> Measure:
    return Measure((lambda this: check(this.lanebench, hosts)[0],), "s")


def seconds_per_host(hosts: int) -> Measure:
    return Measure((lambda this: check(this.lanebench, hosts)[0] / hosts,), "s")


def passes(runs: int, hosts: int) -> Measure:
    """Taken once, however many rounds there are."""

    @functools.cache
    def count(lanebench: str) -> float:
        return sum(check(lanebench, hosts, f"--link_rate {RATE}")[1] for _ in range(runs))

    return Measure((lambda this: count(this.lanebench),), "passed")
