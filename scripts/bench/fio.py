"""fio, on a scratch file in the working directory."""

import json
import os
import subprocess
import tempfile

from measures import Failed, Measure, Round

ENGINES = {"AIO": "libaio", "URING": "io_uring"}
READ_PERCENT = 70


def direct(api: str, pattern: str, block: str, depth: int, mib: int) -> Measure:
    """`pattern` is fio's, such as `randread`. The file is written first, as lanebench's is."""
    flags = (
        f"--name=bench --ioengine={ENGINES[api]} --rw={pattern} --bs={block} --iodepth={depth} "
        f"--size={mib}M --direct=1 --time_based --ramp_time=250ms --output-format=json "
        f"--rwmixread={READ_PERCENT}"
    ).split()

    def take(this: Round) -> float:
        with tempfile.NamedTemporaryFile(dir=".") as file:
            file.write(os.urandom(1 << 20) * mib)
            file.flush()
            os.fsync(file.fileno())
            name = os.path.basename(file.name)
            command = ["fio", *flags, f"--filename={name}", f"--runtime={this.duration}"]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failed(f"{' '.join(command)}\n{done.stderr}")
        (job,) = json.loads(done.stdout)["jobs"]
        return float(job["read"]["bw_bytes"] + job["write"]["bw_bytes"]) / 1e9

    return Measure((take,))
