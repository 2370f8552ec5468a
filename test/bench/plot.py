"""Plots our ratio to each peer, over the size of a message."""

import subprocess
from pathlib import Path
from statistics import median

from samples import MISSING, Results

BESIDE_PEERS = (("verbs", "openib", "to openib"), ("verbs", "ucx", "to UCX rc_verbs"))
BESIDE_OB1 = (
    ("lean", "verbs", "over verbs"),
    ("lean-shared-memory", "ob1-shared-memory", "over shared memory"),
)
TIME, RATE = "Ratio of times (below 1: faster)", "Ratio of rates (above 1: faster)"
# The family of measures, the title, the vertical axis, and the curves.
PANELS = (
    ("netpipe_us", "btl-verbs: NetPIPE", TIME, BESIDE_PEERS),
    ("fresh_latency_us", "btl-verbs: latency in fresh buffers", TIME, BESIDE_PEERS),
    ("bandwidth_mb_per_s", "btl-verbs: bandwidth", RATE, BESIDE_PEERS),
    ("pml_latency_us", "The lean PML to ob1: latency", TIME, BESIDE_OB1),
)


def points(results: Results, family: str, ours: str, peer: str) -> str:
    """A logarithmic axis has no place for 0 bytes."""
    found = ((n, results.ratios(f"{family}/{n}", ours, peer)) for n in results.sizes(family))
    return "".join(f"{n} {median(r)} {min(r)} {max(r)}\n" for n, r in found if n and r)


def draw(results: Results, file: Path) -> None:
    device = results.setup.get("Device", "").partition(";")[0]
    script = (
        "set terminal svg size 1000,720 noenhanced background 'white'\n"
        f"set output '{file.name}'\n"
        f'set multiplot layout 2,2 title "Medians and ranges, on {device}"\n'
        "set logscale x 2\nset xrange [0.7:6e6]\nset xtics 1,16\nset format x '%.0b %BB'\n"
        "set xlabel 'Size of a message'\nset key left top Left reverse\nset grid\n"
    )
    for family, title, axis, curves in PANELS:
        data = {name: points(results, family, ours, peer) for ours, peer, name in curves}
        data = {name: text for name, text in data.items() if text}
        note = "" if data else f" ({MISSING})"
        styles = "".join(f", '-' with yerrorlines title '{name}'" for name in data)
        script += (
            f"set title '{title}{note}'\nset ylabel '{axis}'\n"
            "set yrange [0:2<*]\n"
            f"plot 1 linecolor 'black' notitle{styles}\n"
        ) + "".join(f"{text}e\n" for text in data.values())
    subprocess.run(["gnuplot"], input=script, text=True, cwd=file.parent, check=True)
