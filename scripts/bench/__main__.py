"""Measures each speed target beside its yardstick, and prints the ratios as a Markdown table.

Exits with 1 if a target is missed or a run fails. Use an otherwise idle machine.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator

import needs
import python_class
import targets
from measures import Failed, Round
from table import HEADER, Line, figure, show
from targets import Target


def medians(target: Target, rounds: list[Round]) -> tuple[float, float]:
    """Ours and theirs. They take turns, so that a noisy minute harms both."""
    sides = (target.ours, target.theirs)
    samples: list[list[list[float]]] = [[[] for _ in side.alternatives] for side in sides]
    for this in rounds:
        for side, taken in zip(sides, samples, strict=True):
            for take, values in zip(side.alternatives, taken, strict=True):
                values.append(take(this))
    ours, theirs = (max(map(statistics.median, taken)) for taken in samples)
    return ours, theirs


def of_the_program(chosen: list[Target], options: argparse.Namespace) -> Iterator[bool]:
    rounds: list[Round] = []
    for target in chosen:
        lacks = [why for need in target.needs if (why := needs.missing(need, options.lanebench))]
        if lacks:
            print(f"skipped {target.name}, {target.case}: {lacks[0]}", file=sys.stderr)
            continue
        if not target.same_rows:
            rounds = [Round(options.lanebench, options.duration) for _ in range(options.rounds)]
        try:
            ours, theirs = medians(target, rounds)
        except Failed as failure:
            print(f"failed {target.name}, {target.case}: {failure}", file=sys.stderr)
            yield False
            continue
        sides = f"{figure(ours)} {target.ours.unit}", f"{target.against} {figure(theirs)}"
        yield show(target.name, Line(target.case, *sides, ours / theirs, target.least, target.most))


def from_python(names: list[str]) -> Iterator[bool]:
    for name in names:
        measure, missing = python_class.ALL[name]
        if why := missing():
            print(f"skipped {name} from Python: {why}", file=sys.stderr)
            continue
        try:
            for line in measure():
                yield show(name, line._replace(case=f"Python, {line.case}"))
        except Failed as failure:
            print(f"failed {name} from Python: {failure}", file=sys.stderr)
            yield False


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", help="targets, or their first letters; default all")
    parser.add_argument("--only", choices=["program", "python"], help="default both")
    parser.add_argument("--lanebench", default="target/release/lanebench", metavar="PATH")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--duration", default="200ms", metavar="TIME")
    options = parser.parse_args()
    prefixes = tuple(options.names) or ""
    program = [t for t in targets.ALL if t.name.startswith(prefixes) and options.only != "python"]
    python = [
        it for it in python_class.ALL if it.startswith(prefixes) and options.only != "program"
    ]
    if not program and not python:
        names = {*(t.name for t in targets.ALL), *python_class.ALL}
        parser.error(f"the targets are {' '.join(sorted(names))}")

    print(HEADER)
    return 0 if all([*of_the_program(program, options), *from_python(python)]) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FileNotFoundError as error:
        sys.exit(f"{error}; run `cargo build --release`, or give --lanebench")
