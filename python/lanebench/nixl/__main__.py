"""usage: python -m lanebench.nixl COMMAND [ARGUMENT...]

Runs COMMAND so that, in it and in its children, `import nixl` gives lanebench.nixl.
"""

import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path


def main(command: list[str]) -> int:
    if not command or command[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if command else sys.stderr)
        return 0 if command else 2
    # This Python's own programs are found also where its environment is not activated.
    program = shutil.which(command[0]) or shutil.which(
        command[0], path=sysconfig.get_path("scripts")
    )
    if program is None:
        hint = "; put `python` before a script" if command[0].endswith(".py") else ""
        print(f"lanebench.nixl: there is no program {command[0]!r}{hint}", file=sys.stderr)
        return 127
    search = [str(Path(__file__).with_name("_shadow")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    # Python ignores these, and the command would inherit that.
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execv(program, [program, *command[1:]])
    except OSError as error:
        print(f"lanebench.nixl: cannot run {program}: {error.strerror}", file=sys.stderr)
        return 126


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
