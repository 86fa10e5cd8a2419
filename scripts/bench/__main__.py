"""Measures each speed target beside its yardstick, and prints the ratios as a Markdown table.

Exits with 1 if a target is missed or a run fails. Use an otherwise idle machine.
"""

import argparse
import statistics
import sys

import needs
import targets
from measures import Failed, Round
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


def judge(target: Target, ratio: float) -> tuple[str, bool]:
    if target.least is not None:
        return f"≥ {target.least:.3g}", ratio >= target.least
    if target.most is not None:
        return f"≤ {target.most:.3g}", ratio <= target.most
    return "", True


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", help="targets, or their first letters; default all")
    parser.add_argument("--lanebench", default="target/release/lanebench", metavar="PATH")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    parser.add_argument("--duration", default="200ms", metavar="TIME")
    options = parser.parse_args()
    chosen = [t for t in targets.ALL if t.name.startswith(tuple(options.names) or "")]
    if not chosen:
        parser.error(f"the targets are {' '.join(sorted({t.name for t in targets.ALL}))}")

    print("| Target | Case | lanebench | Against | Ratio | Goal |\n|---|---|---|---|---|---|")
    all_met = True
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
            all_met = False
            continue
        goal, met = judge(target, ours / theirs)
        all_met &= met
        cells = [
            target.name,
            target.case,
            f"{figure(ours)} {target.ours.unit}",
            f"{target.against} {figure(theirs)}",
            f"{ours / theirs:.2f}",
            goal if met else f"{goal}, **missed**",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FileNotFoundError as error:
        sys.exit(f"{error}; run `cargo build --release`, or give --lanebench")
