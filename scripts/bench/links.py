"""Two hosts made of network namespaces, joined by links of a set rate."""

import json
import secrets
import subprocess

from measures import Failed, Measure, Round

RATE = "1gbit"
"""Low enough that two cores fill two links."""
SLOW_RATE = "250mbit"

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]

# The far host is the namespace of a process that sleeps. All end with the shell.
HOSTS = """
set -eu
lanebench=$1 rates=$2 nics=$3
export LANEBENCH_SECRET=$4 PATH=$PATH:/usr/sbin:/sbin FI_PROVIDER=tcp
shift 4
unshare --net sleep infinity &
far="nsenter --target $! --net"
while [ "$(readlink /proc/$!/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
for n in 0 1; do
    ip link add link$n type veth peer name link$n netns $!
    ip address add 10.0.$n.1/24 dev link$n
    $far ip address add 10.0.$n.2/24 dev link$n
    for host in "" "$far"; do
        $host ip link set lo up
        $host ip link set link$n up
        $host tc qdisc add dev link$n root tbf rate "${rates%%,*}" burst 256k latency 20ms
    done
    rates=${rates#*,}
done
for host in "" "$far"; do
    until [ "$($host ip link | grep -c 'state UP')" = 2 ]; do sleep 0.05; done
done
$far "$lanebench" serve --listen 10.0.0.2:5270 --device_list "$nics" >/dev/null &
until $far ss -Hltn | grep -q :5270; do sleep 0.05; done
"$lanebench" run --peer 10.0.0.2:5270 --device_list "$nics" --json - "$@"
"""


def bandwidth(flags: str, *rates: str) -> Measure:
    """Over one link for each of at most two rates."""

    def take(this: Round) -> float:
        nics = ",".join(f"link{n}" for n in range(len(rates)))
        arguments = [this.lanebench, ",".join(rates), nics, secrets.token_hex(), *flags.split()]
        command = [
            "timeout",
            "--signal=KILL",
            "120",
            *ISOLATED,
            "sh",
            "-c",
            HOSTS,
            "sh",
            *arguments,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failed(f"lanebench run {flags}, over {nics}\n{done.stderr}")
        (row,) = json.loads(done.stdout)["rows"]
        return float(row["bandwidth_gb_s"])

    return Measure((take,))
