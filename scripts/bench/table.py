"""The Markdown table of results."""

from typing import NamedTuple

HEADER = "| Target | Case | lanebench | Against | Ratio | Goal |\n|---|---|---|---|---|---|"


class Line(NamedTuple):
    case: str
    ours: str
    against: str
    ratio: float
    least: float | None = None
    most: float | None = None


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def judge(line: Line) -> tuple[str, bool]:
    if line.least is not None:
        return f"≥ {line.least:.3g}", line.ratio >= line.least
    if line.most is not None:
        return f"≤ {line.most:.3g}", line.ratio <= line.most
    return "", True


def show(target: str, line: Line) -> bool:
    """Says whether the goal is met."""
    goal, met = judge(line)
    cells = [target, line.case, line.ours, line.against, f"{line.ratio:.2f}"]
    print(f"| {' | '.join(cells)} | {goal if met else f'{goal}, **missed**'} |", flush=True)
    return met
