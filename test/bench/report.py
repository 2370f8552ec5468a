"""Turns samples into a table, JSON and a plot."""

import json
import subprocess
from pathlib import Path
from statistics import median

# By measure, then by transport. A measure named FAMILY/DETAIL is one of a series.
Samples = dict[str, dict[str, list[float]]]

OURS = "verbs"
TABLE_DETAILS = {"8", "256", "4096", "65536", "4194304"}
PLOTS = (
    ("netpipe_us", "NetPIPE latency (microseconds)"),
    ("fresh_latency_us", "Latency in fresh buffers (microseconds)"),
    ("bandwidth_mb_per_s", "Bandwidth (MB/s)"),
)


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def cell(values: list[float]) -> str:
    spread = f" ({number(min(values))}-{number(max(values))})" if len(values) > 1 else ""
    return number(median(values)) + spread if values else ""


def paired_ratios(ours: list[float], theirs: list[float]) -> list[float]:
    """Within each repetition, since a machine's speed drifts from one to the next."""
    return [our / their for our, their in zip(ours, theirs) if their]


def ratio(ours: list[float], theirs: list[float]) -> str:
    return cell(paired_ratios(ours, theirs))


def table(samples: Samples) -> str:
    """Markdown: medians with their range, and the ratio of ours to each peer's."""
    transports = list(dict.fromkeys(name for row in samples.values() for name in row))
    peers = [name for name in transports if name != OURS]
    rows = [["measure", *transports, *(f"{OURS}/{peer}" for peer in peers)]]
    for measure, row in samples.items():
        if "/" not in measure or measure.split("/")[1] in TABLE_DETAILS:
            cells = [cell(row.get(name, [])) for name in transports]
            ratios = [ratio(row.get(OURS, []), row.get(peer, [])) for peer in peers]
            rows.append([measure, *cells, *ratios])
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def plot_commands(samples: Samples, family: str, title: str) -> str:
    curves: dict[str, str] = {}
    for measure, row in samples.items():
        if measure.startswith(family + "/"):
            for name, values in row.items():
                point = f"{measure.split('/')[1]} {median(values)} {min(values)} {max(values)}\n"
                curves[name] = curves.get(name, "") + point
    if not curves:
        return ""
    styles = ", ".join(f"'-' with yerrorlines title '{name}'" for name in curves)
    return f"set title '{title}'\nplot {styles}\n" + "".join(c + "e\n" for c in curves.values())


def write(samples: Samples, folder: Path) -> None:
    (folder / "results.md").write_text(table(samples))
    (folder / "results.json").write_text(json.dumps(samples, indent=1) + "\n")
    if any(measure.startswith("fresh_latency_us/") for measure in samples):
        script = (
            "set terminal svg size 1350,420 background 'white'\n"
            f"set output 'results.svg'\nset multiplot layout 1,{len(PLOTS)}\n"
            "set logscale x 2\nset logscale y\nset xtics 16\nset format x '%.0b %BB'\n"
            "set key left top\nset grid\n"
        ) + "".join(plot_commands(samples, *plot) for plot in PLOTS)
        subprocess.run(["gnuplot"], input=script, text=True, cwd=folder, check=True)
