"""What a run has measured, and how a figure is written."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

MISSING = "missing"


@dataclass
class Results:
    # By measure, then by transport. A measure named FAMILY/DETAIL is one of a series.
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    setup: dict[str, str] = field(default_factory=dict)  # the machine and the versions

    def add(self, transport: str, measure: str, value: float) -> None:
        self.samples.setdefault(measure, {}).setdefault(transport, []).append(value)

    def values(self, measure: str, transport: str) -> list[float]:
        return self.samples.get(measure, {}).get(transport, [])

    def ratios(self, measure: str, ours: str, peer: str) -> list[float]:
        """Within each repetition, since a machine's speed drifts from one to the next."""
        pairs = zip(self.values(measure, ours), self.values(measure, peer))
        return [our / their for our, their in pairs if their]

    def sizes(self, family: str) -> list[int]:
        names = (measure.partition("/") for measure in self.samples)
        return sorted(int(size) for name, _, size in names if name == family)

    def save(self, folder: Path) -> None:
        for name, content in (("results", self.samples), ("setup", self.setup)):
            (folder / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Results":
        return cls(*(json.loads((folder / f"{n}.json").read_text()) for n in ("results", "setup")))


def number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.2f}" if 0.1 <= abs(value) < 10 else f"{value:.3g}"


def cell(values: list[float], shows_range: bool = True) -> str:
    """The median, and in brackets the range."""
    if not values:
        return MISSING
    spread = f" ({number(min(values))}–{number(max(values))})"
    return number(median(values)) + (spread if shows_range and len(values) > 1 else "")


def markdown(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|\n")
    return "".join(lines)
